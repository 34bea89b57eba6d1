import random
import sys

sys.path.insert(0, "/app")

from cache import Cache

rng, now = random.Random(1), [0]
for size in (1, 2, 3, 4):
    cache, model = Cache(size, 6, lambda: now[0]), {}
    for step in range(3000):
        now[0] += rng.choice([0, 0, 1])
        model = {key: entry for key, entry in model.items() if now[0] < entry[1]}
        key = rng.choice("abcde")
        entry = model.pop(key, None)
        if rng.random() < 0.4:
            value = rng.choice([None, 0, step])
            cache.put(key, value)
            model[key] = (value, now[0] + 6)
            model = dict(list(model.items())[-size:])
        else:
            assert cache.get(key, "miss") == (entry[0] if entry else "miss"), (size, step)
            if entry:
                model[key] = entry
print("all checks passed")

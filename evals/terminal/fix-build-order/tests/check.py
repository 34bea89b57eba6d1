import sys

sys.path.insert(0, "/app")

from plan import CycleError, plan


def expect(graph, goals, wanted):
    before = repr((graph, goals))
    order = plan(graph, goals)
    assert repr((graph, goals)) == before, "an argument was changed"
    assert sorted(order) == sorted(wanted), order
    place = {name: index for index, name in enumerate(order)}
    assert all(place[need] < place[name] for name in order for need in graph.get(name, []))


expect({"a": ["b", "c"], "b": ["d"], "c": ["d", "d"], "x": ["x"]}, ["a"], "abcd")
expect({"a": ["b"], "c": ["b"]}, ["b", "a", "c", "a", "z"], "abcz")
expect({"a": ["b"]}, [], "")
expect({f"t{n}": [f"t{n + 1}"] * 2 for n in range(4999)}, ["t0"], [f"t{n}" for n in range(5000)])
for graph in ({"a": ["a"]}, {"a": ["b"], "b": ["e", "c"], "c": ["d"], "d": ["b"]}):
    try:
        plan(graph, ["a"])
    except CycleError:
        continue
    raise AssertionError(f"no CycleError for {graph}")
print("all checks passed")

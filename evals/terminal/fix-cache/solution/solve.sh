#!/bin/bash
set -euo pipefail
cat > /app/cache.py <<'EOF'
from collections import OrderedDict


class Cache:
    """Holds at most `size` entries. Each expires once `ttl` or more has passed since its last put.

    `clock()` gives the time. Both get and put count as a use. A put that needs room drops expired
    entries first, and the least recently used entry only if there is still no room.
    """

    def __init__(self, size, ttl, clock):
        self.size, self.ttl, self.clock = size, ttl, clock
        self.entries = OrderedDict()

    def get(self, key, default=None):
        """The value, whatever it is, or `default` if the key is missing or has expired."""
        value, deadline = self.entries.get(key, (None, None))
        if deadline is None or self.clock() >= deadline:
            return default
        self.entries.move_to_end(key)
        return value

    def put(self, key, value):
        self.entries.pop(key, None)
        self._drop_expired()
        if len(self.entries) >= self.size:
            self.entries.popitem(last=False)
        self.entries[key] = (value, self.clock() + self.ttl)

    def _drop_expired(self):
        for key, (_, deadline) in list(self.entries.items()):
            if self.clock() < deadline:
                continue
            del self.entries[key]
EOF

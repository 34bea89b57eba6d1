#!/bin/bash
set -euo pipefail
cat > /app/plan.py <<'EOF'
class CycleError(Exception):
    """The targets depend on one another in a circle."""


def plan(graph, goals):
    """List the goals and all that they need, once each, every target after its dependencies.

    `graph` maps a target to the list of its dependencies; a name that is not a key has none.
    Chains may be 5,000 targets long. Raises CycleError only if a goal leads to a cycle.
    Changes neither argument.
    """
    order, done, active = [], set(), set()
    stack = [(None, list(goals))]
    while stack:
        target, waiting = stack[-1]
        if not waiting:
            stack.pop()
            active.discard(target)
            if stack:
                done.add(target)
                order.append(target)
            continue
        name = waiting.pop()
        if name in active:
            raise CycleError(name)
        if name not in done:
            active.add(name)
            stack.append((name, list(graph.get(name, []))))
    return order
EOF

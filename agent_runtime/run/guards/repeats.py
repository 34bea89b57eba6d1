"""Tells a model that loops from one that waits."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from agent_runtime.messages import Call
from agent_runtime.run.guards.turn import begins_with_a_write_verb

_SLOW_SECONDS = 0.25
_UNFINISHED = re.compile(
    r"pending|queued|running|progress|processing|waiting|starting|busy|scheduled|submitted"
    r"|not (yet|ready|done|finished|complete)|try again|\bstill\b|\d ?%"
    r'|"(done|ready|finished|complete|completed)": false|^\W*\w+ing\W*$|": "\w+ing"',
    re.IGNORECASE,
)
_POLLS = re.compile(r"poll|wait|sleep|status|state|progress|job|task|check", re.IGNORECASE)


class RepeatDetector:
    """Counts how often the model has done the same thing with the same outcome.

    Anything new resets the counts, since it may change what a repeat does.
    """

    def __init__(self) -> None:
        self._known: set[int] = set()
        self._repeats = Counter[int]()
        self._waited = False

    def calls(self, calls: Sequence[Call]) -> int:
        """How many times this turn's calls have been made. Polling counts once."""
        made = (json.dumps([c.name, c.arguments, c.report], sort_keys=True) for c in calls)
        times = self._count(hash(frozenset(made)))
        # A wait and the check that follows it may come in turns of their own.
        waited, self._waited = self._waited, any(map(_is_waiting, calls))
        return 1 if waited or self._waited else times

    def refused_answer(self, text: str) -> int:
        return self._count(hash(text))

    def _count(self, key: int) -> int:
        if key not in self._known:
            self._known.add(key)
            self._repeats.clear()
        self._repeats[key] += 1
        return self._repeats[key]


def _is_waiting(call: Call) -> bool:
    """It took a while and said little, or its name or result speaks of work in progress."""
    if call.error is not None or begins_with_a_write_verb(call.name):
        return False
    brief = len(call.output) <= 500
    signs = call.seconds >= _SLOW_SECONDS or _UNFINISHED.search(call.output[:500])
    return bool((brief and signs) or _POLLS.search(call.name))

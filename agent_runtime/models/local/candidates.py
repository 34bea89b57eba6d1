"""Guesses an argument's value from the numbers, phrases and lists in the request."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

_MAX_REQUEST = 4000
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_NAME = r"[^\W\da-z_][\w'&-]*(?:\.\w+)*"
_PHRASE = re.compile(
    r"""(?<!\w)["'`]([^"'`\n]{1,100})["'`](?!\w)"""
    rf"|(?<=[\w,:;)*-] )(?!I\b)({_NAME}(?: (?:(?:of|de|the) )?{_NAME})*)"
    r"|(?<![\w.])([^\W\d]\w*(?:[-_./:@]\w+)+)"
)
_LIST = re.compile(
    r"[\[(]([^][()\n]*,[^][()\n]*)[])]|(\d[\d.]*(?:, (?:and )?-?\d[\d.]*){2,}(?<!\.))"
)
_WORD = re.compile(r"[^\W\d_]{3,}")

WeightedValues = Iterator[tuple[object, float]]


class ArgumentCandidates:
    """Indexes a request's numbers, phrases and lists by offset, and weighs them as values.

    The weights are heuristic. They affect only how many drafted tokens are accepted.
    """

    def __init__(self, request: str) -> None:
        self._request = request = request[-_MAX_REQUEST:]
        self._lower = request.lower()
        self._numbers = {m.start(): m[0].replace(",", "") for m in _NUMBER.finditer(request)}
        self._phrases = {m.start(): m[1] or m[2] or m[3] for m in _PHRASE.finditer(request)}
        self._lists = {m.start(): _as_json(m[1] or m[2]) for m in _LIST.finditer(request)}
        self._spans = dict(sorted((self._numbers | self._phrases | self._lists).items()))

    def relevance(self, text: str) -> float:
        """How well a tool's name and description match the request, by shared word stems."""
        stems = {word[:5] for word in _WORD.findall(text.lower())}
        return (0.1 + sum(stem in self._lower for stem in stems) / (len(stems) + 1)) ** 3

    def chance_of_more(self, used: list[str]) -> float:
        """The probability of another call, from how many unused values the request has left."""
        offset = self._last_used_offset(used)
        remaining = sum(at > offset and value not in used for at, value in self._spans.items())
        return (0.12, 0.75, 0.9, 0.98)[min(remaining, 3)]

    def values(
        self, schema: dict[str, Any], written: str, earlier: list[str], used: list[str]
    ) -> dict[str, float]:
        """Likely values that start with `written`, with their weights.

        `used` has all the values written in this turn, and `earlier` those written for this key.
        """
        weights: dict[str, float] = {}
        for value, weight in self._candidates(schema, written, earlier, used):
            text = value if isinstance(value, str) else json.dumps(value)
            if text.startswith(written):
                weights[text] = weights.get(text, 0.0) + weight
        return weights

    def _candidates(
        self, schema: dict[str, Any], written: str, earlier: list[str], used: list[str]
    ) -> WeightedValues:
        kind = schema.get("type")
        if schema.get("default") is not None:
            yield schema["default"], 0.3
        if earlier:
            constant = earlier[-2:] == earlier[-1:] * 2
            yield earlier[-1], 3.0 if constant else 0.4 if len(earlier) == 1 else 0.02
        if options := schema.get("enum") or ([True, False] if kind == "boolean" else []):
            for option in options[:64]:
                named = option is True or str(option).lower().replace("_", " ") in self._lower
                yield option, 0.1 if not named else 0.4 if option in earlier else 1.0
        elif kind == "string":
            yield from self._in_order(self._phrases, earlier, used)
            yield from self._continuations(written, earlier)
            yield written, 0.02 if written else 0.0
        elif kind == "array":
            yield from self._in_order(self._lists, earlier, used)
        elif kind != "object":
            yield from self._in_order(self._numbers, earlier, used)
            yield written, 0.02 if written else 0.0

    def _in_order(
        self, spans: dict[int, str], earlier: list[str], used: list[str]
    ) -> WeightedValues:
        """Weighs `spans`. The likeliest is the first unused one after this key's last value."""
        remaining, unused = Counter(used), []
        for at, value in spans.items():
            remaining[value] -= 1
            if remaining[value] >= 0:
                yield value, 0.2 / (4 + len(used))
            else:
                unused.append(at)
        after = self._last_used_offset(earlier[-1:])
        for rank, at in enumerate(sorted(unused, key=lambda at: at < after)[:40]):
            yield spans[at], 0.25**rank + 0.04 / (2 + rank)

    def _continuations(self, written: str, earlier: list[str]) -> WeightedValues:
        """Other words of the request: a list's next item, or those that complete `written`."""
        if earlier:
            separator = r"(?:,|;|,? and|\n[-* ]*) ?"
            item = r"([\w.@-]*\w(?: (?!and )\w+){0,2}(?=[,;.?\n]| and |$)|[\w-]+)"
            if found := re.search(rf"\b{re.escape(earlier[-1])}{separator}{item}", self._request):
                yield found[1], 1.5
        if written:
            pattern = rf"\b{re.escape(written)}([\w-]*)( [\w-]+)?"
            for found in islice(re.finditer(pattern, self._request, re.IGNORECASE), 3):
                yield written + found[1], 0.1
                yield written + found[1] + (found[2] or ""), 0.03

    def _last_used_offset(self, used: list[str]) -> int:
        """The offset in the request of the last value that has been used."""
        remaining, offset = Counter(used), -1
        for at, value in self._spans.items():
            remaining[value] -= 1
            if remaining[value] >= 0:
                offset = at + (len(value) - 2 if at in self._lists else 0)
        return offset


def _as_json(items: str) -> str:
    parts = (item.strip().removeprefix("and ").replace("'", '"') for item in items.split(","))
    return f"[{', '.join(parts)}]"

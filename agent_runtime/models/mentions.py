"""The numbers and phrases of a request, weighed as candidates for an argument's value."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

_MAX_REQUEST = 4000
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?%?")
_CAPITALISED = r"[^\W\da-z_][\w'&-]*(?:\.\w+)*"
_PHRASE = re.compile(
    rf"""(?<!\w)["'`]([^"'`\n]{{1,100}})["'`](?!\w)"""
    rf"|(?<=[\w,:;)] )({_CAPITALISED}(?: (?:(?:of|de|the) )?{_CAPITALISED})*)"
    r"|(?<![\w.])(\w+(?:[-_./:@]\w+)+)"
)
_WORD = re.compile(r"[^\W\d_]{3,}")


@dataclass(frozen=True)
class _Mention:
    value: str
    at: int


class Mentions:
    def __init__(self, request: str) -> None:
        self._request = request = request[-_MAX_REQUEST:]
        self._lower = request.lower()
        self._numbers = [
            _Mention(m[0].replace(",", "").rstrip("%"), m.start())
            for m in _NUMBER.finditer(request)
        ]
        self._phrases = [
            _Mention(m[1] or m[2] or m[3], m.start())
            for m in _PHRASE.finditer(request)
            if m[0] != "I"
        ]

    def relevance(self, text: str) -> float:
        stems = {word[:5] for word in _WORD.findall(text.lower())}
        return (0.1 + sum(stem in self._lower for stem in stems) / (len(stems) + 1)) ** 3

    def chance_of_more(self, used: list[str]) -> float:
        """That another call follows, by how much of the request lies past the values so far."""
        last = self._reached(used)
        left = sum(m.at > last and m.value not in used for m in self._numbers + self._phrases)
        return 0.12 if not left else 0.7 if left == 1 else 0.9

    def values(
        self, schema: dict[str, Any], written: str, earlier: list[str], used: list[str]
    ) -> dict[str, float]:
        """Values that start with `written`. `earlier` are this key's in the turn, `used` all keys'."""
        kind, weights = schema.get("type"), Counter[str]()

        def add(value: object, weight: float) -> None:
            text = value if isinstance(value, str) else json.dumps(value)
            if text.startswith(written):
                weights[text] += weight  # type: ignore[assignment]

        for option in schema.get("enum") or ([True, False] if kind == "boolean" else []):
            named = str(option).lower().replace("_", " ") in self._lower or option is True
            add(option, (1.0 if option not in earlier else 0.4) if named else 0.1)
        if schema.get("default") is not None:
            add(schema["default"], 0.3)
        if earlier:
            constant = len(earlier) > 1 and earlier[-1] == earlier[-2]
            add(earlier[-1], 3.0 if constant else 0.4 if len(earlier) == 1 else 0.05)
            add(earlier[-2:][0], 0.1)
        if "enum" not in schema and kind != "boolean":
            mentions = self._phrases if kind == "string" else self._numbers
            self._add_in_order(
                mentions, earlier, used, add if kind != "array" else lambda v, w: None
            )
            if kind == "string":
                for value, weight in self._spans(written, earlier):
                    add(value, weight)
            if written and kind not in ("array", "object"):
                add(written, 0.02)
        return weights  # type: ignore[return-value]

    def _add_in_order(self, mentions, earlier, used, add) -> None:
        left, fresh = Counter(used), []
        for mention in mentions:
            if left[mention.value]:
                left[mention.value] -= 1
                add(mention.value, 0.04)
            else:
                fresh.append(mention)
        after = self._reached(earlier[-1:] or used[-1:]) if earlier else -1
        fresh.sort(key=lambda mention: mention.at < after)
        for rank, mention in enumerate(fresh[:40]):
            add(mention.value, 0.25**rank + 0.02)

    def _spans(self, written: str, earlier: list[str]) -> Iterator[tuple[str, float]]:
        """Any words of the request: the next item of a list, or those that go on from `written`."""
        if earlier and (
            item := re.search(
                rf"\b{re.escape(earlier[-1])}(?:,| and|, and|;|\n[-* ]*) ?([\w-]+)", self._request
            )
        ):
            yield item[1], 1.5
        if written:
            for match in islice(
                re.finditer(rf"\b{re.escape(written)}([\w-]*)( [\w-]+)?", self._request, re.I), 3
            ):
                yield written + match[1], 0.1
                yield written + match[1] + (match[2] or ""), 0.03

    def _reached(self, used: list[str]) -> int:
        """How far into the request the values so far have come."""
        left, last = Counter(used), -1
        for mention in sorted(self._numbers + self._phrases, key=lambda m: m.at):
            if left[mention.value]:
                left[mention.value] -= 1
                last = mention.at
        return last

"""Finds where a request's words stand close together in long texts.

Most long texts are searched once or never, so there is no index to build: each word is scanned for,
at the speed of memory, and remembered.
"""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from agent_runtime.messages import encodable
from agent_runtime.retrieval.bm25 import CJK, STOP, stems

MAX_QUERY = 2000
_REACH = 400
"""Words this many characters apart have nothing to do with each other."""
_BLOCK = 1 << 18
_MAX_WORDS = 48
_MAX_HITS = 20_000
_MAX_ANCHORS = 2000
_MAX_REMEMBERED = 4096
_LETTER = rf"[^\W_{CJK}]"
_WORD = re.compile(rf"(?=([{CJK}]{{2}}))|({_LETTER}{{2,40}}|\d)")
_WHOLE = re.compile(rf"(?<!{_LETTER}){_LETTER}{{1,40}}")
_BREAK = re.compile(r"\n+|(?<=[.?!])\s+|(?<=[\u3002\uff01\uff1f])")
_SPACE = re.compile(r"\s+")

Places = NDArray[np.int64]


@dataclass(frozen=True)
class ProximityMatch:
    """A place in one of the texts where the query's words stand close together."""

    text: int
    at: int
    share: float
    """How much of the query stands here, from 0 to 1. Rare words count for more."""
    covered: float
    """The share of the query's words that stand here, with numbers left out."""


class ProximitySearch:
    """Searches a growing list of texts for places that hold many of a query's words."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._blocks: list[tuple[int, str]] = [(0, "")]
        """The texts in lower case, end to end, each block with its offset."""
        self._length = 0
        self._starts = array("q")
        self._found: dict[str, tuple[int, Places]] = {}
        self.extend(texts)

    def extend(self, texts: Iterable[str]) -> None:
        short = len(self._blocks[-1][1]) < _BLOCK
        offset, *parts = self._blocks.pop() if short else (self._length, "")
        for text in texts:
            self._starts.append(self._length)
            parts += [_lower(text), "\n"]
            self._length += len(text) + 1
        self._blocks.append((offset, "".join(parts)))

    def search(self, query: str, most: int, *, skip: Sequence[int] = ()) -> list[ProximityMatch]:
        """The best places outside the texts in `skip`. Of equals, later texts come first."""
        starts, words = np.array(self._starts), _words(query)
        # Texts are set apart, so that no word is near one of another text.
        origins = starts + np.arange(len(starts)) * _REACH
        hits, weights = [], []
        for word in words:
            places = self._places(word)
            owners = np.searchsorted(starts, places, "right") - 1
            hits.append((places + owners * _REACH)[~np.isin(owners, skip)])
            weights.append(self._rarity(hits[-1]) ** 2)
        rarest = [found[::-1] for found in sorted(hits, key=len) if len(found)]
        if not rarest:
            return []
        anchors = np.concatenate(rarest)[:_MAX_ANCHORS]
        near = np.array([_nearness(anchors, found) for found in hits])
        shares = np.array(weights) @ near / sum(weights)
        spelled = [not word.isdigit() for word in words]
        covered = (near[spelled] > 0).mean(axis=0) if any(spelled) else np.ones(len(anchors))
        owners = np.searchsorted(origins, anchors, "right") - 1
        matches: list[ProximityMatch] = []
        seen = set[tuple[int, int]]()
        for n in np.lexsort((anchors, -owners, -shares.round(2))):
            text, at = int(owners[n]), int(anchors[n] - origins[owners[n]])
            if (text, at // 100) not in seen:
                seen.add((text, at // 100))
                matches.append(ProximityMatch(text, at, float(shares[n]), float(covered[n])))
                if len(matches) == most:
                    break
        return matches

    def _places(self, word: str) -> Places:
        scanned, places = self._found.pop(word, (0, np.zeros(0, np.int64)))
        found = (
            offset + at
            for offset, block in self._blocks
            for at in _scan(block, word, max(0, scanned - offset))
        )
        fresh = np.fromiter(islice(found, _MAX_HITS), np.int64)
        self._found[word] = self._length, (places := np.concatenate([places, fresh])[-_MAX_HITS:])
        if len(self._found) > _MAX_REMEMBERED:
            del self._found[next(iter(self._found))]
        return places

    def _rarity(self, hits: Places) -> float:
        stretches = self._length // _REACH + len(self._starts) + 20
        holding = int(np.count_nonzero(np.diff(hits // _REACH))) + bool(len(hits))
        if len(hits) >= _MAX_HITS:
            holding = stretches
        return max(0.01, math.log((stretches + 1) / (holding + 0.5)) / math.log(stretches + 1))


def around(text: str, at: int, size: int) -> tuple[int, int]:
    """A stretch of at most `size` characters that holds `at`, of whole sentences where it can."""
    end = min(len(text), max(0, at - size * 2 // 5) + size)
    start = max(0, end - size)
    if start and (gap := _BREAK.search(text, start - 1, at) or _SPACE.search(text, start, at)):
        start = gap.end()
    if end < len(text):
        least = (at + end) // 2
        gaps = [*_BREAK.finditer(text, least, end + 1)] or [*_SPACE.finditer(text, least, end + 1)]
        end = min(end, gaps[-1].start()) if gaps else end
    return start, end


def sentences(text: str) -> list[str]:
    return [part for part in _BREAK.split(text) if part.strip()]


def sentence_at(text: str, at: int) -> str:
    start = max(
        (gap.end() for gap in _BREAK.finditer(text, 0, at + 1) if gap.end() <= at), default=0
    )
    gap = _BREAK.search(text, at + 1)
    return text[start : gap.start() if gap else None]


def merged(spans: Iterable[tuple[int, int]], gap: int = 0) -> Sequence[tuple[int, int]]:
    """The spans in order, with those joined that are at most `gap` apart."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + gap:
            start, earlier = joined.pop()
            end = max(end, earlier)
        joined.append((start, end))
    return joined


def _nearness(anchors: Places, hits: Places) -> NDArray[np.float64]:
    """From 1 where the word stands at the anchor to 0.5 at the edge of reach, and 0 beyond."""
    if not len(hits):
        return np.zeros(len(anchors))
    after = np.searchsorted(hits, anchors).clip(max=len(hits) - 1)
    distance = np.minimum(abs(hits[after] - anchors), abs(hits[after - 1] - anchors))
    return np.where(distance < _REACH, 1 - 0.5 * np.sqrt(distance / _REACH), 0)


def _lower(text: str) -> str:
    return text.replace("\u0130", "I").lower()  # No other letter changes its length.


def _words(query: str) -> list[str]:
    found = (pair or word for pair, word in _WORD.findall(_lower(clip(query))))
    words = list({_stem(word): word for word in found if word not in STOP}.values())
    del words[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
    return words


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    return stems([word])[0]


def _scan(text: str, word: str, at: int) -> Iterator[int]:
    """Where `word` stands in any of its forms. A pair of CJK characters needs no boundaries."""
    stem, bounded = _stem(word), _WHOLE.match(word)
    root = commonprefix([word, stem[:-1] if len(stem) > 3 and stem[-1] in "ie" else stem])  # noqa: RUF071
    while (at := text.find(root, at)) >= 0:
        if not bounded or ((whole := _WHOLE.match(text, at)) and _stem(whole[0]) == stem):
            yield at
        at += 1


def clip(request: str) -> str:
    """Both ends of a long request: the question comes before or after whatever was pasted."""
    if len(request) > MAX_QUERY:
        request = f"{request[: MAX_QUERY // 2]}\n{request[-MAX_QUERY // 2 :]}"
    return encodable(request)

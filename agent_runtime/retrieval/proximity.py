"""Finds where a query's words occur close together in long texts.

Most long texts are searched once or never, so no index is built. Each query word is found by a
substring scan, and its offsets are cached.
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
_WINDOW = 400
"""Words this many characters apart, or more, do not count as close."""
_BLOCK_CHARS = 1 << 18
_MAX_WORDS = 48
_MAX_HITS = 20_000
_MAX_ANCHORS = 2000
_MAX_CACHED_WORDS = 4096
_LETTER = rf"[^\W_{CJK}]"
_WORD = re.compile(rf"(?=([{CJK}]{{2}}))|({_LETTER}{{2,40}}|\d)")
_WHOLE_WORD = re.compile(rf"(?<!{_LETTER}){_LETTER}{{1,40}}")
_SENTENCE_BREAK = re.compile(r"\n+|(?<=[.?!])\s+|(?<=[\u3002\uff01\uff1f])")
_SPACE = re.compile(r"\s+")

Offsets = NDArray[np.int64]


@dataclass(frozen=True)
class ProximityMatch:
    """A place in one of the texts where the query's words occur close together."""

    text: int
    """The index of the text."""
    at: int
    share: float
    """The score, from 0 to 1: the share of the query found here, weighted by IDF and distance."""
    covered: float
    """The share of the query's words found here, unweighted and not counting numbers."""


class ProximitySearch:
    """Searches a growing list of texts for places that hold many of a query's words."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._blocks: list[tuple[int, str]] = [(0, "")]
        """The lower-cased texts joined into blocks, each with its offset."""
        self._length = 0
        self._starts = array("q")
        self._cache: dict[str, tuple[int, Offsets]] = {}
        self.extend(texts)

    def extend(self, texts: Iterable[str]) -> None:
        short = len(self._blocks[-1][1]) < _BLOCK_CHARS
        offset, *parts = self._blocks.pop() if short else (self._length, "")
        for text in texts:
            self._starts.append(self._length)
            parts += [_lower(text), "\n"]
            self._length += len(text) + 1
        self._blocks.append((offset, "".join(parts)))

    def search(self, query: str, most: int, *, skip: Sequence[int] = ()) -> list[ProximityMatch]:
        """The `most` best matches outside the texts in `skip`. Later texts win ties."""
        starts, words = np.array(self._starts), _query_words(query)
        # Leave a window between texts, so that words of different texts are never close.
        origins = starts + np.arange(len(starts)) * _WINDOW
        hits, weights = [], []
        for word in words:
            offsets = self._occurrences(word)
            text_ids = np.searchsorted(starts, offsets, "right") - 1
            hits.append((offsets + text_ids * _WINDOW)[~np.isin(text_ids, skip)])
            weights.append(self._idf(hits[-1]) ** 2)
        rarest = [found[::-1] for found in sorted(hits, key=len) if len(found)]
        if not rarest:
            return []
        anchors = np.concatenate(rarest)[:_MAX_ANCHORS]
        near = np.array([_proximity(anchors, found) for found in hits])
        shares = np.array(weights) @ near / sum(weights)
        is_word = [not word.isdigit() for word in words]
        covered = (near[is_word] > 0).mean(axis=0) if any(is_word) else np.ones(len(anchors))
        text_ids = np.searchsorted(origins, anchors, "right") - 1
        matches: list[ProximityMatch] = []
        seen = set[tuple[int, int]]()
        for n in np.lexsort((anchors, -text_ids, -shares.round(2))):
            text, at = int(text_ids[n]), int(anchors[n] - origins[text_ids[n]])
            if (text, at // 100) not in seen:
                seen.add((text, at // 100))
                matches.append(ProximityMatch(text, at, float(shares[n]), float(covered[n])))
                if len(matches) == most:
                    break
        return matches

    def _occurrences(self, word: str) -> Offsets:
        scanned, offsets = self._cache.pop(word, (0, np.zeros(0, np.int64)))
        found = (
            offset + at
            for offset, block in self._blocks
            for at in _scan(block, word, max(0, scanned - offset))
        )
        fresh = np.fromiter(islice(found, _MAX_HITS), np.int64)
        self._cache[word] = self._length, (offsets := np.concatenate([offsets, fresh])[-_MAX_HITS:])
        if len(self._cache) > _MAX_CACHED_WORDS:
            del self._cache[next(iter(self._cache))]
        return offsets

    def _idf(self, hits: Offsets) -> float:
        windows = self._length // _WINDOW + len(self._starts) + 20
        with_word = int(np.count_nonzero(np.diff(hits // _WINDOW))) + bool(len(hits))
        if len(hits) >= _MAX_HITS:
            with_word = windows
        return max(0.01, math.log((windows + 1) / (with_word + 0.5)) / math.log(windows + 1))


def around(text: str, at: int, size: int) -> tuple[int, int]:
    """A span of at most `size` characters around `at`, cut between sentences if possible."""
    end = min(len(text), max(0, at - size * 2 // 5) + size)
    start = max(0, end - size)
    if start and (
        gap := _SENTENCE_BREAK.search(text, start - 1, at) or _SPACE.search(text, start, at)
    ):
        start = gap.end()
    if end < len(text):
        least = (at + end) // 2
        gaps = [*_SENTENCE_BREAK.finditer(text, least, end + 1)] or [
            *_SPACE.finditer(text, least, end + 1)
        ]
        end = min(end, gaps[-1].start()) if gaps else end
    return start, end


def sentences(text: str) -> list[str]:
    return [part for part in _SENTENCE_BREAK.split(text) if part.strip()]


def sentence_at(text: str, at: int) -> str:
    start = max(
        (gap.end() for gap in _SENTENCE_BREAK.finditer(text, 0, at + 1) if gap.end() <= at),
        default=0,
    )
    gap = _SENTENCE_BREAK.search(text, at + 1)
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


def _proximity(anchors: Offsets, hits: Offsets) -> NDArray[np.float64]:
    """For each anchor, 1 if a hit is on it, falling to 0.5 at the window's edge, and 0 beyond."""
    if not len(hits):
        return np.zeros(len(anchors))
    after = np.searchsorted(hits, anchors).clip(max=len(hits) - 1)
    distance = np.minimum(abs(hits[after] - anchors), abs(hits[after - 1] - anchors))
    return np.where(distance < _WINDOW, 1 - 0.5 * np.sqrt(distance / _WINDOW), 0)


def _lower(text: str) -> str:
    return text.replace("\u0130", "I").lower()  # Only this letter would change the offsets.


def _query_words(query: str) -> list[str]:
    found = (pair or word for pair, word in _WORD.findall(_lower(clip(query))))
    words = list({_stem(word): word for word in found if word not in STOP}.values())
    del words[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
    return words


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    return stems([word])[0]


def _scan(text: str, word: str, at: int) -> Iterator[int]:
    """The offsets of words with the stem of `word`. A CJK pair matches anywhere."""
    stem, bounded = _stem(word), _WHOLE_WORD.match(word)
    root = commonprefix([word, stem[:-1] if len(stem) > 3 and stem[-1] in "ie" else stem])  # noqa: RUF071
    while (at := text.find(root, at)) >= 0:
        if not bounded or ((whole := _WHOLE_WORD.match(text, at)) and _stem(whole[0]) == stem):
            yield at
        at += 1


def clip(request: str) -> str:
    """Keep both ends of a long request, since the question comes before or after pasted text."""
    if len(request) > MAX_QUERY:
        request = f"{request[: MAX_QUERY // 2]}\n{request[-MAX_QUERY // 2 :]}"
    return encodable(request)

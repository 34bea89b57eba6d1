"""Searches everything that a conversation holds: messages, results and attachments."""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from agent_runtime.context.truncation import source_name
from agent_runtime.errors import ModelError
from agent_runtime.messages import (
    AssistantMessage,
    Message,
    ToolResultsMessage,
    UserMessage,
    encodable,
)
from agent_runtime.retrieval.embeddings import Embedder, EmbedderSource, Floats, load_embedder
from agent_runtime.retrieval.proximity import (
    ProximityMatch,
    ProximitySearch,
    around,
    clip,
    sentence_at,
)

log = logging.getLogger("agent_runtime")

_HEADING = re.compile(
    r"\[([^][\n]{0,300}: *(?:the user|you|attached|a result of [^][\n]{1,300}))]", re.I
)
PASSAGE = 500
LIKELY = 0.4
"""A passage with this score is likely to be a match."""
_GAVE, _CALL = " gave: ", 200
_SENTENCE, _STRIDE = 160, 300
_CANDIDATES = 32
_CONVINCING = 0.6
"""Where one place has this share of a query's words, there is no need to look for its meaning."""
_WORDS_WEIGHT = 0.5
_EMBEDDED_OF_A_MESSAGE = 4
_EMBEDDED_AT_ONCE = 400


@dataclass(frozen=True)
class Source:
    """One searchable text: a message, a call with its result, or an attachment."""

    name: str
    label: str
    text: str = field(repr=False)
    attached: bool = False
    tool: str = ""
    """The tool whose call begins the text."""
    result_start: int = 0
    """Where the result begins, if the whole call stands before it."""


@dataclass(frozen=True)
class Passage:
    """A span of one source, and how well it matches a query."""

    source: int
    start: int
    end: int
    at: int | None
    """Where words matched, if they did."""
    score: float = 0.0
    sure: bool = False
    """It was ranked by words alone, as the best passages hold most of the query's."""


class HistoryIndex:
    """Searches a conversation by words, and by meaning when words are not enough."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._numbers: dict[str, int] = {}
        self._words = ProximitySearch()
        self._outdated: list[int] = []
        self._requests = defaultdict[str, list[int]](list)
        self._read = self._embedded = 0
        self._passages: list[Passage] = []
        self._vectors: Floats | None = None
        self._embedder: Embedder | None = None
        self._offline = False
        self._lock = threading.Lock()

    def read(self, messages: Sequence[Message], count: int) -> None:
        """Take in the first `count` messages, which no longer change."""
        with self._lock:
            known = len(self.sources)
            for position in range(self._read, count):
                if isinstance(message := messages[position], UserMessage):
                    self._requests[message.text].append(len(self.sources))
                for source in _sources(message, position):
                    self._add(source)
            self._read = max(self._read, count)
            if fresh := self.sources[known:]:
                self._words.extend(source.text for source in fresh)

    def _add(self, source: Source) -> None:
        """A file that is attached again takes the place of its earlier text in searches."""
        if earlier := self.named(source.name):
            if earlier == source:
                return
            if earlier.attached:
                self._outdated.append(number := self._numbers[source.name])
                self.sources[number] = replace(earlier, name=f"{earlier.name} (earlier)")
                self._numbers[self.sources[number].name] = number
        self._numbers[source.name] = len(self.sources)
        self.sources.append(source)

    def named(self, name: str) -> Source | None:
        return self.sources[self._numbers[name]] if name in self._numbers else None

    def search(self, query: str, embedder: EmbedderSource, request: str) -> list[Passage]:
        """The best passages first, leaving out each time that `request` was made."""
        with self._lock:
            skip = [*self._requests[request], *self._outdated]
            matches = self._words.search(query, _CANDIDATES, skip=skip)
            if (sure := _convincing(matches)) or not self._load(embedder):
                return [
                    replace(self._passage(m.text, m.at), score=m.share, sure=sure) for m in matches
                ]
            return [p for p in self._by_meaning(query, matches) if p.source not in skip]

    def text(self, passage: Passage) -> str:
        return self.sources[passage.source].text[passage.start : passage.end]

    def without_call(self, passage: Passage) -> str:
        """Its text as a prompt would show it, which is without the call before a result."""
        source = self.sources[passage.source]
        return source.text[max(passage.start, source.result_start) : passage.end] or self.text(
            passage
        )

    def sentence(self, passage: Passage) -> str:
        at = passage.at
        return "" if at is None else sentence_at(self.text(passage), at - passage.start)

    def widened(self, passage: Passage) -> Passage:
        """With the rest of its paragraph, more or less."""
        wide = self._passage(passage.source, (passage.start + passage.end) // 2, 2 * PASSAGE)
        return replace(
            passage, start=min(wide.start, passage.start), end=max(wide.end, passage.end)
        )

    def _passage(self, source: int, at: int, size: int = PASSAGE) -> Passage:
        return Passage(source, *around(self.sources[source].text, at, size), at)

    def _load(self, source: EmbedderSource) -> bool:
        if not self._offline:
            try:
                embedder = load_embedder(source)
            except ModelError as error:
                self._offline = True
                log.warning("Earlier passages are found by their words alone. %s", error)
            else:
                if embedder is not self._embedder:
                    self._embedder, self._embedded = embedder, 0
                    self._passages, self._vectors = [], None
        return not self._offline

    def _by_meaning(self, query: str, matches: list[ProximityMatch]) -> list[Passage]:
        """Rank the passages that share words with the query, and those embedded ahead."""
        assert self._embedder
        self._embed_more(self._embedder)
        wanted = self._embedder.queries([clip(query)])[0]
        scale = self._embedder.similarity
        cosines = np.zeros(0) if self._vectors is None else scale(self._vectors @ wanted)
        best = np.argsort(-cosines)[:_CANDIDATES]
        ranked = [replace(self._passages[n], score=float(cosines[n])) for n in best]
        if matches:  # A sentence that is embedded alone is not blurred by its neighbours.
            sentences = [self._passage(match.text, match.at, _SENTENCE) for match in matches]
            cosines = scale(self._embed(self._embedder, sentences) @ wanted)
            for match, cosine in zip(matches, cosines, strict=True):
                score = float(cosine) + _WORDS_WEIGHT * match.share
                ranked.append(replace(self._passage(match.text, match.at), score=score))
        return sorted(ranked, key=lambda passage: -passage.score)

    def _embed_more(self, embedder: Embedder) -> None:
        """Embedding takes milliseconds a passage, so long results and files are only searched."""
        newest = range(len(self.sources) - 1, self._embedded - 1, -1)
        fresh = list(islice((p for n in newest for p in self._split(n)), _EMBEDDED_AT_ONCE))
        self._embedded = len(self.sources)
        if fresh:
            known, vectors = self._vectors, self._embed(embedder, fresh)
            self._vectors = vectors if known is None else np.vstack([known, vectors])
            self._passages += fresh

    def _split(self, number: int) -> list[Passage]:
        source = self.sources[number]
        places = range(PASSAGE * 2 // 5, len(source.text) + PASSAGE * 2 // 5, _STRIDE)
        if not source.attached or len(places) > _EMBEDDED_AT_ONCE:
            places = places[:_EMBEDDED_OF_A_MESSAGE]
        return list(dict.fromkeys(replace(self._passage(number, at), at=None) for at in places))

    def _embed(self, embedder: Embedder, passages: list[Passage]) -> Floats:
        return embedder.passages([encodable(self.text(passage)) for passage in passages])


def with_heading(name: str, label: str, text: str) -> str:
    return f"[{name}: {label}]\n{escape_headings(text)}"


def escape_headings(text: str) -> str:
    """Rewrite text that looks like a heading, so that no result or file passes for the user."""
    return _HEADING.sub(r"(\1)", text)


def _convincing(matches: list[ProximityMatch]) -> bool:
    return any(match.covered >= _CONVINCING for match in matches[:4])


def _sources(message: Message, position: int) -> Iterator[Source]:
    name = source_name(position)
    if isinstance(message, ToolResultsMessage):
        for n, call in enumerate(message.calls):
            # The call leads its result, as a request may name only its arguments.
            signature = call.signature
            yield Source(
                source_name(position, n),
                f"a result of {call.name}",
                signature[:_CALL] + _GAVE + call.report,
                tool=call.name,
                result_start=len(signature + _GAVE) if len(signature) <= _CALL else 0,
            )
    elif isinstance(message, AssistantMessage):
        # Short calls are found with their results.
        long = [call for call in message.calls if len(call.signature) > _CALL]
        text = "\n".join([message.text, *(call.signature for call in long)]).strip()
        tool = long[0].name if long and not message.text.strip() else ""
        yield Source(name, "you", text, tool=tool)
    else:
        yield Source(name, "the user", "" if message.from_runtime else message.text)
        for document in message.documents:
            yield Source(document.name, "attached", document.text, attached=True)

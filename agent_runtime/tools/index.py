"""Finds the few tools that a request needs, among thousands.

The whole request and each of its clauses are separate queries, scored by embeddings and by BM25.
Each query shares one vote among its best tools, so a long or easy clause cannot crowd out a short
or hard one.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime.errors import ConfigError
from agent_runtime.retrieval.bm25 import BM25Index, terms
from agent_runtime.retrieval.dense import DenseIndex
from agent_runtime.retrieval.embeddings import EmbedderSource, Floats, load_embedder
from agent_runtime.retrieval.proximity import clip
from agent_runtime.tools import search_text
from agent_runtime.tools.function import as_tool
from agent_runtime.tools.search_text import (
    FINDING,
    details,
    parts,
    passage,
    required_ids,
    summary,
    title,
)
from agent_runtime.tools.tool import Tool

LEXICAL_WEIGHT = 0.2
"""The most that one shared word adds to a cosine."""
NAME_WEIGHT = 0.3
"""The name's share in a tool's vector. A long description would otherwise drown it."""
QUESTION_WEIGHT = 0.05
"""Added, for a question, to the score of each tool that looks something up."""
CONTEXT_WEIGHT = 0.3
"""The whole request's share in a part's score: "and the same for Lima" means little alone."""
TEMPERATURE = 0.07
"""A tool that scores this much less than another gets 1/e of its vote, at an embedder gain of 1."""
CANDIDATES = 50
"""How many tools each query takes from the dense index, and how many from BM25."""
LIKELY = 0.2
"""A tool with this share of the best one's votes has even odds: another clause may need it."""
LOOK_ALIKE = 0.55
"""Tools with this cosine compete for one part. Vectors are centred, so it suits any embedder."""
MAX_IDS = 3
"""How many of a tool's ids get a supplier."""
LONG_REQUEST = 300
"""Past this many characters, the request's vector is the mean of its parts', to save time."""


class ToolIndex:
    """Ranks `tools` for a request. It never changes once built, and any thread may search it.

    `embedder` is a model name, a folder or a loaded `SentenceTransformer`.
    """

    def __init__(
        self, tools: Iterable[Tool | Callable[..., Any]], embedder: EmbedderSource = None
    ) -> None:
        self.tools = tuple(map(as_tool, tools))
        if not self.tools:
            return
        self._embedder = load_embedder(embedder)
        titles = [title(tool) for tool in self.tools]
        vectors = (1 - NAME_WEIGHT) * self._embedder.documents([passage(t) for t in self.tools])
        self._dense = DenseIndex(vectors + NAME_WEIGHT * self._embedder.documents(titles))
        # Centring has already stretched the tools' side of each cosine, which leaves the query's.
        self._temperature = TEMPERATURE / self._embedder.gain**0.5
        self._acronyms = search_text.acronyms(titles)
        self._reads = np.array([search_text.reads(tool) for tool in self.tools])
        self._lexical = BM25Index(f"{summary(t)} {details(t)}" for t in self.tools)
        self._names = [tool.name for tool in self.tools]

    def search(self, query: str, k: int, *, allow: Collection[str] | None = None) -> list[Tool]:
        """The `k` best tools, best first. With `allow`, only tools of those names."""
        return list(self.weigh(query, k, allow))

    def weigh(self, query: str, k: int, allow: Collection[str] | None) -> dict[Tool, float]:
        """Like `search`, with each tool's log-odds against its strongest rival.

        The rival is a similar tool with more votes, or else a fixed share of the best tool's votes.
        """
        if not isinstance(query, str):
            raise ConfigError(f"The query must be a string, not {type(query).__name__}.")
        if not isinstance(k, int | np.integer) or k < 0:
            raise ConfigError(f"k must be a whole number, 0 or more, not {k!r}.")
        if isinstance(allow, str):
            raise ConfigError(f"allow must be a collection of tool names, such as [{allow!r}].")
        if not self.tools or k == 0:
            return {}
        allowed = np.ones(len(self.tools), bool)
        if allow is not None:
            allowed = np.fromiter(map(set(allow).__contains__, self._names), bool)
        count = min(max(int(k), CANDIDATES), int(allowed.sum()))
        if count == 0:
            return {}

        texts, vectors = self._queries(clip(query))
        lexical = np.array([self._lexical.scores(text) * allowed for text in texts])
        nearest = self._dense.nearest(vectors, count, allowed)
        rows = np.unique(np.concatenate([*nearest, *(_best(row, count) for row in lexical)]))
        scores = self._dense.scores(vectors, rows) + LEXICAL_WEIGHT * lexical[:, rows]
        questions = [search_text.is_question(text) for text in texts]
        scores += QUESTION_WEIGHT * np.outer(questions, self._reads[rows])
        scores += CONTEXT_WEIGHT * (scores[0] - scores)
        votes = _votes(scores / self._temperature)
        best = np.lexsort((-scores[0], -votes))[:k]
        odds = _odds(votes[best], self._dense.likeness(rows[best[:CANDIDATES]]))
        return {self.tools[row]: float(value) for row, value in zip(rows[best], odds, strict=True)}

    def suppliers(self, tool: Tool, allow: Collection[str] | None) -> list[Tool]:
        """For each id that `tool` requires, the tool that most likely lists or finds it."""
        found = (self._supplier(tool, thing, allow) for thing in required_ids(tool)[:MAX_IDS])
        return [supplier for supplier in found if supplier]

    def _supplier(self, tool: Tool, thing: str, allow: Collection[str] | None) -> Tool | None:
        """Prefer a tool that is named for finding `thing`, needs no id, and resembles `tool`."""
        scores = self._lexical.scores(thing) * self._reads
        scores += (scores > 0) * self._lexical.scores(title(tool))
        ranked, at_hand, stem = {}, required_ids(tool), terms(thing)[0]
        for row in sorted(_best(scores, CANDIDATES)):
            other = self.tools[row]
            name, needs = set(terms(title(other))), required_ids(other)
            finds, is_named = bool(name & FINDING), stem in name - FINDING
            is_about = is_named or (finds and stem in terms(other.description[:120]))
            if (
                is_about
                and stem not in terms(" ".join(needs))
                and (allow is None or other.name in allow)
            ):
                is_sibling = tool.lane is not None and other.lane == tool.lane
                merit = is_named / len(name) + finds + is_sibling - len({*needs} - {*at_hand})
                ranked[other] = float(scores[row]) + merit
        return max(ranked, key=ranked.__getitem__, default=None)

    def _queries(self, request: str) -> tuple[list[str], Floats]:
        """The whole request, then its parts, each with its vector."""
        pieces = parts(request)
        texts = [request, *pieces] if len(pieces) > 1 else [request]
        plain = [search_text.reworded(text, self._acronyms) for text in texts]
        # BM25 gets both wordings, since a word that was replaced may still match a tool.
        texts = [f"{text} {other}" for text, other in zip(texts, plain, strict=True)]
        if len(pieces) < 2 or len(request) <= LONG_REQUEST:
            return texts, self._embedder.queries(plain)
        vectors = self._embedder.queries(plain[1:])
        whole = np.array([len(terms(piece)) for piece in pieces], np.float32) @ vectors
        return texts, np.vstack([whole / np.linalg.norm(whole), vectors])


def _best(scores: Floats, count: int) -> NDArray[np.intp]:
    """The rows of the `count` highest scores above zero, in no order."""
    rows = np.flatnonzero(scores > 0)
    return rows if len(rows) <= count else rows[np.argpartition(-scores[rows], count)[:count]]


def _odds(votes: NDArray[np.float64], likeness: Floats) -> NDArray[np.float64]:
    """Log-odds for `votes`, which are sorted. `likeness` has the cosines among the first ones."""
    rivals = np.full(len(votes), LIKELY * votes[0])
    first = len(likeness)
    alike = np.where(likeness > LOOK_ALIKE, votes[:first], 0).max(axis=1)
    rivals[:first] = np.maximum(rivals[:first], alike)
    return np.asarray(np.log(np.clip(votes / rivals, 1e-9, 1)))


def _votes(scores: Floats) -> NDArray[np.float64]:
    """Each column's total, when each row shares out one vote by softmax."""
    shares = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    # Discount by rank, or many similar tools would split a vote so thinly that all of them lose.
    shares /= np.sqrt(1 + np.argsort(-scores, kind="stable").argsort())
    return np.asarray((shares / shares.sum(axis=1, keepdims=True)).sum(axis=0))

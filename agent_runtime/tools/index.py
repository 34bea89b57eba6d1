"""Finds the few tools that a request needs, among thousands.

The request and each of its parts score the tools, by meaning and by words. Each then has one vote
to share among its favourites, so a long or easy part cannot crowd out a short or hard one.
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
from agent_runtime.tools.function import as_tool
from agent_runtime.tools.search_text import details, parts, summary
from agent_runtime.tools.tool import Tool

LEXICAL_WEIGHT = 0.2
"""The most that one shared word adds to a cosine."""
CONTEXT_WEIGHT = 0.3
"""The whole request's share in a part's score: "and the same for Lima" means little alone."""
TEMPERATURE = 0.07
"""A tool that scores this much less than another gets 1/e of its vote."""
CANDIDATES = 50
"""How many tools each query puts forward by meaning, and again by words."""
LIKELY = 0.2
"""With this share of the best one's votes, a tool may well serve another part of the request."""
LOOK_ALIKE = 0.55
"""Tools with this cosine compete for one part."""
LONG_REQUEST = 300
"""Past this many characters, the mean of the parts stands for the whole, which halves the work."""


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
        self._dense = DenseIndex(self._embedder.documents([summary(t) for t in self.tools]))
        self._lexical = BM25Index(f"{summary(t)} {details(t)}" for t in self.tools)
        self._names = [tool.name for tool in self.tools]

    def search(self, query: str, k: int, *, allow: Collection[str] | None = None) -> list[Tool]:
        """The `k` best tools, best first. With `allow`, only tools of those names."""
        return list(self.weigh(query, k, allow))

    def weigh(self, query: str, k: int, allow: Collection[str] | None) -> dict[Tool, float]:
        """The same, each with its odds against the best tool like it, as a logarithm.

        A tool that is unlikely in itself has low odds too.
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
        scores += CONTEXT_WEIGHT * (scores[0] - scores)
        votes = _votes(scores)
        best = np.lexsort((-scores[0], -votes))[:k]
        odds = _odds(votes[best], self._dense.likeness(rows[best[:CANDIDATES]]))
        return {self.tools[row]: float(value) for row, value in zip(rows[best], odds, strict=True)}

    def _queries(self, request: str) -> tuple[list[str], Floats]:
        """The whole request, then its parts, each with its vector."""
        pieces = parts(request)
        if len(pieces) < 2:
            return [request], self._embedder.queries([request])
        texts = [request, *pieces]
        if len(request) <= LONG_REQUEST:
            return texts, self._embedder.queries(texts)
        vectors = self._embedder.queries(pieces)
        whole = np.array([len(terms(piece)) for piece in pieces], np.float32) @ vectors
        return texts, np.vstack([whole / np.linalg.norm(whole), vectors])


def _best(scores: Floats, count: int) -> NDArray[np.intp]:
    """The rows of the `count` highest scores above zero, in no order."""
    rows = np.flatnonzero(scores > 0)
    return rows if len(rows) <= count else rows[np.argpartition(-scores[rows], count)[:count]]


def _odds(votes: NDArray[np.float64], likeness: Floats) -> NDArray[np.float64]:
    """`votes` are in order, and `likeness` covers the first of them."""
    rivals = np.full(len(votes), LIKELY * votes[0])
    first = len(likeness)
    alike = np.where(likeness > LOOK_ALIKE, votes[:first], 0).max(axis=1)
    rivals[:first] = np.maximum(rivals[:first], alike)
    return np.asarray(np.log(np.clip(votes / rivals, 1e-9, 1)))


def _votes(scores: Floats) -> NDArray[np.float64]:
    """Each column's total, when each row shares out one vote by softmax."""
    shares = np.exp((scores - scores.max(axis=1, keepdims=True)) / TEMPERATURE, dtype=np.float64)
    # Without a discount by rank, a part with many look-alike tools would elect none of them.
    shares /= np.sqrt(1 + np.argsort(-scores, kind="stable").argsort())
    return np.asarray((shares / shares.sum(axis=1, keepdims=True)).sum(axis=0))

"""Finds the few tools that a request needs, among thousands."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from agent_runtime.tools.embeddings import EmbedderSource, load_embedder
from agent_runtime.tools.function import as_tool
from agent_runtime.tools.lexical import LexicalIndex
from agent_runtime.tools.search_text import clip, details, parts, summary
from agent_runtime.tools.tool import Tool


class ToolIndex:
    """Ranks tools for a request, by meaning and by words."""

    def __init__(
        self, tools: Iterable[Tool | Callable[..., Any]], embedder: EmbedderSource = None
    ) -> None:
        self.tools = tuple(map(as_tool, tools))
        self._embedder = load_embedder(embedder)
        self._vectors = self._embedder.documents([summary(tool) for tool in self.tools])
        self._lexical = LexicalIndex(f"{summary(tool)} {details(tool)}" for tool in self.tools)

    def search(self, query: str, k: int, *, allow: Collection[str] | None = None) -> list[Tool]:
        """The `k` best tools, best first, out of those named in `allow` if it is given."""
        texts = [clip(query), *parts(clip(query))]
        scores = self._embedder.queries(texts) @ self._vectors.T
        scores += 0.1 * np.array([self._lexical.scores(text) for text in texts])
        merged = (scores - 0.7 * scores.max(1, keepdims=True)).max(0)
        ranked = [self.tools[row] for row in np.argsort(-merged)]
        return [tool for tool in ranked if allow is None or tool.name in allow][:k]

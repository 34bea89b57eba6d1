"""Brings back what the prompt does not show: by itself for each request, and through a tool."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.history import (
    LIKELY,
    HistoryIndex,
    Passage,
    Source,
    escape_headings,
    with_heading,
)
from agent_runtime.context.view import PromptView, texts
from agent_runtime.errors import ToolError
from agent_runtime.messages import ToolResultsMessage, UserMessage
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.retrieval.proximity import clip, merged, sentences
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool
from agent_runtime.tools.toolset import RECALL_NAME

_LONG_REQUEST = 400
_LIKELY_IF_LONG = 0.55
_LIKELY_IN_A_FILE = 0.2
_MANY, _STANDS_OUT = 8, 0.1
_NEAR_THE_BEST = {True: 0.75, False: 0.7}
"""By whether the ranking is `sure`."""


class Recall:
    """Finds passages of the conversation for a run's request, and serves its `recall` tool."""

    def __init__(
        self, history: HistoryIndex, run: RunContext, embedder: EmbedderSource, budget: PromptBudget
    ) -> None:
        self._history, self._run, self._embedder, self._budget = history, run, embedder, budget
        self._page_tokens = budget.share(SHARES.recall_page)
        self._page_sizes: dict[str, int] = {}
        self._found: dict[int, list[Passage]] = {}
        """For the request, by how many messages were searched. A compaction asks again."""

    def for_request(self, view: PromptView) -> list[Passage]:
        """The passages that match the request and that `view` does not show, best first."""
        request, history = self._run.messages[self._run.start], self._history
        assert isinstance(request, UserMessage)
        long = len(request.text) > _LONG_REQUEST and not request.documents
        if view.taken not in self._found:
            history.read(self._run.messages, view.taken)
            self._found[view.taken] = self._search(_asked(request.text) if long else request.text)
        found = self._found[view.taken]
        shown = "\n".join(text for entry in view.entries for text in texts(entry.shown))
        in_files = [p for p in found if self.is_attached(p)]
        # Skip earlier questions: they score highly but contain no answer.
        said = [p for p in found if p not in in_files and not history.text(p).endswith("?")]

        def is_shown(passage: Passage) -> bool:
            return history.without_call(passage) in shown

        least = max(LIKELY, _background(said))
        if long:  # A long request has its own material, so only a strong match is worth adding.
            least = max(least, _LIKELY_IF_LONG, *(p.score + 0.01 for p in said if is_shown(p)))
        likely = _best(in_files, _LIKELY_IN_A_FILE) + _best(said, least)
        found = [p for p in found if p in likely and not is_shown(p)]
        wanted = list({history.text(p): p for p in found}.values())
        return wanted + [history.widened(p) for p in wanted[:1] if self.is_attached(p)]

    def note(self, passages: Sequence[Passage]) -> str:
        """The text that gives the model `passages`, to stand before the request."""
        if not passages:
            return ""
        history, text = self._history, self.write(passages)
        best = history.sentence(passages[0])
        repeat = self._budget.model.profile.repeat_best_passage and 0 < 3 * len(best) < len(text)
        again = [escape_headings(best)] if repeat else []
        if again and not history.sources[passages[0].source].attached:
            again = [self.write([replace(passages[0], start=0, end=0)]) + again[0]]
        asks = self._run.request.rstrip().endswith("?")
        return "\n\n".join([f"Context:\n{text}", *again, "Question:" if asks else "Request:"])

    def write(self, passages: Iterable[Passage]) -> str:
        """In the order of the conversation, with passages that overlap joined."""
        parts = []
        for number, group in groupby(sorted(passages, key=_source), _source):
            source = self._history.sources[number]
            for start, end in merged((passage.start, passage.end) for passage in group):
                size = self._page_size(source)
                page = f", page {start // size + 1}" if len(source.text) > size else ""
                parts.append(with_heading(source.name + page, source.label, source.text[start:end]))
        return "\n\n".join(parts)

    def is_attached(self, passage: Passage) -> bool:
        return self._history.sources[passage.source].attached

    def tool(self) -> Tool:
        return replace(RECALL, function=self._recall)

    def _recall(self, query: str, page: int = 1) -> str:
        history = self._history
        messages = self._run.messages
        in_progress = 2 if isinstance(messages[-1], ToolResultsMessage) else 0  # This call's turn.
        history.read(messages, len(messages) - in_progress)
        if source := history.named(query.strip()):
            size = self._page_size(source)
            pages = max(1, math.ceil(len(source.text) / size))
            if not 1 <= page <= pages:
                raise ToolError(f"{source.name} has pages 1 to {pages}.")
            text = source.text[(page - 1) * size : page * size]
            return f"[{source.name}, page {page} of {pages}]\n{text}"
        found = [p for p in self._search(query) if history.sources[p.source].tool != RECALL.name]
        pages_found = self._paged(found)
        return self.write(pages_found[page - 1]) if 0 < page <= len(pages_found) else "No match."

    def _page_size(self, source: Source) -> int:
        """In characters, by the densest of three samples."""
        text, tokens = source.text, self._page_tokens
        if len(text) > tokens and source.name not in self._page_sizes:
            samples = (
                text[start : start + 1000] for start in range(0, len(text), len(text) // 3 + 1)
            )
            ratio = min(len(sample) / max(1, self._budget.tokens_of(sample)) for sample in samples)
            self._page_sizes[source.name] = int(tokens * min(ratio, 4))
        return max(1, self._page_sizes.get(source.name, tokens))

    def _paged(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        pages: list[list[Passage]] = []
        for passage in passages:
            if (
                pages
                and self._budget.tokens_of(self.write([*pages[-1], passage])) <= self._page_tokens
            ):
                pages[-1].append(passage)
            else:
                pages.append([passage])
        return pages

    def _search(self, query: str) -> list[Passage]:
        return self._history.search(query, self._embedder, self._run.request)


def _asked(request: str) -> str:
    """Its questions, or else its first and last sentences."""
    parts = sentences(clip(request))
    return " ".join([part for part in parts if part.endswith("?")] or parts[:1] + parts[1:][-1:])


def _best(passages: list[Passage], least: float) -> list[Passage]:
    """Of passages in order, those that are near the first."""
    return [
        p for p in passages if p.score >= max(least, passages[0].score * _NEAR_THE_BEST[p.sure])
    ]


def _background(passages: list[Passage]) -> float:
    """The score to beat when many sources match about equally, which means that none stands out."""
    scores = list({passage.source: passage.score for passage in reversed(passages)}.values())
    return statistics.median(scores) + _STANDS_OUT if len(scores) >= _MANY else 0


def _source(passage: Passage) -> int:
    return passage.source


RECALL = Tool(
    RECALL_NAME,
    "Search earlier messages, results and attachments that are not shown in full.",
    {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "Words to find, or a name to read, such as m4.1 or notes.txt.",
            },
            "page": {"type": "integer"},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
    Recall._recall,
)

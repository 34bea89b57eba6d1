"""Brings back what the prompt does not show: by itself for each request, and through a tool."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from agent_runtime.context.conversation import Conversation
from agent_runtime.context.haystack import merged
from agent_runtime.context.memory import Passage
from agent_runtime.context.view import View, texts
from agent_runtime.errors import ToolError
from agent_runtime.tools.embeddings import EmbedderSource
from agent_runtime.tools.tool import Tool

_LIKELY = 0.4
_LIKELY_IN_A_FILE = 0.2
_MANY, _STANDS_OUT = 8, 0.1
_NEAR_THE_BEST = {True: 0.8, False: 0.7}


class Recall:
    def __init__(self, conversation: Conversation, embedder: EmbedderSource, page: int) -> None:
        self._conversation, self._embedder, self._page = conversation, embedder, page

    def for_request(self, view: View) -> list[Passage]:
        """The passages that match the request and that `view` does not show, best first."""
        found = self._search(self._conversation.request.text, view.taken)
        memory, best = self._conversation.memory, found[0].score if found else 0
        shown = "\n".join(text for entry in view.entries for text in texts(entry.shown))

        # What matches no better than much else is only the conversation's usual talk.
        scores = list({passage.source: passage.score for passage in reversed(found)}.values())
        usual = statistics.median(scores) if len(scores) >= _MANY else 0

        def is_wanted(passage: Passage) -> bool:
            if memory.sources[passage.source].attached:
                least = max(_LIKELY_IN_A_FILE, best * _NEAR_THE_BEST[passage.sure])
            else:
                least = max(_LIKELY, best * _NEAR_THE_BEST[False], usual + _STANDS_OUT)
            said = memory.text(passage).partition(") gave: ")[2] or memory.text(passage)
            return passage.score >= least and said not in shown

        wanted = list({memory.text(p): p for p in found if is_wanted(p)}.values())
        return wanted + [memory.widened(p) for p in wanted[:1] if memory.sources[p.source].attached]

    def note(self, passages: Sequence[Passage]) -> str:
        """A small model overlooks a sentence among others, so the best one is said again."""
        if not passages:
            return ""
        memory, text = self._conversation.memory, self.write(passages)
        best = memory.sentence(passages[0])
        again = f"\n\nThe closest match: {best}" * (0 < 3 * len(best) < len(text))
        return f"Passages that may help, from earlier messages and attachments:\n\n{text}{again}"

    def write(self, passages: Iterable[Passage]) -> str:
        """In the order of the conversation, with passages that overlap joined."""
        parts = []
        for number, group in groupby(sorted(passages, key=_source), _source):
            source = self._conversation.memory.sources[number]
            for start, end in merged((passage.start, passage.end) for passage in group):
                page = f", page {start // self._page + 1}" * (len(source.text) > self._page)
                parts.append(f"[{source.name}{page}: {source.label}]\n{source.text[start:end]}")
        return "\n\n".join(parts)

    def tool(self) -> Tool:
        return replace(RECALL, function=self._recall)

    def _recall(self, query: str, page: int = 1) -> str:
        memory = self._conversation.memory
        memory.read(self._conversation.messages, self._conversation.view.taken)
        if source := memory.named.get(query.strip()):
            pages = max(1, math.ceil(len(source.text) / self._page))
            if not 1 <= page <= pages:
                raise ToolError(f"{source.name} has pages 1 to {pages}.")
            text = source.text[(page - 1) * self._page : page * self._page]
            return f"[{source.name}, page {page} of {pages}]\n{text}"
        found = self._search(query, self._conversation.view.taken)
        found = [p for p in found if not memory.sources[p.source].text.startswith("recall(")]
        pages_found = self._paged(found)
        return self.write(pages_found[page - 1]) if 0 < page <= len(pages_found) else "No match."

    def _paged(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        pages: list[list[Passage]] = []
        for passage in passages:
            if pages and len(self.write([*pages[-1], passage])) <= self._page:
                pages[-1].append(passage)
            else:
                pages.append([passage])
        return pages

    def _search(self, query: str, taken: int) -> list[Passage]:
        conversation = self._conversation
        assert conversation.state.progress
        conversation.memory.read(conversation.messages, taken)
        return conversation.memory.search(
            query, self._embedder, conversation.state.progress.request
        )


def _source(passage: Passage) -> int:
    return passage.source


RECALL = Tool(
    "recall",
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

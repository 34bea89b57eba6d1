"""Brings back what the prompt does not show: by itself for each request, and through a tool."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from agent_runtime.context.budget import PromptBudget
from agent_runtime.context.history import LIKELY, Passage, Source, disarmed, headed
from agent_runtime.context.view import PromptView, texts
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import ToolError
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.retrieval.proximity import merged, sentences
from agent_runtime.tools.search_text import clip
from agent_runtime.tools.tool import Tool
from agent_runtime.tools.toolset import RECALL_NAME

_PAGE_SHARE = 0.3
_LONG_REQUEST = 400
_LIKELY_IF_LONG = 0.55
_LIKELY_IN_A_FILE = 0.2
_MANY, _STANDS_OUT = 8, 0.1
_NEAR_THE_BEST = {True: 0.75, False: 0.7}
"""By whether the ranking is `sure`."""


class Recall:
    def __init__(
        self, conversation: Conversation, embedder: EmbedderSource, ruler: PromptBudget
    ) -> None:
        self._conversation, self._embedder, self._ruler = conversation, embedder, ruler
        self._page_tokens = ruler.share(_PAGE_SHARE)
        self._page_sizes: dict[str, int] = {}
        self._found: dict[int, list[Passage]] = {}
        """For the request, by how many messages were searched. A compaction asks again."""

    def for_request(self, view: PromptView) -> list[Passage]:
        """The passages that match the request and that `view` does not show, best first."""
        request, memory = self._conversation.request, self._conversation.memory
        long = len(request.text) > _LONG_REQUEST and not request.documents
        if view.taken not in self._found:
            memory.read(self._conversation.messages, view.taken)
            self._found[view.taken] = self._search(_asked(request.text) if long else request.text)
        found = self._found[view.taken]
        shown = "\n".join(text for entry in view.entries for text in texts(entry.shown))
        in_files = [p for p in found if memory.sources[p.source].attached]
        # A like question matches best of all, and holds no answer.
        said = [p for p in found if p not in in_files and not memory.text(p).endswith("?")]

        def is_shown(passage: Passage) -> bool:
            return memory.without_call(passage) in shown

        least = max(LIKELY, _usual(said))
        if long:  # It brings its own matter, and passages that are merely like it mislead.
            least = max(least, _LIKELY_IF_LONG, *(p.score + 0.01 for p in said if is_shown(p)))
        likely = _best(in_files, _LIKELY_IN_A_FILE) + _best(said, least)
        found = [p for p in found if p in likely and not is_shown(p)]
        wanted = list({memory.text(p): p for p in found}.values())
        return wanted + [memory.widened(p) for p in wanted[:1] if memory.sources[p.source].attached]

    def note(self, passages: Sequence[Passage]) -> str:
        """A small model overlooks a sentence among others, so the best one is said again."""
        if not passages:
            return ""
        memory, text = self._conversation.memory, self.write(passages)
        best = memory.sentence(passages[0])
        again = [disarmed(best)] * (0 < 3 * len(best) < len(text))
        if again and not memory.sources[passages[0].source].attached:
            again = [self.write([replace(passages[0], start=0, end=0)]) + again[0]]
        asks = self._conversation.request.text.rstrip().endswith("?")
        return "\n\n".join([f"Context:\n{text}", *again, "Question:" if asks else "Request:"])

    def write(self, passages: Iterable[Passage]) -> str:
        """In the order of the conversation, with passages that overlap joined."""
        parts = []
        for number, group in groupby(sorted(passages, key=_source), _source):
            source = self._conversation.memory.sources[number]
            for start, end in merged((passage.start, passage.end) for passage in group):
                size = self._page_size(source)
                page = f", page {start // size + 1}" * (len(source.text) > size)
                parts.append(headed(source.name + page, source.label, source.text[start:end]))
        return "\n\n".join(parts)

    def tool(self) -> Tool:
        return replace(RECALL, function=self._recall)

    def _recall(self, query: str, page: int = 1) -> str:
        memory = self._conversation.memory
        memory.read(self._conversation.messages, self._conversation.view.taken)
        if source := memory.named(query.strip()):
            size = self._page_size(source)
            pages = max(1, math.ceil(len(source.text) / size))
            if not 1 <= page <= pages:
                raise ToolError(f"{source.name} has pages 1 to {pages}.")
            text = source.text[(page - 1) * size : page * size]
            return f"[{source.name}, page {page} of {pages}]\n{text}"
        found = [p for p in self._search(query) if memory.sources[p.source].tool != RECALL.name]
        pages_found = self._paged(found)
        return self.write(pages_found[page - 1]) if 0 < page <= len(pages_found) else "No match."

    def _page_size(self, source: Source) -> int:
        """In characters, by the densest of three samples."""
        text, tokens = source.text, self._page_tokens
        if len(text) > tokens and source.name not in self._page_sizes:
            samples = (
                text[start : start + 1000] for start in range(0, len(text), len(text) // 3 + 1)
            )
            ratio = min(len(sample) / max(1, self._ruler.tokens_of(sample)) for sample in samples)
            self._page_sizes[source.name] = int(tokens * min(ratio, 4))
        return max(1, self._page_sizes.get(source.name, tokens))

    def _paged(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        pages: list[list[Passage]] = []
        for passage in passages:
            if (
                pages
                and self._ruler.tokens_of(self.write([*pages[-1], passage])) <= self._page_tokens
            ):
                pages[-1].append(passage)
            else:
                pages.append([passage])
        return pages

    def _search(self, query: str) -> list[Passage]:
        conversation = self._conversation
        return conversation.memory.search(query, self._embedder, conversation.request.text)


def _asked(request: str) -> str:
    """Its questions, or else its first and last sentences."""
    parts = sentences(clip(request))
    return " ".join([part for part in parts if part.endswith("?")] or parts[:1] + parts[1:][-1:])


def _best(passages: list[Passage], least: float) -> list[Passage]:
    """Of passages in order, those that are near the first."""
    return [
        p for p in passages if p.score >= max(least, passages[0].score * _NEAR_THE_BEST[p.sure])
    ]


def _usual(passages: list[Passage]) -> float:
    """What matches little better than much else is only the conversation's usual talk."""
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

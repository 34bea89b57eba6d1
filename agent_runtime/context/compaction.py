"""Decides what leaves a prompt that has outgrown its budget."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.truncation import MIN_CHARACTERS, Truncator
from agent_runtime.context.view import PromptEntry, PromptView, without_tool_lists
from agent_runtime.messages import AssistantMessage, ToolDefinition, ToolResultsMessage, UserMessage

_OLD_RESULT_CHARACTERS = 160
_OLD_FILE_CHARACTERS = 1200


class Compaction:
    """Plans a smaller view: old results shrink, then what lies before a cut is summarised.

    A cut is an index in the view. The request at `position`, its notes and its `wanted` tools stay.
    """

    def __init__(
        self,
        view: PromptView,
        position: int,
        wanted: Sequence[ToolDefinition],
        definitions: Callable[[Sequence[str]], list[ToolDefinition]],
        truncator: Truncator,
        budget: PromptBudget,
    ) -> None:
        self._view, self._wanted, self._definitions = view, wanted, definitions
        self._truncator, self._count, self._budget = truncator, budget.count, budget.tokens
        self._start, request = view.locate(position)
        latest = (e.shown for e in view.entries[-2:] if isinstance(e.shown, ToolResultsMessage))
        self._fresh = [tool for results in latest for tool in results.tools]
        entries = without_tool_lists(view.entries)
        self._head = entries[self._start : request + 1]
        replies = [
            n
            for n in range(request, len(entries))
            if isinstance(entries[n].shown, AssistantMessage)
        ]
        self._steps = replies[1:]
        last_step = replies[-1] if replies else len(entries)
        self._entries = tuple(
            entry if entry in self._head or n >= last_step else self._shrunk(entry)
            for n, entry in enumerate(entries)
        )

    def cut(self, summary_tokens: int) -> int:
        """The earliest cut that leaves room to grow. It never parts calls from their results."""
        requests = [n for n in range(self._start + 1) if self._begins_a_request(n)]
        coming = 0 if self._view.recap else summary_tokens

        def earliest(cuts: list[int], share: float) -> int:
            def is_roomy(cut: int) -> bool:
                kept = self._kept(cut)
                size = self._size(self._tools(kept), kept) + (coming if cut else 0)
                return size <= self._budget * share

            return cuts[min(bisect_left(cuts, True, key=is_roomy), len(cuts) - 1)]

        cut = earliest(requests + self._steps, SHARES.after_compaction)
        if cut and (later := [n for n in requests[:-1] if n >= cut]):
            cut = earliest(later, SHARES.after_summary)
        stepped = self._entries[-1] is not self._head[-1]
        if stepped and self._budget < self._size(self._wanted, self._smallest(cut)) + coming:
            return len(self._entries)  # The last step does not fit even at its shortest.
        return cut

    def apply(self, cut: int, recap: PromptEntry | None) -> PromptView:
        """Drop unused tools, and used ones too if they crowd the request. Then truncate."""
        self._view = replace(self._view, recap=recap)
        kept, smallest, request = self._kept(cut), self._smallest(cut), self._head[-1]
        tools = self._tools(kept)
        while len(tools) > len(self._wanted) and self._size(tools, smallest) > self._budget:
            tools.pop()
        if self._size(tools, [self._under(entry) for entry in kept]) > self._budget:
            kept = tuple(entry if entry is request else entry.with_media() for entry in kept)
        kept = self._truncator.to_fit(
            kept, self._budget, lambda es: self._size(tools, es), [request]
        )
        if recap and self._size(tools, kept) > self._budget:
            [recap] = self._truncator.to_fit(
                [recap],
                self._budget,
                lambda es: self._count(PromptView(kept, tuple(tools), es[0])),
            )
            if self._count(PromptView(kept, tuple(tools), recap)) > self._budget:
                recap = None
        return replace(self._view, entries=kept, tools=tuple(tools), recap=recap, partial=True)

    def _shrunk(self, entry: PromptEntry) -> PromptEntry:
        entry = entry.with_media()
        if isinstance(entry.shown, ToolResultsMessage):
            return self._truncator.under(entry, _OLD_RESULT_CHARACTERS)
        return self._truncator.under(entry, _OLD_FILE_CHARACTERS) if entry.lasting else entry

    def _begins_a_request(self, index: int) -> bool:
        after_a_note = index and self._entries[index - 1].position is None
        return isinstance(self._entries[index].shown, UserMessage) and not after_a_note

    def _kept(self, cut: int) -> tuple[PromptEntry, ...]:
        """The entries that stay. Earlier recalled passages go, since they can be found again."""
        rest = (
            e for e in self._entries[cut:] if e.position is not None or e.lasting or e in self._head
        )
        return (*self._head, *rest) if cut > self._start else tuple(rest)

    def _under(self, entry: PromptEntry) -> PromptEntry:
        return entry if entry is self._head[-1] else self._truncator.under(entry, MIN_CHARACTERS)

    def _smallest(self, cut: int) -> list[PromptEntry]:
        return [e if e is self._head[-1] else self._under(e.with_media()) for e in self._kept(cut)]

    def _tools(self, kept: Sequence[PromptEntry]) -> list[ToolDefinition]:
        used = (
            call.name
            for e in kept
            if isinstance(e.shown, AssistantMessage)
            for call in e.shown.calls
        )
        called = self._definitions(list(used))
        return list({tool.name: tool for tool in (*self._wanted, *self._fresh, *called)}.values())

    def _size(self, tools: Sequence[ToolDefinition], entries: Sequence[PromptEntry]) -> int:
        return self._count(replace(self._view, entries=tuple(entries), tools=tuple(tools)))

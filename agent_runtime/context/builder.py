"""Builds each prompt of a run from its conversation, within the budget.

Counting tokens may block, so it runs on threads. They return new views and store nothing, since a
cancelled run may leave one running.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from agent_runtime._utils.portal import in_thread
from agent_runtime.context import attachments
from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.compaction import Compaction
from agent_runtime.context.history import LIKELY, Passage
from agent_runtime.context.intake import with_new_messages
from agent_runtime.context.recall import RECALL, Recall
from agent_runtime.context.summary import Summariser
from agent_runtime.context.truncation import Truncator
from agent_runtime.context.view import PromptEntry, PromptView, Summary, without_tool_lists
from agent_runtime.errors import ContextOverflow
from agent_runtime.messages import Prompt, ToolDefinition, ToolResultsMessage, UserMessage
from agent_runtime.models.model import max_prompt_tokens
from agent_runtime.run_context import RunContext
from agent_runtime.tools.toolset import RunToolset

_MAX_SUMMARY_TOKENS = 1024


class PromptBuilder:
    """Takes the previous view of a conversation and returns the next. It changes nothing else.

    Call `begin` once for the run's request, then `build` before each turn.
    """

    def __init__(
        self,
        run: RunContext,
        budget: PromptBudget,
        toolset: RunToolset,
        recall: Recall,
        summariser: Summariser,
    ) -> None:
        request = run.messages[run.start]
        assert isinstance(request, UserMessage)
        self._run, self._budget, self._toolset = run, budget, toolset
        self._recall, self._summariser = recall, summariser
        self._request, self._truncator = request, Truncator(request.text)
        self._notes: list[str] = []
        """Texts that stand before the request for as long as it is in the prompt."""
        self._tools: list[ToolDefinition] = []
        """Those chosen for the request."""
        self._may_extend = True
        self._reported: int | None = None

    async def room_for_tools(self) -> int:
        """The tokens that the request leaves for tools. Raises if it cannot fit even alone."""
        size = await in_thread(lambda: self._request_tokens(()))
        self._check_cap(size)
        if size > self._budget.tokens:  # The budget will be extended anyway.
            return self._budget.tokens
        return self._budget.share(1 - SHARES.reserve) - size

    async def begin(
        self, view: PromptView, tools: Sequence[ToolDefinition], remarks: Sequence[str]
    ) -> PromptView:
        """Add the request, with its tools, its attachments and the passages that match it."""
        self._tools, self._notes = list(tools), ["\n".join(remarks)]
        is_first, is_resumed = not view.entries, view.taken > self._run.start
        view = await in_thread(lambda: self._with_new_messages(view))
        shown = self._budget.prompt(view).all_tools
        if is_first or not all(map(self._toolset.is_current, shown)):
            # The prompt must not show a tool that has changed, or that this run may not call.
            view = replace(view, tools=tuple(tools), entries=without_tool_lists(view.entries))
        view = view.offering(tools)
        return view if is_resumed else await self._with_notes(view)

    async def build(self, view: PromptView) -> tuple[PromptView, Prompt, int]:
        """The view with the latest messages, its prompt, and the prompt's count of tokens."""
        view, size = await in_thread(lambda: self._grown(view))
        if size > self._budget.tokens:
            await self._extend_for_a_long_request(view)
        if size > self._budget.tokens:
            view = await self._compacted(view)
            size = await in_thread(lambda: self._budget.count(view))
        self._check_cap(size)
        self._report_truncation(view)
        return view, self._budget.prompt(view), size

    def shrink(self, size: int) -> None:
        """Lower the budget, after the model refused a prompt that was counted as `size` tokens."""
        self._budget, self._may_extend = replace(self._budget, tokens=size * 2 // 3), False

    def _with_new_messages(self, view: PromptView) -> PromptView:
        run = self._run
        return with_new_messages(view, run.messages, self._budget, self._truncator, run.start)

    async def _with_notes(self, view: PromptView) -> PromptView:
        budget, documents = self._budget, self._request.documents
        text = await in_thread(lambda: attachments.whole(budget, documents)) if documents else ""
        view = replace(view, partial=view.partial or text is None)
        self._notes.append(text or "")
        view = self._insert(view, [note for note in self._notes if not _is_current(note, view)])
        passages = await in_thread(lambda: self._recall.for_request(view)) if view.partial else []
        if text is None:
            matched = bool(passages) and passages[0].score >= LIKELY
            text = await attachments.abridged(
                budget, documents, self._summariser, self._run, matched
            )
            self._notes.append(text)
            view = self._insert(view, [text])
        return await in_thread(lambda: self._with_passages(view, passages)) if passages else view

    def _grown(self, view: PromptView) -> tuple[PromptView, int]:
        """Append new messages and tools. What is there stays, so the KV cache stays valid."""
        view = self._with_new_messages(view)
        shown = self._budget.prompt(view).all_tools
        names = [tool.name for tool in view.coming] + ([RECALL.name] if view.partial else [])
        view = replace(view, coming=())
        if unseen := self._toolset.unseen(names, shown):
            *earlier, last = view.entries
            if any(entry.position is not None for entry in earlier):
                told = {tool.instructions for tool in shown}
                unseen = [
                    replace(t, instructions="") if t.instructions in told else t for t in unseen
                ]
                last = last.offering([*getattr(last.shown, "tools", ()), *unseen])
                view = replace(view, entries=(*earlier, last))
            else:
                view = replace(view, tools=(*view.tools, *unseen))
        return view, self._budget.count(view)

    async def _extend_for_a_long_request(self, view: PromptView) -> None:
        """A request that passes the budget by itself extends it, for this run."""
        budget = self._budget
        needed = await in_thread(lambda: self._request_tokens(self._tools))
        if any(self._notes) or view.entries[-1].position != self._run.start:
            needed += budget.share(SHARES.reserve)
        if needed > budget.tokens and self._may_extend:
            said = f"The request needs {needed:,} tokens, past the budget of {budget.tokens:,}."
            self._run.notify(f"{said} {budget.wait_for(needed)}")
            tokens = min(needed + budget.tokens // 2, max_prompt_tokens(budget.model))
            self._budget, self._may_extend = replace(budget, tokens=tokens), False

    async def _compacted(self, view: PromptView) -> PromptView:
        view = self._insert(view, self._notes)  # Earlier copies of them may be about to go.
        most = min(self._budget.share(SHARES.summary), _MAX_SUMMARY_TOKENS)
        compaction = await in_thread(lambda: self._compaction(view))
        cut = await in_thread(lambda: compaction.cut(most))
        summary = await self._summary(view, cut, most) if cut else view.summary
        recap = summary.entry() if cut or not view.recap else view.recap
        compact = await in_thread(lambda: self._recalled_again(compaction.apply(cut, recap)))
        return replace(compact, summary=summary)

    def _compaction(self, view: PromptView) -> Compaction:
        names = [tool.name for tool in self._tools]
        tools = self._definitions([*names, RECALL.name])
        if self._request_tokens(tools) > self._budget.share(1 - SHARES.reserve):
            tools = self._definitions(names)
        return Compaction(
            view, self._run.start, tools, self._definitions, self._truncator, self._budget
        )

    async def _summary(self, view: PromptView, cut: int, most: int) -> Summary:
        self._run.notify(f"Summarising {cut} earlier messages.")
        old = replace(view, entries=view.entries[:cut])
        text = await self._summariser.of_conversation(self._budget, old, most) or view.summary.text
        if cut == len(view.entries):
            text = _last_calls(view.entries[-2:]) + text
        later = (entry.position for entry in view.entries[cut:] if entry.position is not None)
        return Summary(text, next(later, view.taken), self._run.start)

    def _recalled_again(self, view: PromptView) -> PromptView:
        """Search again after a compaction, which may have removed what the request needs."""
        if view.entries[-1].position != self._run.start:
            return view
        limit = self._budget.share(SHARES.after_recall)
        return self._with_passages(view, self._recall.for_request(view), limit)

    def _with_passages(
        self, view: PromptView, passages: list[Passage], limit: int | None = None
    ) -> PromptView:
        """Add as many of `passages` as fit their share, and `limit` tokens in all."""
        attached = any(map(self._recall.is_attached, passages))
        room = self._budget.count(view)
        room += self._budget.share(SHARES.file_passages if attached else SHARES.passages)
        room = min(room, limit or room)

        def with_first(count: int) -> PromptView:
            return self._insert(view, [self._recall.note(passages[:count])], lasting=False)

        counts = range(1, len(passages) + 1)
        return with_first(
            bisect_left(counts, True, key=lambda n: self._budget.count(with_first(n)) > room)
        )

    def _insert(
        self, view: PromptView, texts: Sequence[str], *, lasting: bool = True
    ) -> PromptView:
        """Put notes before the request, unless they are there already."""
        entries, (start, index) = view.entries, view.locate(self._run.start)
        there = {e.whole.text for e in entries[start:index] if isinstance(e.whole, UserMessage)}
        notes = [PromptEntry.note(t, lasting=lasting) for t in texts if t and t not in there]
        return replace(view, entries=(*entries[:index], *notes, *entries[index:]))

    def _definitions(self, names: Sequence[str]) -> list[ToolDefinition]:
        return list(filter(None, map(self._toolset.definition, dict.fromkeys(names))))

    def _request_tokens(self, tools: Sequence[ToolDefinition]) -> int:
        request = PromptEntry(self._request, self._request).readable(self._budget.model.takes)
        return self._budget.count(PromptView((request,), tuple(tools)))

    def _check_cap(self, size: int) -> None:
        if size > (cap := max_prompt_tokens(self._budget.model)):
            raise ContextOverflow(
                f"The request needs a prompt of {size:,} tokens, and this model takes at most "
                f"{cap:,}. Give long texts as attachments, or use a model with a longer context."
            )

    def _report_truncation(self, view: PromptView) -> None:
        """Tell the caller, once, which of the latest results the model sees only in part."""
        messages = self._run.messages
        latest = (n for n in range(len(messages))[:-3:-1] if n > self._run.start)
        position = next((n for n in latest if isinstance(messages[n], ToolResultsMessage)), None)
        if position is None or position == self._reported:
            return
        results, self._reported = messages[position], position
        assert isinstance(results, ToolResultsMessage)
        shown = next((e.shown for e in view.entries[-2:] if e.position == position), None)
        seen = shown.calls if isinstance(shown, ToolResultsMessage) else ()
        takes_images = "image" in self._budget.model.takes
        cut = [c.name for c in results.calls if c not in seen and (takes_images or not c.images)]
        if cut:
            self._run.notify(
                f"The model sees only part of the result of {', '.join(dict.fromkeys(cut))}, "
                "which is too long for the prompt. The conversation keeps all of it."
            )


def _last_calls(entries: Sequence[PromptEntry]) -> str:
    """Stands for a last step that does not fit the prompt, so the model does not repeat it."""
    results = (e.whole for e in entries if isinstance(e.whole, ToolResultsMessage))
    calls = [call for message in results for call in message.calls]
    names = ", ".join(dict.fromkeys(call.name for call in calls))[:80]
    return f"You have just made {len(calls)} call(s) of {names}.\n" if calls else ""


def _is_current(note: str, view: PromptView) -> bool:
    """Whether `note` is among the latest notes on attachments, and so need not be added again."""
    lasting = [n for n, entry in enumerate(view.entries) if entry.lasting]
    latest = takewhile(lambda e: e.lasting, view.entries[lasting[-1] :: -1] if lasting else ())
    return any(isinstance(e.shown, UserMessage) and e.shown.text == note for e in latest)

"""Keeps a conversation's prompt inside its budget.

Counting may block, so it runs on threads. They only compute views, and never store one: a cancelled
run may leave a thread behind.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from agent_runtime._utils.portal import in_thread
from agent_runtime.context import overview, summary
from agent_runtime.context.budget import Frame
from agent_runtime.context.compaction import Compaction
from agent_runtime.context.history import LIKELY, Passage
from agent_runtime.context.intake import recap_of, taken_in
from agent_runtime.context.media import readable
from agent_runtime.context.recall import RECALL, Recall
from agent_runtime.context.truncation import Truncator
from agent_runtime.context.view import PromptEntry, PromptView, toolless
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.events import Notice
from agent_runtime.messages import Prompt, ToolDefinition, ToolResultsMessage, UserMessage
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.tools.toolset import RunToolset

_EVIDENCE_SHARE = 0.15
_PASSAGES_SHARE = 0.15
_FILE_PASSAGES_SHARE = 0.3
_SUMMARY_SHARE = 0.08


class PromptBuilder:
    """The prompts of one run. `remarks` are for the model to read before the request."""

    def __init__(
        self,
        conversation: Conversation,
        frame: Frame,
        offer: RunToolset,
        embedder: EmbedderSource,
        remarks: Sequence[str] = (),
    ) -> None:
        assert conversation.state.progress
        self._conversation, self._frame, self._offer = conversation, frame, offer
        self._position, self._request = conversation.state.progress.request, conversation.request
        self._notes = ["\n".join(remarks)]
        self._clipper = Truncator(self._request.text)
        self._recall = Recall(conversation, embedder, frame)
        if offer.has_tools or frame.model.profile.recall_alone:
            offer.lend(RECALL, self._recall.tool())
        self._begun = False
        self._bare = 0
        """The tokens of the instructions and the request."""

    def show(self, tools: Sequence[ToolDefinition]) -> None:
        """Offer more tools after the last message, which leaves the KV cache valid."""
        view = self._conversation.view
        self._conversation.view = replace(view, coming=(*view.coming, *tools))

    def squeeze(self, size: int) -> None:
        """The model refused a prompt that was counted as `size` tokens."""
        self._frame.budget, self._frame.extended = size * 2 // 3, True

    async def fit(self) -> tuple[Prompt, int]:
        """The next prompt, and its tokens."""
        if not self._begun:
            await self._begin()
        view, size = await in_thread(self._grown)
        self._conversation.view = view
        if size > self._frame.budget:
            wanted = await self._make_room(view)
            if size > self._frame.budget:
                self._conversation.view = view = await self._compacted(view, wanted)
                size = await in_thread(lambda: self._frame.count(view))
            self._frame.check_cap(size)
        return self._frame.prompt(view), size

    async def _begin(self) -> None:
        conversation, frame = self._conversation, self._frame
        self._bare = await in_thread(lambda: self._alone(()))
        frame.check_cap(self._bare)
        tools = await self._offer.for_request(self._request.text)
        noted = conversation.view.taken > self._position
        view = await in_thread(lambda: taken_in(conversation, frame, self._clipper))
        shown = frame.prompt(view).all_tools
        if not conversation.view.entries or any(self._offer.listing(t.name) != t for t in shown):
            # The prompt must not show a tool that has changed, or that this run may not call.
            view = replace(view, tools=tuple(tools), entries=toolless(view.entries))
        view = replace(view, coming=(*view.coming, *tools))
        conversation.view = view if noted else await self._noted(view)
        self._begun = True

    async def _noted(self, view: PromptView) -> PromptView:
        """With the notes that go before the request."""
        frame, documents = self._frame, self._request.documents
        text = await in_thread(lambda: overview.whole(frame, documents)) if documents else ""
        view = replace(view, partial=view.partial or text is None)
        self._notes.append(text or "")
        view = self._insert(view, [note for note in self._notes if not _is_current(note, view)])
        passages = await in_thread(lambda: self._recall.for_request(view)) if view.partial else []
        if text is None:
            matched = bool(passages) and passages[0].score >= LIKELY
            self._notes.append(await overview.abridged(frame, documents, matched=matched))
            view = self._insert(view, self._notes[-1:])
        return await in_thread(lambda: self._with(view, passages)) if passages else view

    def _grown(self) -> tuple[PromptView, int]:
        view = taken_in(self._conversation, self._frame, self._clipper)
        shown = self._frame.prompt(view).all_tools
        names = dict.fromkeys([*(tool.name for tool in view.coming), *[RECALL.name] * view.partial])
        view, wanted = replace(view, coming=()), filter(None, map(self._offer.listing, names))
        if unseen := [tool for tool in wanted if tool not in shown]:
            *earlier, last = view.entries
            more = last.offering([*getattr(last.shown, "tools", ()), *unseen])
            if any(entry.position is not None for entry in earlier):
                view = replace(view, entries=(*earlier, more))
            else:
                view = replace(view, tools=(*view.tools, *unseen))
        return view, self._frame.count(view)

    async def _make_room(self, view: PromptView) -> list[ToolDefinition]:
        """The request's tools, cut down to fit beside it. Failing that, the budget is extended."""
        frame = self._frame
        self._offer.limit(frame.share(1 - _EVIDENCE_SHARE) - self._bare)
        wanted: list[ToolDefinition] = [*await self._offer.for_request(self._request.text)]
        has_evidence = any(self._notes) or view.entries[-1].position != self._position
        alone = await in_thread(lambda: self._alone(wanted))
        frame.make_room(alone + frame.share(_EVIDENCE_SHARE) * has_evidence)
        return wanted

    async def _compacted(self, view: PromptView, wanted: list[ToolDefinition]) -> PromptView:
        view = self._insert(view, self._notes)  # Earlier copies of them may be about to go.
        state, most = self._conversation.state, min(self._frame.share(_SUMMARY_SHARE), 1024)
        plan, cut = await in_thread(lambda: self._planned(view, wanted, most))
        text = await self._summary(view, cut, most) if cut else state.summary
        recap = recap_of(text) if cut or not view.recap else view.recap
        compact = await in_thread(lambda: self._recalled_again(plan.apply(cut, recap)))
        if cut:
            later = (entry.position for entry in view.entries[cut:] if entry.position is not None)
            state.summary, state.folded, state.kept = text, next(later, view.taken), self._position
        return compact

    def _planned(
        self, view: PromptView, wanted: list[ToolDefinition], most: int
    ) -> tuple[Compaction, int]:
        frame = self._frame
        tools = [*wanted, *filter(None, [self._offer.listing(RECALL.name)])]
        tools = tools if self._alone(tools) <= frame.share(1 - _EVIDENCE_SHARE) else wanted
        plan = Compaction(
            view, self._position, self._offer, tools, self._clipper, frame.count, frame.budget
        )
        return plan, plan.cut(most)

    async def _summary(self, view: PromptView, cut: int, most: int) -> str:
        self._frame.emit(Notice(f"Summarising {cut} earlier messages."))
        old = replace(view, entries=view.entries[:cut])
        text = await summary.of_conversation(self._frame, old, most) or self._conversation.summary
        return _calls_of(view.entries[-2:]) * (cut == len(view.entries)) + text

    def _recalled_again(self, view: PromptView) -> PromptView:
        """What has just left the prompt may be what the request needs."""
        if view.entries[-1].position != self._position:
            return view
        return self._with(view, self._recall.for_request(view), self._frame.share(0.8))

    def _with(
        self, view: PromptView, passages: list[Passage], limit: int | None = None
    ) -> PromptView:
        """With a note of as many of `passages` as fit their share, and `limit` in all."""
        sources = self._conversation.memory.sources
        attached = any(sources[passage.source].attached for passage in passages)
        share = self._frame.share(_FILE_PASSAGES_SHARE if attached else _PASSAGES_SHARE)
        room = self._frame.count(view) + share
        room = min(room, limit or room)

        def noted(count: int) -> PromptView:
            return self._insert(view, [self._recall.note(passages[:count])], lasting=False)

        counts = range(1, len(passages) + 1)
        return noted(bisect_left(counts, True, key=lambda n: self._frame.count(noted(n)) > room))

    def _insert(
        self, view: PromptView, texts: Sequence[str], *, lasting: bool = True
    ) -> PromptView:
        """Put notes before the request, unless they stand there."""
        entries, (start, index) = view.entries, view.locate(self._position)
        there = {
            "",
            *(e.whole.text for e in entries[start:index] if isinstance(e.whole, UserMessage)),
        }
        notes = [PromptEntry.note(text, lasting=lasting) for text in texts if text not in there]
        return replace(view, entries=(*entries[:index], *notes, *entries[index:]))

    def _alone(self, tools: Sequence[ToolDefinition]) -> int:
        request = readable(PromptEntry(self._request, self._request), self._frame.model.takes)
        return self._frame.count(PromptView((request,), tuple(tools)))


def _calls_of(entries: Sequence[PromptEntry]) -> str:
    """For a last step that has no room in the prompt, lest the model make its calls again."""
    calls = [
        call for e in entries if isinstance(e.whole, ToolResultsMessage) for call in e.whole.calls
    ]
    names = ", ".join(dict.fromkeys(call.name for call in calls))[:80]
    return f"You have just made {len(calls)} call(s) of {names}.\n" * bool(calls)


def _is_current(note: str, view: PromptView) -> bool:
    """It is among the last notes on attachments, so it need not be read again."""
    lasting = [n for n, entry in enumerate(view.entries) if entry.lasting]
    last = takewhile(
        lambda entry: entry.lasting, view.entries[lasting[-1] :: -1] if lasting else ()
    )
    return any(isinstance(entry.shown, UserMessage) and entry.shown.text == note for entry in last)

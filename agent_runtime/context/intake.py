"""Takes a conversation's new messages into its view."""

from dataclasses import replace

from agent_runtime.context import overview
from agent_runtime.context.budget import PromptBudget
from agent_runtime.context.media import readable, with_only
from agent_runtime.context.truncation import MIN_CHARACTERS, Truncator
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.messages import AssistantMessage, ToolResultsMessage, UserMessage, media_of

_RESULTS_SHARE = 0.45
_WITH_IMAGES_SHARE = 0.7
_RECAP = "Summary of our conversation so far:\n"
_LEAD = (PromptEntry.note("."), PromptEntry(AssistantMessage("."), AssistantMessage(".")))


def recap_of(summary: str) -> PromptEntry | None:
    return PromptEntry.note(_RECAP + summary) if summary else None


def taken_in(conversation: Conversation, ruler: PromptBudget, clipper: Truncator) -> PromptView:
    view, state, messages = conversation.view, conversation.state, conversation.messages
    positions = list(range(max(view.taken, state.folded), len(messages)))
    if view.taken < state.folded:  # It has just been read from the store.
        positions[:0] = [state.kept] * (state.kept < state.folded)
        view = replace(view, recap=recap_of(state.summary), partial=True)
    fresh = [
        readable(PromptEntry(messages[n], messages[n], n), ruler.model.takes) for n in positions
    ]
    fitted = [
        _fitted(e, ruler, clipper) if isinstance(e.shown, ToolResultsMessage) else e for e in fresh
    ]
    partial, entries = view.partial or fitted != fresh, list(view.entries)
    current = state.progress and state.progress.request
    for entry in fitted:  # An earlier request's note was lost with the process that made it.
        if (
            isinstance(entry.shown, UserMessage)
            and entry.shown.documents
            and entry.position != current
        ):
            text = overview.whole(ruler, entry.shown.documents)
            names = ", ".join(document.name for document in entry.shown.documents)[:200]
            entries.append(
                PromptEntry.note(text or f"Attached, too long to show: {names}", lasting=True)
            )
            partial |= text is None
        entries.append(entry)
    return replace(view, entries=tuple(entries), taken=len(messages), partial=partial)


def _fitted(entry: PromptEntry, ruler: PromptBudget, clipper: Truncator) -> PromptEntry:
    """One step's results share a part of the budget."""

    def count(entries: tuple[PromptEntry, ...]) -> int:
        return ruler.count(PromptView((*_LEAD, *entries)))

    assert isinstance(entry.whole, ToolResultsMessage)
    images = media_of(entry.whole)
    room = ruler.share(_WITH_IMAGES_SHARE if images else _RESULTS_SHARE)
    plain = sum(len(call.report.encode(errors="replace")) + 100 for call in entry.whole.calls)
    if not images and plain <= room:  # A token is at least a byte, so there is no need to count.
        return entry
    room += count(())
    shown = entry
    while images and count((clipper.under(shown, MIN_CHARACTERS),)) > room:
        images = images[: len(images) * 2 // 3]
        shown = with_only(entry, images)
    return clipper.to_fit([shown], room, count)[0]

"""Takes a conversation's new messages into its view."""

from collections.abc import Sequence
from dataclasses import replace

from agent_runtime.context import attachments
from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.truncation import MIN_CHARACTERS, Truncator
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.messages import (
    AssistantMessage,
    Message,
    ToolResultsMessage,
    UserMessage,
    media_of,
)

# Chat templates need a request and a reply before any results.
_LEAD = (PromptEntry.note("."), PromptEntry(AssistantMessage("."), AssistantMessage(".")))


def with_new_messages(
    view: PromptView,
    messages: Sequence[Message],
    budget: PromptBudget,
    truncator: Truncator,
    request: int | None = None,
) -> PromptView:
    """Append the messages that `view` lacks. `request` is the position of the current one."""
    summary = view.summary
    positions = list(range(max(view.taken, summary.folded), len(messages)))
    if view.taken < summary.folded:  # A new view of a conversation that was compacted before.
        if summary.kept < summary.folded:
            positions.insert(0, summary.kept)
        view = replace(view, recap=summary.entry(), partial=True)
    partial, entries = view.partial, list(view.entries)
    for position in positions:
        message = messages[position]
        entry = PromptEntry(message, message, position).readable(budget.model.takes)
        if isinstance(message, ToolResultsMessage):
            whole, entry = entry, _fitted(entry, budget, truncator)
            partial |= entry is not whole
        elif isinstance(message, UserMessage) and message.documents and position != request:
            # Notes are not stored, so an earlier request's attachments are written out again.
            text = attachments.whole(budget, message.documents)
            names = ", ".join(document.name for document in message.documents)[:200]
            entries.append(
                PromptEntry.note(text or f"Attached, too long to show: {names}", lasting=True)
            )
            partial |= text is None
        entries.append(entry)
    return replace(view, entries=tuple(entries), taken=len(messages), partial=partial)


def _fitted(entry: PromptEntry, budget: PromptBudget, truncator: Truncator) -> PromptEntry:
    """Shorten one step's results to their share of the budget."""

    def count(entries: tuple[PromptEntry, ...]) -> int:
        return budget.count(PromptView((*_LEAD, *entries)))

    assert isinstance(entry.whole, ToolResultsMessage)
    images = media_of(entry.whole)
    room = budget.share(SHARES.results_with_images if images else SHARES.results)
    plain = sum(len(call.report.encode(errors="replace")) + 100 for call in entry.whole.calls)
    if not images and plain <= room:  # A token is at least a byte, so there is no need to count.
        return entry
    room += count(())
    shown = entry
    while images and count((truncator.under(shown, MIN_CHARACTERS),)) > room:
        images = images[: len(images) * 2 // 3]
        shown = entry.with_media(images)
    return truncator.to_fit([shown], room, count)[0]

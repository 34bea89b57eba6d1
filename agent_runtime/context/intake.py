"""Takes a conversation's new messages into its view."""

from dataclasses import replace

from agent_runtime.context import overview
from agent_runtime.context.clipping import MIN_CHARACTERS, Clipper
from agent_runtime.context.conversation import Conversation
from agent_runtime.context.frame import Ruler
from agent_runtime.context.media import readable, with_only
from agent_runtime.context.view import Entry, View
from agent_runtime.messages import Reply, Results, User, media_of

_RESULTS_SHARE = 0.45
_WITH_IMAGES_SHARE = 0.7
_RECAP = "Summary of our conversation so far:\n"
_LEAD = (Entry.note("."), Entry(Reply("."), Reply(".")))


def recap_of(summary: str) -> Entry | None:
    return Entry.note(_RECAP + summary) if summary else None


def taken_in(conversation: Conversation, ruler: Ruler, clipper: Clipper) -> View:
    view, state, messages = conversation.view, conversation.state, conversation.messages
    positions = list(range(max(view.taken, state.folded), len(messages)))
    if view.taken < state.folded:  # It has just been read from the store.
        positions[:0] = [state.kept] * (state.kept < state.folded)
        view = replace(view, recap=recap_of(state.summary), partial=True)
    fresh = [readable(Entry(messages[n], messages[n], n), ruler.model.takes) for n in positions]
    fitted = [_fitted(e, ruler, clipper) if isinstance(e.shown, Results) else e for e in fresh]
    partial, entries = view.partial or fitted != fresh, list(view.entries)
    current = state.progress and state.progress.request
    for entry in fitted:  # An earlier request's note was lost with the process that made it.
        if isinstance(entry.shown, User) and entry.shown.documents and entry.position != current:
            text = overview.whole(ruler, entry.shown.documents)
            names = ", ".join(document.name for document in entry.shown.documents)[:200]
            entries.append(Entry.note(text or f"Attached, too long to show: {names}", lasting=True))
            partial |= text is None
        entries.append(entry)
    return replace(view, entries=tuple(entries), taken=len(messages), partial=partial)


def _fitted(entry: Entry, ruler: Ruler, clipper: Clipper) -> Entry:
    """One step's results share a part of the budget."""

    def count(entries: tuple[Entry, ...]) -> int:
        return ruler.count(View((*_LEAD, *entries)))

    assert isinstance(entry.whole, Results)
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

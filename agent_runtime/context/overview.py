"""What the prompt shows of a request's attachments, besides the passages that match it."""

import math
from collections.abc import Sequence

from agent_runtime._utils.portal import in_thread
from agent_runtime.attachments import outline
from agent_runtime.context import summary
from agent_runtime.context.budget import Frame, PromptBudget
from agent_runtime.context.history import disarmed, headed
from agent_runtime.events import Notice
from agent_runtime.messages import Document

_WHOLE_SHARE = 0.5
_PART_SHARE = 0.75
_SUMMARIES_SHARE = 0.2
_MAX_SUMMARIES = 4
_OUTLINE_SHARE = {True: 0.04, False: 0.25}
"""By whether passages match the request."""


def whole(ruler: PromptBudget, documents: Sequence[Document]) -> str | None:
    """None if they are too long."""
    room = ruler.share(_WHOLE_SHARE)
    if sum(len(document.text) for document in documents) > 10 * room:
        return None
    text = _joined(documents)
    return text if ruler.tokens_of(text) <= room else None


async def abridged(frame: Frame, documents: Sequence[Document], *, matched: bool) -> str:
    """Summaries cost a reading of it all, so they are for requests that no passage answers."""
    parts = [] if matched else await in_thread(lambda: _parts(frame, documents))
    if parts:
        wait = frame.wait(len(parts) * frame.share(_PART_SHARE))
        frame.emit(Notice(f"Summarising the attachments in {len(parts)} part(s). {wait}"))
        most = frame.share(_SUMMARIES_SHARE) // max(2, len(parts))
        summaries = [await summary.of_text(frame, part, most) for part in parts]
        if all(summaries):
            names = ", ".join(document.name for document in documents)[:200]
            return "\n\n".join([f"A summary of the attached {names}:", *summaries])
    characters = max(200, 3 * frame.share(_OUTLINE_SHARE[matched]))
    text = await in_thread(lambda: outline(documents, characters))
    return f"An outline of the attachments, which are too long to show:\n{disarmed(text)}"


def _parts(frame: Frame, documents: Sequence[Document]) -> list[str]:
    """Empty if there would be too many."""
    room = frame.share(_PART_SHARE)
    if sum(len(document.text) for document in documents) > 10 * room * _MAX_SUMMARIES:
        return []
    text = _joined(documents)
    for count in range(math.ceil(frame.tokens_of(text) / room), _MAX_SUMMARIES + 1):
        size = math.ceil(len(text) / count)
        parts = [text[start : start + size] for start in range(0, len(text), size)]
        if all(frame.tokens_of(part) <= room for part in parts):
            return parts
    return []


def _joined(documents: Sequence[Document]) -> str:
    return "\n\n".join(headed(d.name, "attached", d.text) for d in documents)

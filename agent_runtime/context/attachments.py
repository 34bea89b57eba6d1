"""What the prompt shows of a request's attachments, besides the passages that match it."""

import math
from collections.abc import Sequence

from agent_runtime._utils.portal import in_thread
from agent_runtime.attachments import outline
from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.history import escape_headings, with_heading
from agent_runtime.context.summary import Summariser
from agent_runtime.messages import Document
from agent_runtime.run_context import RunContext

_MAX_SUMMARIES = 4
_TABLES = (".csv", ".tsv", ".xlsx")


def whole(budget: PromptBudget, documents: Sequence[Document]) -> str | None:
    """The documents in full, or None if they are too long."""
    room = budget.share(SHARES.whole_attachments)
    if sum(len(document.text) for document in documents) > 10 * room:
        return None
    text = _joined(documents)
    return text if budget.tokens_of(text) <= room else None


async def abridged(
    budget: PromptBudget,
    documents: Sequence[Document],
    summariser: Summariser,
    run: RunContext,
    matched: bool,
) -> str:
    """An outline, or a summary if no passage `matched` the request, since that reads them whole."""
    names = ", ".join(document.name for document in documents)[:200]
    # An outline tells more of a table than a summary does.
    tables = all(document.name.lower().endswith(_TABLES) for document in documents)
    parts = [] if matched or tables else await in_thread(lambda: _parts(budget, documents))
    if parts:
        wait = budget.wait_for(len(parts) * budget.share(SHARES.attachment_part))
        run.notify(f"The model sees a summary of {names}, written in {len(parts)} part(s). {wait}")
        most = budget.share(SHARES.attachment_summaries) // max(2, len(parts))
        summaries = [await summariser.of_text(budget, part, most) for part in parts]
        if all(summaries):
            return "\n\n".join([f"A summary of the attached {names}:", *summaries])
    run.notify(f"The model sees an outline and passages of {names}, as the whole is too long.")
    characters = max(
        200, 3 * budget.share(SHARES.outline_with_passages if matched else SHARES.outline)
    )
    text = await in_thread(lambda: outline(documents, characters))
    return f"An outline of the attachments, which are too long to show:\n{escape_headings(text)}"


def _parts(budget: PromptBudget, documents: Sequence[Document]) -> list[str]:
    """The text in pieces that each fit a prompt. Empty if there would be too many."""
    room = budget.share(SHARES.attachment_part)
    if sum(len(document.text) for document in documents) > 10 * room * _MAX_SUMMARIES:
        return []
    text = _joined(documents)
    for count in range(math.ceil(budget.tokens_of(text) / room), _MAX_SUMMARIES + 1):
        size = math.ceil(len(text) / count)
        parts = [text[start : start + size] for start in range(0, len(text), size)]
        if all(budget.tokens_of(part) <= room for part in parts):
            return parts
    return []


def _joined(documents: Sequence[Document]) -> str:
    return "\n\n".join(with_heading(d.name, "attached", d.text) for d in documents)

"""Has the model write summaries: of the start of a prompt, and of attachments."""

from dataclasses import replace

from agent_runtime.context.clipping import Clipper
from agent_runtime.context.frame import Frame
from agent_runtime.context.view import Entry, View
from agent_runtime.errors import ModelError
from agent_runtime.events import Notice
from agent_runtime.messages import Prompt, User
from agent_runtime.models.model import AnswerFormat, Rules
from agent_runtime.portal import in_thread

_ASK = (
    "Write down everything that I have told you and every result, from the very beginning, with "
    "all that an earlier summary says. Keep names and numbers exact, and be brief."
)
# Left to itself, a small model describes the request for a summary, or starts from the end.
_OPENING = AnswerFormat("regex", "The user first said(?s:.+)")
_ASK_OF_TEXT = "Summarise the text above in a few sentences. Keep names and numbers exact."


async def of_conversation(frame: Frame, old: View, most: int) -> str:
    """The request follows the prompt as it was, so the model reads only the request anew."""
    ask = Entry.note(_ASK)

    def fitted() -> Prompt:
        def count(entries: tuple[Entry, ...]) -> int:
            return frame.count(replace(old, entries=entries))

        entries = Clipper("").to_fit([*old.entries, ask], frame.budget, count, [ask])
        while len(entries) > 2 and count(entries) > frame.budget:
            later = (n for n, e in enumerate(entries) if n and isinstance(e.shown, User))
            entries = entries[next(later) :]
        return frame.prompt(replace(old, entries=entries))

    prompt = await in_thread(fitted)
    if len(prompt.messages) - bool(old.recap) < 2:  # The model would have to invent it.
        return ""
    return await _write(frame, prompt, Rules(max_tokens=most, answer=_OPENING))


async def of_text(frame: Frame, text: str, most: int) -> str:
    prompt = Prompt("", (), (User(text), User(_ASK_OF_TEXT)))
    return await _write(frame, prompt, Rules(max_tokens=most))


async def _write(frame: Frame, prompt: Prompt, rules: Rules) -> str:
    """Empty if it fails, since all that it stands for can still be recalled."""
    rules = replace(rules, priority=frame.priority, summarising=True)
    try:
        size = await in_thread(lambda: frame.model.count(prompt))
        turn = await frame.meter.generate(prompt, size, rules, lambda _: None)
    except ModelError as error:
        frame.emit(Notice(f"The summary failed, so the run goes on without it: {error}"))
        return ""
    return turn.reply.text.strip()

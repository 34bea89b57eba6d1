"""Has the model write summaries: of the start of a prompt, and of attachments."""

from dataclasses import replace

from agent_runtime._utils.portal import in_thread
from agent_runtime.context.budget import Frame
from agent_runtime.context.truncation import Truncator
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.errors import ModelError
from agent_runtime.events import Notice
from agent_runtime.messages import Prompt, UserMessage
from agent_runtime.models.model import AnswerFormat, GenerationParams

_ASK = (
    "Write down everything that I have told you and every result, from the very beginning, with "
    "all that an earlier summary says. Keep names and numbers exact, and be brief."
)
# Left to itself, a small model describes the request for a summary, or starts from the end.
_OPENING = AnswerFormat("regex", "The user first said(?s:.+)")
_ASK_OF_TEXT = "Summarise the text above in a few sentences. Keep names and numbers exact."


async def of_conversation(frame: Frame, old: PromptView, most: int) -> str:
    """The request follows the prompt as it was, so the model reads only the request anew."""
    ask = PromptEntry.note(_ASK)

    def fitted() -> Prompt:
        def count(entries: tuple[PromptEntry, ...]) -> int:
            return frame.count(replace(old, entries=entries))

        entries = Truncator("").to_fit([*old.entries, ask], frame.budget, count, [ask])
        while len(entries) > 2 and count(entries) > frame.budget:
            later = (n for n, e in enumerate(entries) if n and isinstance(e.shown, UserMessage))
            entries = entries[next(later) :]
        return frame.prompt(replace(old, entries=entries))

    prompt = await in_thread(fitted)
    if len(prompt.messages) - bool(old.recap) < 2:  # The model would have to invent it.
        return ""
    return await _write(frame, prompt, GenerationParams(max_tokens=most, answer=_OPENING))


async def of_text(frame: Frame, text: str, most: int) -> str:
    prompt = Prompt("", (), (UserMessage(text), UserMessage(_ASK_OF_TEXT)))
    return await _write(frame, prompt, GenerationParams(max_tokens=most))


async def _write(frame: Frame, prompt: Prompt, params: GenerationParams) -> str:
    """Empty if it fails, since all that it stands for can still be recalled."""
    params = replace(params, summarising=True)
    try:
        size = await in_thread(lambda: frame.model.count(prompt))
        turn = await frame.meter.generate(prompt, size, params, lambda _: None)
    except ModelError as error:
        frame.emit(Notice(f"The summary failed, so the run goes on without it: {error}"))
        return ""
    return turn.reply.text.strip()

"""Has the model fold the start of a prompt into a summary."""

from dataclasses import replace

from agent_runtime.context.clipping import clip_to_fit
from agent_runtime.messages import Message, Prompt, Usage, User
from agent_runtime.models.model import AnswerFormat, Model, Priority, Rules

_ASK = (
    "Write down everything that I have told you and every result, from the very beginning, with "
    "all that an earlier summary says. Keep names and numbers exact, and be brief."
)
# Left to itself, a small model describes the request for a summary, or starts from the end.
_OPENING = AnswerFormat("regex", "The user first said(?s:.+)")


async def summarise(
    model: Model, prompt: Prompt, budget: int, most: int, priority: Priority
) -> tuple[str, Usage]:
    """The request follows the prompt as it was, so the model reads only the request anew."""
    ask = User(_ASK)

    def count(messages: list[Message]) -> int:
        return model.count(replace(prompt, messages=tuple(messages)))

    messages = clip_to_fit([*prompt.messages, ask], budget, count, keep=ask)
    rules = Rules(max_tokens=most, answer=_OPENING, priority=priority, summarising=True)
    turn = await model.generate(replace(prompt, messages=tuple(messages)), rules, lambda _: None)
    return turn.reply.text.strip(), turn.usage

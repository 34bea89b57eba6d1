"""What fills a prompt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agent_runtime.context.budget import PromptBudget
from agent_runtime.context.intake import with_new_messages
from agent_runtime.context.truncation import Truncator
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.messages import (
    AssistantMessage,
    Message,
    Prompt,
    ToolResultsMessage,
    UserMessage,
)


def breakdown(
    view: PromptView, messages: Sequence[Message], budget: PromptBudget
) -> dict[str, int]:
    """Tokens by kind. Each message counts for what it adds to those before it."""
    view = with_new_messages(view, messages, budget, Truncator(""))
    model, instructions = budget.model, budget.prompt(view).instructions
    blank = (UserMessage("."),)
    size = model.count(Prompt(instructions, (), blank))
    parts = Counter({"instructions": size})
    with_tools = model.count(Prompt(instructions, view.tools, blank))
    parts["tools"], size = with_tools - size, with_tools
    for number, entry in enumerate(filter(None, (view.recap, *view.entries)), 1):
        prompt = Prompt(instructions, view.tools, view.messages[:number])
        if not isinstance(entry.shown, AssistantMessage) and entry.shown.tools:
            bare = (*prompt.messages[:-1], entry.offering(()).shown)
            added = model.count(prompt) - model.count(replace(prompt, messages=bare))
            parts["tools"] += added
            size += added
        grown = model.count(prompt)
        parts["summary" if entry is view.recap else _kind(entry)] += grown - size
        size = grown
    return {**parts, "free": max(0, budget.tokens - size)}


def _kind(entry: PromptEntry) -> str:
    if entry.position is None:
        return "passages and attachments"
    if isinstance(entry.shown, ToolResultsMessage):
        return "results"
    return "replies" if isinstance(entry.shown, AssistantMessage) else "requests"

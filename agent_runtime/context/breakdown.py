"""What fills a prompt."""

from collections import Counter
from dataclasses import replace

from agent_runtime.context.clipping import Clipper
from agent_runtime.context.conversation import Conversation
from agent_runtime.context.frame import Ruler
from agent_runtime.context.intake import taken_in
from agent_runtime.context.view import Entry
from agent_runtime.messages import Prompt, Reply, Results, User


def breakdown(conversation: Conversation, ruler: Ruler) -> dict[str, int]:
    """Tokens by kind. Each message counts for what it adds to those before it."""
    view = taken_in(conversation, ruler, Clipper(""))
    model, instructions = ruler.model, ruler.instructions
    blank = (User("."),)
    size = model.count(Prompt(instructions, (), blank))
    parts = Counter({"instructions": size})
    with_tools = model.count(Prompt(instructions, view.tools, blank))
    parts["tools"], size = with_tools - size, with_tools
    for number, entry in enumerate(filter(None, (view.recap, *view.entries)), 1):
        prompt = Prompt(instructions, view.tools, view.messages[:number])
        if not isinstance(entry.shown, Reply) and entry.shown.tools:
            bare = (*prompt.messages[:-1], entry.offering(()).shown)
            added = model.count(prompt) - model.count(replace(prompt, messages=bare))
            parts["tools"] += added
            size += added
        grown = model.count(prompt)
        parts["summary" if entry is view.recap else _kind(entry)] += grown - size
        size = grown
    return {**parts, "free": max(0, ruler.budget - size)}


def _kind(entry: Entry) -> str:
    if entry.position is None:
        return "passages and attachments"
    if isinstance(entry.shown, Results):
        return "results"
    return "replies" if isinstance(entry.shown, Reply) else "requests"

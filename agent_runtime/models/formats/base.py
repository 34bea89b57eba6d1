"""What a dialect is."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_runtime.messages import Call, Calls, ToolDefinition, ToolResultsMessage
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.model import GenerationParams

Chat = list[dict[str, Any]]

_ANSWER_NEXT = "Now answer my question in plain words, using these results."
_CALL_NEXT = "Now make the call that my question needs, or say why it cannot be done."


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def name_at(text: str, at: int, names: Iterable[str], then: str) -> str | None:
    """The longest of `names` that stands at `at`, followed by `then`."""
    return max((n for n in names if text.startswith(n + then, at)), key=len, default=None)


@dataclass(frozen=True)
class ThoughtMarks:
    """What stands around a thought."""

    start: str
    end: str
    gap: str = ""


class CallFormat(ABC):
    """By default, the model's chat template writes the tools and the results."""

    name: str
    opener = "<tool_call>"
    """The text or token that starts a turn's calls."""
    after_text: str | None = ""
    """What parts a turn's text from its calls. None if a turn never has both."""
    thought = ThoughtMarks("<think>", "</think>", "\n\n")
    refusals: tuple[str, ...] = ()
    """The starts of stock replies that mean only that no tool fits."""
    suggestible = 0.0
    """The weight of `Rules.odds` on the logits, for a family that chooses tools badly."""

    def __init__(self, *, native: bool = True) -> None:
        self._native = native  # Otherwise the template knows another format, or none.

    @abstractmethod
    def recognises(self, template: str) -> bool: ...

    @abstractmethod
    def write_calls(self, calls: Calls) -> str: ...

    @abstractmethod
    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        """The grammar of all that follows the first opener."""

    @abstractmethod
    def read_call(self, text: str, tools: Mapping[str, ToolDefinition]) -> tuple[Call, int] | None:
        """The first whole call in `text`, which the grammar wrote, and where it ends."""

    def call_bias(self, tools: Sequence[ToolDefinition]) -> float:
        """Added to the logit of starting a turn with a call, for a family too keen or too shy."""
        return 0.0

    def openers(self, params: GenerationParams) -> list[str]:
        """The texts by which the reader knows that calls have begun."""
        return [self.opener]

    def opener_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        return lark.tag(self.opener)

    def write_reply(self, text: str, calls: Calls) -> str:
        if not calls:
            return text
        if self.after_text is None or not text.strip():
            return self.write_calls(calls)
        return text.removesuffix(self.after_text) + self.after_text + self.write_calls(calls)

    def after_calls(self, rendered: str) -> str:
        """The rendered `results`, less any calls that they had to repeat for the template."""
        return rendered

    def describe(self, tool: ToolDefinition) -> dict[str, Any]:
        spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": spec}

    def write_tool(self, tool: ToolDefinition) -> str:
        return dumps(self.describe(tool))

    def write_tools(self, tools: Sequence[ToolDefinition]) -> str:
        return "<tools>\n" + "\n".join(map(self.write_tool, tools)) + "\n</tools>"

    def preamble(
        self, instructions: str, tools: Sequence[ToolDefinition]
    ) -> tuple[str, Chat | None]:
        """The system message, and the tools to hand to the template."""
        if self._native or not tools:
            return instructions, [self.describe(tool) for tool in tools]
        example = self.write_calls([("tool_name", {"parameter": "value"})])
        guide = f"You can call these tools:\n{self.write_tools(tools)}\n\n"
        guide += f"To call, reply like this:\n{example}"
        return f"{instructions}\n\n{guide}".lstrip(), None

    def more_tools(self, tools: Sequence[ToolDefinition]) -> str:
        return f"You can now also call these tools:\n{self.write_tools(tools)}"

    def results(self, calls: Sequence[Call], notes: list[str], *, last: bool) -> Chat:
        """The messages that give results, then `notes`. A reply follows the `last` ones at once."""
        if self._native:
            results = [{"role": "tool", "name": c.name, "content": c.report} for c in calls]
            return results + [{"role": "user", "content": note} for note in notes]
        alone = len(calls) == 1
        lines = "\n".join(f"{c.name}({_arguments(c, alone)}): {c.report}" for c in calls)
        # Small models do what the last line says. Told that they may call again, they always do.
        unfinished = notes or ToolResultsMessage(tuple(calls)).invite_a_call
        ask = [_CALL_NEXT if unfinished else _ANSWER_NEXT] * last
        return [{"role": "user", "content": "\n\n".join([f"Tool results:\n{lines}", *notes, *ask])}]


def _arguments(call: Call, alone: bool) -> str:
    """Enough of a call's arguments to tell it from its siblings.

    Shown the start of its code again, a small model describes the code before it answers.
    """
    values = (dumps(value) for value in call.arguments.values())
    return ", ".join(v if len(v) <= 60 else f"{'' if alone else v[:60]}..." for v in values)

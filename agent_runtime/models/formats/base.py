"""The base class of the call formats."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from agent_runtime.messages import (
    Call,
    Calls,
    Prompt,
    ToolCall,
    ToolDefinition,
    ToolResultsMessage,
    shared_instructions,
)
from agent_runtime.models.formats.listing import compact, signature
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import as_dict
from agent_runtime.models.model import GenerationParams
from agent_runtime.models.profile import NEUTRAL, ModelProfile

Chat = list[dict[str, Any]]

_TOOLS_PROMPT = (
    "{instructions}You can call these tools:\n{tools}\n\nTo call, reply like this:\n{example}"
)


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def name_at(text: str, at: int, names: Iterable[str], then: str) -> str | None:
    """The longest of `names` that stands at `at`, followed by `then`."""
    return max((n for n in names if text.startswith(n + then, at)), key=len, default=None)


@dataclass(frozen=True)
class ThoughtMarks:
    """The text that opens a thought, closes it, and follows it."""

    start: str
    end: str
    gap: str = ""


class CallFormat(ABC):
    """Writes, constrains and parses one family's calls. Its wording comes from the profile."""

    name: str
    opener = "<tool_call>"
    """The text or token that starts a turn's calls."""
    after_text: str | None = ""
    """What parts a turn's text from its calls. None if a turn never has both."""
    default_thought = ThoughtMarks("<think>", "</think>", "\n\n")
    in_template = True
    """The family's chat template can write tools and results."""

    def __init__(self, profile: ModelProfile = NEUTRAL, *, native: bool = True) -> None:
        """`native` is false when the model's own template uses another format."""
        self.profile, self._native = profile, native and self.in_template
        gap = profile.thought_gap
        self.thought = (
            self.default_thought if gap is None else replace(self.default_thought, gap=gap)
        )

    def with_profile(self, profile: ModelProfile) -> Self:
        return type(self)(profile, native=self._native)

    @abstractmethod
    def recognises(self, template: str) -> bool: ...

    @abstractmethod
    def write_calls(self, calls: Calls) -> str: ...

    @abstractmethod
    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        """The grammar of all that follows the first opener."""

    @abstractmethod
    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        """The first whole call in `text`, which the grammar wrote, and where it ends."""

    def openers(self, params: GenerationParams) -> list[str]:
        """The texts by which the parser knows that calls have begun."""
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
        if self.profile.tool_style == "signature":
            return signature(tool)
        return dumps(compact(tool) if self.profile.tool_style == "compact" else self.describe(tool))

    def write_tools(self, tools: Sequence[ToolDefinition]) -> str:
        if self.profile.tool_style == "signature":
            return "\n".join(map(self.write_tool, tools))
        if self.profile.tool_style == "compact":
            return f"<tools>[{', '.join(map(self.write_tool, tools))}]</tools>"
        return "<tools>\n" + "\n".join(map(self.write_tool, tools)) + "\n</tools>"

    def preamble(
        self, instructions: str, tools: Sequence[ToolDefinition], quote: Callable[[str], str] = str
    ) -> tuple[str, Chat | None]:
        """The system message, and the tools to hand to the chat template.

        `quote` is applied to all of the message but the profile's own wording.
        """
        if not tools:
            return quote(instructions), None
        if self._native and not self.profile.tools_prompt:
            return quote(instructions), [self.describe(tool) for tool in tools]
        template = self.profile.tools_prompt or _TOOLS_PROMPT
        parts = {
            "instructions": f"{instructions}\n\n" if instructions else "",
            "tools": self.write_tools(tools),
            "example": self.write_calls([("tool_name", {"parameter": "value"})]),
        }
        for needed in ("tools", "instructions"):  # A profile cannot lose either by omission.
            if f"{{{needed}}}" not in template:
                template = f"{{{needed}}}{template}"
        return re.sub(
            r"\{(instructions|tools|example)}",
            lambda m: parts[m[1]] if m[1] == "example" else quote(parts[m[1]]),
            template,
        ), None

    def more_tools(self, tools: Sequence[ToolDefinition]) -> str:
        """Introduces tools that were found after the prompt began."""
        listed = f"You can now also call these tools:\n{self.write_tools(tools)}"
        return "\n\n".join([listed, *shared_instructions(tools)])

    def results(self, calls: Sequence[Call], notes: list[str], *, last: bool) -> Chat:
        """The messages that give results, then `notes`. `last` means that the model writes next."""
        unfinished = notes or ToolResultsMessage(tuple(calls)).invite_a_call
        closing = self.profile.after_errors if unfinished else self.profile.after_results
        notes = [*notes, closing] if last and closing else notes
        if self._native and not self.profile.label_results:
            results = [{"role": "tool", "name": c.name, "content": c.report} for c in calls]
            return results + [{"role": "user", "content": note} for note in notes]
        alone, named = len(calls) == 1, self.profile.label_results
        lines = "\n".join(f"{c.name}({_arguments(c, alone, named)}): {c.report}" for c in calls)
        return [{"role": "user", "content": "\n\n".join([f"Tool results:\n{lines}", *notes])}]

    def call_bias(self, prompt: Prompt, tools: Sequence[ToolDefinition]) -> float:
        """The profile's logit bias for starting this turn with a call."""
        last, profile = prompt.messages[-1], self.profile
        if isinstance(last, ToolResultsMessage) and last.invite_a_call:
            return 0.0
        schemas = [as_dict(s) for t in tools for s in t.parameters.get("properties", {}).values()]
        described = schemas and all("description" in schema for schema in schemas)
        if described and profile.described_call_bias is not None:
            return profile.described_call_bias
        return profile.call_bias


def _arguments(call: Call, alone: bool, named: bool) -> str:
    """Enough of a call's arguments to tell it from the other calls of its turn."""
    shown = []
    for name, value in call.arguments.items():
        if len(text := dumps(value)) > 60:
            text = "..." if alone else f"{text[:60]}..."
        shown.append(f"{name}={text}" if named else text)
    return ", ".join(shown)

"""Mistral: `[TOOL_CALLS]NAME[ARGS]{...}` for each call."""

from collections.abc import Mapping

from agent_runtime.messages import Calls, ToolCall, ToolDefinition
from agent_runtime.models.formats import json_calls
from agent_runtime.models.formats.base import CallFormat, ThoughtMarks, dumps, name_at
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters
from agent_runtime.models.grammar.scalars import literal
from agent_runtime.models.model import GenerationParams

_ARGS = "[ARGS]"


class Mistral(CallFormat):
    """Each call is a name and JSON arguments, after Mistral's control tokens."""

    name = "mistral"
    opener = "[TOOL_CALLS]"
    default_thought = ThoughtMarks("[THINK]", "[/THINK]")

    def recognises(self, template: str) -> bool:
        return self.opener in template and _ARGS in template and "[CALL_ID]" not in template

    def write_calls(self, calls: Calls) -> str:
        return "".join(f"{self.opener}{name}{_ARGS}{dumps(values)}" for name, values in calls)

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        options = " | ".join(
            f"{literal(t.name)} {lark.tag(_ARGS)} {lark.json_object(Parameters(t.parameters))}"
            for t in params.tools
        )
        return lark.repeat(lark.rule(options), lark.tag(self.opener), params.max_calls)

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        name = name_at(text, len(self.opener), tools, _ARGS + "{")
        if name and (found := json_calls.read_object(text, len(self.opener + name + _ARGS))):
            return ToolCall(name, found[0]), found[1]
        return None

"""For a chat template that knows nothing of tools: one JSON list of calls."""

from collections.abc import Mapping

from agent_runtime.messages import Calls, ToolCall, ToolDefinition
from agent_runtime.models.formats import json_calls
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.model import GenerationParams


class Generic(CallFormat):
    """Calls as one JSON list, which any chat model can be asked to write."""

    name = "generic"
    in_template = False

    def recognises(self, template: str) -> bool:
        return True

    def write_calls(self, calls: Calls) -> str:
        listed = ", ".join(json_calls.write_call(*call) for call in calls)
        return f"<tool_call>[{listed}]</tool_call>"

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        listed = lark.repeat(json_calls.call_rule(lark, params.tools), '", "', params.max_calls)
        # An empty list lets a model that has begun to call find that no tool fits.
        return f'"[" {listed}{"" if params.must_call else "?"} "]" {lark.tag("</tool_call>")}'

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        return json_calls.read_call(text)


class SmolLM2(Generic):
    """SmolLM2 was trained on the generic format, though its template ignores tools."""

    name = "smollm2"

    def recognises(self, template: str) -> bool:
        return "named SmolLM" in template and "tool" not in template

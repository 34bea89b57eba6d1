"""Qwen2.5, Qwen3 and SmolLM3: each call is JSON in a `<tool_call>` of its own."""

from collections.abc import Mapping

from agent_runtime.messages import Calls, ToolCall, ToolDefinition
from agent_runtime.models.formats import json_calls
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.model import GenerationParams


class Hermes(CallFormat):
    """Each call is JSON in a `<tool_call>` of its own."""

    name = "hermes"
    after_text = "\n"

    def recognises(self, template: str) -> bool:
        return "<tool_call>" in template and "<args-json-object>" in template

    def write_calls(self, calls: Calls) -> str:
        return "\n".join(f"<tool_call>\n{json_calls.write_call(*c)}\n</tool_call>" for c in calls)

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        call = json_calls.call_rule(lark, params.tools)
        body = lark.rule(f'"\\n" {call} "\\n" {lark.tag("</tool_call>")}')
        calls = lark.repeat(body, f'"\\n" {lark.tag(self.opener)}', params.max_calls)
        # A model that ends its turn with a line break must not be forced into another call.
        return f'{calls} "\\n"?'

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        return json_calls.read_call(text)

"""Llama 3.1 to 3.3: a turn is either text or bare JSON calls."""

import json
from collections.abc import Mapping

from agent_runtime.messages import Calls, ToolCall, ToolDefinition
from agent_runtime.models.formats import json_calls
from agent_runtime.models.formats.base import CallFormat, dumps
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters
from agent_runtime.models.grammar.scalars import literal
from agent_runtime.models.model import GenerationParams

_KEY = '"parameters": '


class Llama3(CallFormat):
    """Calls are bare JSON objects, joined by semicolons."""

    name = "llama3"
    opener = '{"name": '
    after_text = None

    def recognises(self, template: str) -> bool:
        return "<|start_header_id|>ipython" in template and _KEY in template

    def write_tool(self, tool: ToolDefinition) -> str:
        return json.dumps(self.describe(tool), ensure_ascii=False, indent=4)

    def write_calls(self, calls: Calls) -> str:
        return "; ".join(json_calls.write_call(*call, "parameters") for call in calls)

    # A JSON answer may also start with a "name" key, and the lexer cannot backtrack. With such an
    # answer, a call is split into the same lexemes as an object, and it is recognised only by a
    # tool's name followed by the "parameters" key.

    def openers(self, params: GenerationParams) -> list[str]:
        if not _answers_in_json(params):
            return super().openers(params)
        return [f"{self.opener}{dumps(tool.name)}, {_KEY}" for tool in params.tools]

    def opener_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        parts = ["{", self.opener[1:]] if _answers_in_json(params) else [self.opener]
        return " ".join(map(literal, parts))

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        options = " | ".join(
            f'{literal(dumps(tool.name))} ", " {literal(_KEY)} '
            + lark.json_object(Parameters(tool.parameters))
            for tool in params.tools
        )
        call = lark.rule(f'({options}) "}}"')
        return lark.repeat(call, literal(f"; {self.opener}"), params.max_calls)

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        return json_calls.read_call(text, "parameters")


def _answers_in_json(params: GenerationParams) -> bool:
    return params.answer is not None and params.answer.kind == "json"

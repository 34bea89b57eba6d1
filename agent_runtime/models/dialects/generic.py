"""For a chat template that knows nothing of tools: one JSON list of calls."""

from collections.abc import Mapping

from agent_runtime.messages import Call, Calls, ToolSpec
from agent_runtime.models.dialects import json_calls
from agent_runtime.models.dialects.dialect import Dialect
from agent_runtime.models.dialects.lark import Lark
from agent_runtime.models.model import Rules


class Generic(Dialect):
    name = "generic"

    def __init__(self, *, native: bool = False) -> None:
        super().__init__(native=False)

    def recognises(self, template: str) -> bool:
        return True

    def write_calls(self, calls: Calls) -> str:
        listed = ", ".join(json_calls.write_call(*call) for call in calls)
        return f"<tool_call>[{listed}]</tool_call>"

    def calls_rule(self, lark: Lark, rules: Rules) -> str:
        listed = lark.repeat(json_calls.call_rule(lark, rules.tools), '", "', rules.max_calls)
        # An empty list lets a model that has begun to call find that no tool fits.
        return f'"[" {listed}{"" if rules.must_call else "?"} "]" {lark.tag("</tool_call>")}'

    def read_call(self, text: str, tools: Mapping[str, ToolSpec]) -> tuple[Call, int] | None:
        return json_calls.read_call(text)

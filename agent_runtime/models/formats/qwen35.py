"""Qwen3.5: a tag for the function and one for each parameter. Strings are raw, the rest is JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agent_runtime.messages import Calls, Schema, ToolCall, ToolDefinition
from agent_runtime.models.formats.base import CallFormat, dumps
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters, branches, constants, kind
from agent_runtime.models.grammar.scalars import literal, raw_string
from agent_runtime.models.model import GenerationParams

_END = "\n</parameter>\n"
_FUNCTION = re.compile(r"<function=(.*)>\n")
_PARAMETER = re.compile(r"<parameter=((?s:.*?))>\n((?s:.*?))\n</parameter>\n")
_KEYWORDS = {"True": True, "true": True, "False": False, "false": False, "None": None, "null": None}
_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
_VALUES_OF_TYPE: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}


class Qwen35(CallFormat):
    """Each call is a function tag with a tag for each parameter."""

    name = "qwen3.5"
    after_text = "\n\n"

    def recognises(self, template: str) -> bool:
        return "<function=" in template and "<parameter=" in template

    def write_calls(self, calls: Calls) -> str:
        blocks = []
        for name, arguments in calls:
            body = "".join(f"<parameter={k}>\n{_write(v)}{_END}" for k, v in arguments.items())
            blocks.append(f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>")
        return "\n".join(blocks)

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        options = " | ".join(
            f"{literal(f'{t.name}>{chr(10)}')} {_arguments(lark, t)}" for t in params.tools
        )
        body = lark.rule(f'"\\n<function=" ({options}) "</function>\\n" {lark.tag("</tool_call>")}')
        return lark.repeat(body, f'"\\n" {lark.tag(self.opener)}', params.max_calls)

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        head = _FUNCTION.search(text) if "</function>" in text else None
        if head is None:
            return None
        parameters, arguments, position = Parameters(tools[head[1]].parameters), {}, head.end()
        while found := _PARAMETER.match(text, position):
            schema = parameters.properties.get(found[1], parameters.others)
            arguments[found[1]] = _read(found[2], branches(schema, parameters.root))
            position = found.end()
        if not text.startswith("</function>", position):
            return None
        return ToolCall(head[1], arguments), position + len("</function>")


def _write(value: Any) -> str:
    return dumps(value) if isinstance(value, dict | list) else str(value)


def _arguments(lark: LarkBuilder, tool: ToolDefinition) -> str:
    parameters = Parameters(tool.parameters)

    def member(key: str, schema: Any) -> str:
        options = (_value(lark, b, parameters.root) for b in branches(schema, parameters.root))
        return lark.rule(f"{key} ({' | '.join(dict.fromkeys(options))})")

    any_key = r"/<parameter=[^<>\n]{1,64}>\n/"
    return lark.arguments(parameters, member, lambda name: f"<parameter={name}>\n", any_key, "")


def _value(lark: LarkBuilder, branch: Schema, root: Schema) -> str:
    """The rule for a value and its closing tag."""
    if values := constants(branch) or _VALUES_OF_TYPE.get(str(kind(branch))):
        texts = [_write(value) for value in values]
        texts += [word for word, meant in _KEYWORDS.items() if any(meant is v for v in values)]
        # A value that spells the closing tag could not be parsed.
        if texts := [text for text in dict.fromkeys(texts) if _END not in text + "\n"]:
            return lark.shortest(f"({' | '.join(map(literal, texts))}) {literal(_END)}")
    if kind(branch) != "string" and (kind(branch) or "allOf" in branch):
        return f"{lark.json_value(branch, root)} {literal(_END)}"
    return lark.up_to(_END, raw_string(branch))


def _read(raw: str, options: list[Schema]) -> Any:
    """Parse `raw` as a non-string type that the schema allows, or else keep it as a string."""
    try:
        value = _KEYWORDS[raw] if raw in _KEYWORDS else json.loads(raw, parse_constant=str)
    except (ValueError, RecursionError):
        return raw
    if any(raw in constants(option) for option in options) or isinstance(value, str):
        return raw
    for option in options:
        fits = kind(option) is None or type(value) in _TYPES.get(str(kind(option)), ())
        if fits and value in (constants(option) or [value]):
            return value
    return raw if any(option.get("type") == "string" for option in options) else value

"""Calls written as `{"name": ..., "arguments": {...}}`, which several families share."""

import json
from collections.abc import Sequence
from typing import Any

from agent_runtime.messages import Call, ToolSpec
from agent_runtime.models.dialects.dialect import dumps
from agent_runtime.models.dialects.lark import Lark, literal
from agent_runtime.models.dialects.parameters import Parameters

_DECODER = json.JSONDecoder()


def write_call(name: str, arguments: dict[str, Any], key: str = "arguments") -> str:
    return dumps({"name": name, key: arguments})


def call_rule(lark: Lark, tools: Sequence[ToolSpec], key: str = "arguments") -> str:
    options = []
    for tool in tools:
        head = literal(f'{dumps(tool.name)}, "{key}": ')
        options.append(f"{head} {lark.json_object(Parameters(tool.parameters))}")
    return lark.rule(f"""{literal('{"name": ')} ({" | ".join(options)}) "}}" """)


def read_call(text: str, key: str = "arguments") -> tuple[Call, int] | None:
    try:
        found, end = _DECODER.raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return None
    return Call(found["name"], found[key]), end

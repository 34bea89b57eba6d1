"""Calls written as `{"name": ..., "arguments": {...}}`, which several families share."""

import json
from collections.abc import Sequence
from typing import Any

from agent_runtime.messages import ToolCall, ToolDefinition
from agent_runtime.models.formats.base import dumps
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters
from agent_runtime.models.grammar.scalars import literal

_DECODER = json.JSONDecoder()


def write_call(name: str, arguments: dict[str, Any], key: str = "arguments") -> str:
    return dumps({"name": name, key: arguments})


def call_rule(lark: LarkBuilder, tools: Sequence[ToolDefinition]) -> str:
    options = []
    for tool in tools:
        head = literal(f'{dumps(tool.name)}, "arguments": ')
        options.append(f"{head} {lark.json_object(Parameters(tool.parameters))}")
    return lark.rule(f"""{literal('{"name": ')} ({" | ".join(options)}) "}}" """)


def read_call(text: str, key: str = "arguments") -> tuple[ToolCall, int] | None:
    found = read_object(text, 0)
    return (ToolCall(found[0]["name"], found[0][key]), found[1]) if found else None


def read_object(text: str, start: int) -> tuple[dict[str, Any], int] | None:
    """The first JSON object from `start` on and where it ends, or None if it is incomplete."""
    try:
        return _DECODER.raw_decode(text, text.index("{", start))
    except (ValueError, RecursionError):
        return None

"""Gemma 4: `call:NAME{key:value}`, with bare keys, and raw strings between quote tokens."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from agent_runtime.messages import Call, Calls, Schema, ToolCall, ToolDefinition
from agent_runtime.models.formats.base import CallFormat, Chat, ThoughtMarks, dumps, name_at
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters, branches, constants, kind
from agent_runtime.models.grammar.scalars import literal, raw_string
from agent_runtime.models.model import GenerationParams

_QUOTE, _CLOSER = '<|"|>', "<tool_call|>"
_ANY_KEY = r"/[^:,{}\[\]<\x00-\x1f]{1,64}:/"
_SCALAR = re.compile(r"[\w.+-]+(?=[,\]}])")
_MAX_DEPTH = 8
_MAX_WIDTH = 1024


class Gemma4(CallFormat):
    """Each call is a name and an object in Gemma's own notation."""

    name = "gemma4"
    opener = "<|tool_call>"
    default_thought = ThoughtMarks("<|channel>", "<channel|>")

    def recognises(self, template: str) -> bool:
        return "<|tool_call>call:" in template

    def describe(self, tool: ToolDefinition) -> dict[str, Any]:
        described = super().describe(tool)
        if self._native:
            described["function"]["parameters"] = _expanded(
                tool.parameters, _root_path(tool.parameters)
            )
        return described

    def write_calls(self, calls: Calls) -> str:
        return "".join(f"{self.opener}call:{name}{_write(args)}{_CLOSER}" for name, args in calls)

    def results(self, calls: Sequence[Call], notes: list[str], *, last: bool) -> Chat:
        chat = super().results(calls, notes, last=last)
        if not self._native or self.profile.label_results:
            return chat
        # The template renders results only after their calls, which `after_calls` then removes.
        tool_calls = []
        for index, call in enumerate(calls):
            chat[index]["tool_call_id"] = str(index)
            tool_calls.append({"id": str(index), "function": {"name": call.name, "arguments": {}}})
        return [{"role": "assistant", "content": "", "tool_calls": tool_calls}, *chat]

    def after_calls(self, rendered: str) -> str:
        return (
            rendered.rpartition(_CLOSER)[2]
            if self._native and not self.profile.label_results
            else rendered
        )

    def calls_rule(self, lark: LarkBuilder, params: GenerationParams) -> str:
        options = " | ".join(
            f"{literal(t.name)} {_object(lark, Parameters(t.parameters), _root_path(t.parameters))}"
            for t in params.tools
        )
        call = lark.rule(f'"call:" ({options}) {lark.tag(_CLOSER)}')
        return lark.repeat(call, lark.tag(self.opener), params.max_calls)

    def read_call(
        self, text: str, tools: Mapping[str, ToolDefinition]
    ) -> tuple[ToolCall, int] | None:
        head = f"{self.opener}call:"
        if _CLOSER not in text or not (name := name_at(text, len(head), tools, "{")):
            return None
        try:
            arguments, end = _read(text, len(head + name), _keys(tools[name].parameters))
        except (ValueError, IndexError, RecursionError):
            return None
        whole = text.startswith(_CLOSER, end)
        return (ToolCall(name, arguments), end + len(_CLOSER)) if whole else None


@dataclass(frozen=True)
class _SchemaPath:
    """The way from a tool's schema down to one value, which bounds recursion."""

    root: Schema
    max_depth: int
    ancestors: tuple[Any, ...] = ()

    def descend(self, schema: Any) -> "_SchemaPath | None":
        """The path into `schema`, or None if it recurs or lies too deep to expand."""
        if schema in self.ancestors or len(self.ancestors) > self.max_depth:
            return None
        return replace(self, ancestors=(*self.ancestors, schema))


def _root_path(root: Schema) -> _SchemaPath:
    """The path at the root, with a lower depth limit if the schema would expand too widely."""
    path = _SchemaPath(root, _MAX_DEPTH)
    level = [(root, path)]
    for depth in range(_MAX_DEPTH + 1):
        below = (
            (part, inner)
            for schema, path in level
            if (inner := path.descend(schema))
            for branch in branches(schema, root)
            for part in (*Parameters(branch, root).properties.values(), branch.get("items"))
            if part
        )
        if len(level := list(islice(below, _MAX_WIDTH + 1))) > _MAX_WIDTH:
            return _SchemaPath(root, max(depth - 1, 1))
    return path


def _expanded(schema: Any, path: _SchemaPath) -> Schema:
    """`schema` with references and unions inlined, since the template cannot render them."""
    if not (inner := path.descend(schema)):
        return {"type": "object"}
    options = branches(schema, path.root)
    non_null = [option for option in options if kind(option) != "null"] or options
    expanded = {
        key: value for key, value in non_null[0].items() if key not in ("$defs", "definitions")
    }
    expanded["type"] = "|".join(dict.fromkeys(kind(option) or "any" for option in non_null))
    if len(non_null) < len(options):
        expanded["nullable"] = True
    if "items" in expanded:
        expanded["items"] = _expanded(expanded["items"], inner)
    if kind(non_null[0]) == "object":
        properties = Parameters(non_null[0] if path.ancestors else schema, path.root).properties
        expanded["properties"] = {k: _expanded(part, inner) for k, part in properties.items()}
    return expanded


def _write(value: Any) -> str:
    if isinstance(value, dict):
        keys = sorted(value, key=str.lower)
        return "{" + ",".join(f"{key}:{_write(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_write, value))}]"
    return f"{_QUOTE}{value}{_QUOTE}" if isinstance(value, str) else dumps(value)


def _object(lark: LarkBuilder, parameters: Parameters, path: _SchemaPath) -> str:
    def member(key: str, schema: Any) -> str:
        return lark.rule(f"{key} {_value(lark, schema, path)}")

    members = lark.arguments(parameters, member, lambda name: f"{name}:", _ANY_KEY, ",")
    return lark.rule(f'"{{" {members} "}}"')


def _value(lark: LarkBuilder, schema: Any, path: _SchemaPath) -> str:
    if not (inner := path.descend(schema)):
        return _any_value(lark)
    options = (_branch(lark, branch, inner) for branch in branches(schema, path.root))
    return lark.rule(" | ".join(dict.fromkeys(options)))


def _branch(lark: LarkBuilder, branch: Schema, path: _SchemaPath) -> str:
    quote = lark.tag(_QUOTE)
    values = constants(branch)
    # Some constants fall back to their type: one that holds the quote mark could not be parsed,
    # and the grammar cannot force one that is exactly a control token.
    if values and not any(
        isinstance(v, str) and (_QUOTE in v or lark.tag(v) != literal(v)) for v in values
    ):
        spelled = (_write(value).split(_QUOTE) for value in values)
        return " | ".join(f" {quote} ".join(literal(p) if p else "" for p in s) for s in spelled)
    match kind(branch):
        case "string":
            return f"{quote} {lark.up_to(_QUOTE, raw_string(branch))}"
        case "array":
            items = None if "prefixItems" in branch else branch.get("items")
            return lark.array(_value(lark, items, path), ",", branch)
        case "object":
            return _object(lark, Parameters.of_value(branch, path.root), path)
        case None:
            return _any_value(lark)
    return lark.json_value(branch, path.root)


def _any_value(lark: LarkBuilder) -> str:
    scalar = lark.json_value({"type": ["number", "boolean", "null"]}, {})
    member = f"{_ANY_KEY} anything"
    return lark.named(
        "anything",
        f"{scalar} | {lark.tag(_QUOTE)} {lark.up_to(_QUOTE)} | {lark.array('anything', ',', {})}"
        f' | "{{" ({member} ("," {member})*)? "}}"',
    )


def _keys(node: Any) -> set[str]:
    """Every key in a schema. The parser needs them, because a declared key may hold a colon."""
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return set(node if isinstance(node, dict) else ()).union(*map(_keys, parts))


def _read(text: str, at: int, keys: set[str]) -> tuple[Any, int]:
    """The value at `at`, and where it ends. Raises if the text ends first."""
    if text.startswith(_QUOTE, at):
        end = text.index(_QUOTE, at + len(_QUOTE))
        return text[at + len(_QUOTE) : end], end + len(_QUOTE)
    if scalar := _SCALAR.match(text, at):
        return json.loads(scalar[0]), scalar.end()
    closer, members = "]}"["[{".index(text[at])], []
    at += 1
    while text[at] != closer:
        key = ""
        if closer == "}":
            key = name_at(text, at, keys, ":") or text[at : text.index(":", at)]
            at += len(key) + 1
        value, at = _read(text, at, keys)
        members.append((key, value))
        at += text[at] == ","
    return dict(members) if closer == "}" else [value for _, value in members], at + 1

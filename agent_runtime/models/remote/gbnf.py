"""Grammars in GBNF, which llama-server, vLLM and SGLang all take.

A server's own JSON Schema support cannot say "text, or a tag and then calls". This gives a value
its names, types and choices. jsonschema checks the rest of each call before it runs.
"""

import re
from collections.abc import Iterable
from functools import cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Schema
from agent_runtime.models.formats.base import dumps
from agent_runtime.models.grammar.lark import array_body
from agent_runtime.models.grammar.parameters import Parameters, branches, constants, kind
from agent_runtime.models.model import AnswerFormat, GenerationParams

_JSON = r"""
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,39})
number ::= integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,3})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (any (", " any)*)? "]"
object ::= "{" (string ": " any (", " string ": " any)*)? "}"
any ::= string | number | boolean | null | array | object
"""
_FREE_NAMES = 5  # Any order takes a rule for each subset. More names keep their declared order.
_LAST_CHARACTER = 0x10FFFF
_CLASSES = {
    "DIGIT": [(48, 57)],
    "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)],
    "SPACE": [(9, 13), (32, 32)],
}


def turn_gbnf(params: GenerationParams) -> str:
    """An answer, or calls as the generic and SmolLM2 dialects write them."""
    grammar = _Grammar()
    calls = grammar.calls(params) if params.tools else None
    opened = f'"<tool_call>" {calls}'
    if calls and params.must_call:
        root = opened
    elif params.answer:
        root = " | ".join([grammar.answer(params.answer), *([opened] if calls else [])])
    else:
        root = grammar.text_until("<tool_call>", str(calls))
    lines = [f"root ::= {root}", *(f"{name} ::= {body}" for name, body in grammar.rules.items())]
    return "\n".join(lines) + _JSON


class _Grammar:
    def __init__(self) -> None:
        self.rules: dict[str, str] = {}
        self._values: dict[tuple[str, int], str] = {}

    def rule(self, body: str) -> str:
        name = f"r{len(self.rules)}"
        self.rules[name] = body
        return name

    def calls(self, params: GenerationParams) -> str:
        options = (
            _literal(f'{{"name": {dumps(tool.name)}, "arguments": ')
            + f' {self._object(Parameters(tool.parameters))} "}}"'
            for tool in params.tools
        )
        bounds = {"minItems": int(params.must_call), "maxItems": params.max_calls}
        return self.rule(f'{self._list(self.rule(" | ".join(options)), bounds)} "</tool_call>"')

    def answer(self, answer: AnswerFormat) -> str:
        if answer.kind == "json":
            return self._value(answer.source, answer.source)
        try:
            parsed = _parser.parse(answer.source)
            return self._pattern(parsed, parsed.state.flags)
        except (re.error, KeyError) as error:
            raise ConfigError(
                f"The pattern {answer.source!r:.200} cannot become this server's grammar "
                f"({error}). Simplify it, or give output_type a JSON form."
            ) from None

    def text_until(self, tag: str, then: str) -> str:
        """Any text, with `then` after its first `tag`. Each matched letter is a state."""
        states = [*(self.rule("") for _ in tag), then]
        first = tag[0]
        for at, letter in enumerate(tag):
            moves = {first: states[1], letter: states[at + 1]}
            options = [f"{_literal(char)} {state}" for char, state in moves.items()]
            others = f"[^{''.join(_char(ord(char)) for char in moves)}] {states[0]}"
            self.rules[states[at]] = " | ".join([*options, others, '""'])
        return states[0]

    def _value(self, schema: Any, root: Schema) -> str:
        key = (dumps(schema), id(root))
        if key not in self._values:
            name = self._values[key] = self.rule("")  # Named first, as it may refer to itself.
            self.rules[name] = " | ".join(self._branch(b, root) for b in branches(schema, root))
        return self._values[key]

    def _branch(self, schema: Schema, root: Schema) -> str:
        if values := constants(schema):
            return " | ".join(_literal(dumps(value)) for value in values)
        if kind(schema) == "object":
            return self._object(Parameters.of_value(schema, root))
        if kind(schema) == "array":
            item = None if "prefixItems" in schema else schema.get("items")
            return self._list(self._value(item, root), schema)
        return kind(schema) or "any"

    def _list(self, item: str, schema: Schema) -> str:
        return array_body(item, self.rule(f'", " {item}'), schema)

    def _object(self, parameters: Parameters) -> str:
        required, root = set(parameters.required), parameters.root
        members = {
            name: f"{_literal(dumps(name) + ': ')} {self._value(part, root)}"
            for name, part in parameters.properties.items()
        }
        other, tail = None, '""'
        if parameters.others is not None:
            other = f'string ": " {self._value(parameters.others, root)}'
            tail = f'(", " {other})*'

        def then(left: Iterable[str], more: str | None) -> str:
            options = [f'", " {more}'] if more else []
            if required.isdisjoint(left):
                options.append(tail)
            return f"({' | '.join(options)})"

        @cache
        def one_of(left: frozenset[str]) -> str | None:
            rests = {name: left - {name} for name in members if name in left}
            options = [f"{members[n]} {then(rest, one_of(rest))}" for n, rest in rests.items()]
            return self.rule(" | ".join(options)) if options else None

        start, later = None, list[str]()
        if len(members) <= _FREE_NAMES:
            start = one_of(frozenset(members))
        else:
            for name in reversed(members):
                skip = f" | {start}" if start and name not in required else ""
                start = self.rule(f"{members[name]} {then(later[:1], start)}{skip}")
                if name in required:
                    later.append(name)
        if other and not required:  # It may hold undeclared names alone.
            start = f"({start} | {other} {tail})" if start else f"({other} {tail})"
        return f'"{{" {start}{"" if required else "?"} "}}"' if start else '"{}"'

    def _pattern(self, items: Any, flags: int) -> str:
        """A rule for Python's parse of a pattern. Raises `KeyError` for what GBNF lacks."""
        return self.rule(" ".join(self._item(str(op), value, flags) for op, value in items) or '""')

    def _item(self, op: str, value: Any, flags: int) -> str:
        if op in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, body = value
            upper = "" if most == _parser.MAXREPEAT else most
            return f"{self._pattern(body, flags)}{{{least},{upper}}}"
        if op == "SUBPATTERN":
            return self._pattern(value[3], (flags | value[1]) & ~value[2])
        if op == "BRANCH":
            return f"({' | '.join(self._pattern(branch, flags) for branch in value[1])})"
        if op == "IN":
            return _class([(str(part), content) for part, content in value], flags)
        if op == "LITERAL":
            return _class([(op, value)], flags)
        if op == "NOT_LITERAL":
            return _class([("NEGATE", None), ("LITERAL", value)], flags)
        if op == "AT" and "BOUNDARY" not in str(value):
            return '""'
        return {"ANY": r"[^\x00]" if flags & re.DOTALL else r"[^\n]"}[op]


def _class(parts: list[tuple[str, Any]], flags: int) -> str:
    ranges: list[tuple[int, int]] = []
    for op, value in parts:
        if op == "CATEGORY":
            name = str(value).removeprefix("CATEGORY_")
            known = _CLASSES[name.removeprefix("NOT_")]
            ranges += _complement(known) if name.startswith("NOT_") else known
        elif op != "NEGATE":
            low, high = value if op == "RANGE" else (value, value)
            ranges.append((low, high))
            if flags & re.IGNORECASE:
                swapped = (chr(code).swapcase() for code in range(low, min(high, low + 255) + 1))
                ranges += [(ord(char), ord(char)) for char in swapped if len(char) == 1]
    # Complementing twice sorts and merges the ranges.
    ranges = _complement(ranges if parts[0][0] == "NEGATE" else _complement(ranges))
    spans = (_char(low) if low == high else f"{_char(low)}-{_char(high)}" for low, high in ranges)
    return f"[{''.join(spans)}]"


def _complement(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The other characters, without NUL, which ends a string in the servers' parsers."""
    gaps, start = [], 1
    for low, high in [*sorted(ranges), (_LAST_CHARACTER + 1, 0)]:
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps


def _char(code: int) -> str:
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _literal(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda match: _char(ord(match[0])), text) + '"'

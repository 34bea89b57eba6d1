"""Builds grammars in llguidance's Lark syntax."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from agent_runtime.messages import Schema, encodable
from agent_runtime.models.grammar.json_schema import MAX_UNROLLED_ITEMS, compilable, compiles
from agent_runtime.models.grammar.parameters import Parameters, as_dict, branches
from agent_runtime.models.grammar.scalars import ANYTHING, bounded_number, literal

# A rule's parameter has 64 bits. Names past these follow in their declared order.
_FREE_NAMES = 64
# All terminals of a grammar share one budget of work, which no single tool may use up.
_TERMINAL_FUEL = 200_000
_NOTES = {"type", "description", "title", "default", "examples", "$schema", "$defs", "definitions"}


class LarkBuilder:
    """Each method defines a rule, once for each distinct body, and returns its name."""

    def __init__(self, controls: Mapping[str, int]) -> None:
        self._controls = controls
        self._names: dict[tuple[str, str], str] = {}
        self._lines: list[str] = []

    def source(self, start: str) -> str:
        text = "\n".join([f"start: {start}", *self._lines])
        return encodable(text)

    def rule(self, body: str) -> str:
        return self._define("r{}", "", body)

    def named(self, name: str, body: str) -> str:
        """A rule that can refer to itself."""
        return self._define(name, "", body)

    def terminal(self, body: str) -> str:
        return self._define("T{}", "", body)

    def shortest(self, body: str) -> str:
        """A terminal that ends as soon as it can."""
        return self._define("r{}", "[lazy]", body)

    def tag(self, text: str) -> str:
        """A control token if the vocabulary has it, and else its spelling."""
        return f"<[{self._controls[text]}]>" if text in self._controls else literal(text)

    def up_to(self, tag: str, forms: Sequence[str] = ()) -> str:
        """Text, then the first `tag`. It takes the first of `forms` that compiles, if any does."""
        spelt = f"{ANYTHING} {literal(tag)}"
        if tag in self._controls:
            loose = f"{ANYTHING} & ~({spelt} {ANYTHING})"
            text = _first([f"({form}) & {loose}" for form in forms], loose)
            return self.rule(f"{self.terminal(text)} {self.tag(tag)}")
        # A tag that comes too early for the form must not pass as part of the text.
        strict = [f"(({form}) {literal(tag)}) & ~({spelt} /(?s:.+)/)" for form in forms]
        return self.shortest(_first(strict, spelt))

    def array(self, item: str, separator: str, schema: Schema) -> str:
        return self.rule(array_body(item, f"({literal(separator)} {item})", schema))

    def repeat(self, item: str, separator: str, most: int) -> str:
        return self.rule(f"{item} ({separator} {item}){{0,{most - 1}}}" if most > 1 else item)

    def members(
        self, items: Mapping[str, str], required: Collection[str], other: str | None, separator: str
    ) -> str:
        """Each item at most once and in any order, since a fixed order makes models drop some."""
        ranked = sorted(items, key=lambda name: name not in required)
        free, rest = ranked[:_FREE_NAMES], ranked[_FREE_NAMES:]
        needed = sum(name in required for name in free)
        tail = [f"({separator} {items[name]}){'?' * (name not in required)}" for name in rest]
        tail += [f"({separator} {other})*"] if other else []
        if not free:
            return self.rule(f"({other} {tail[0]})?" if other else '""')
        more, ending = f"m{len(self._lines)}", self.rule(" ".join(tail) or '""')
        self._lines.append(
            f"{more}::_: {ending}{f' %if is_ones([0:{needed}])' if needed else ''}"
            + "".join(
                f"\n | {separator} {items[name]} {more}::set_bit({bit}) %if bit_clear({bit})"
                for bit, name in enumerate(free)
            )
        )
        firsts = [f"{items[name]} {more}::{1 << bit:#x}" for bit, name in enumerate(free)]
        if not needed:
            firsts += ['""', *([f"{other} {more}::0x0"] if other else [])]
        return self.rule(" | ".join(firsts))

    def arguments(
        self,
        parameters: Parameters,
        member: Callable[[str, Any], str],
        key: Callable[[str], str],
        other_key: str,
        separator: str,
    ) -> str:
        """`member` joins a key's terminal to a value. `other_key` matches any key."""
        items = {
            name: member(literal(key(name)), part) for name, part in parameters.properties.items()
        }
        other = None
        if parameters.others is not None:
            known = " | ".join(literal(key(name)) for name in items)
            name = self.terminal(f"({other_key}) & ~({known})" if known else other_key)
            other = member(name, parameters.others)
        return self.members(
            items, parameters.required, other, literal(separator) if separator else ""
        )

    def json_object(self, parameters: Parameters) -> str:
        members = self.arguments(
            parameters,
            lambda key, part: self.rule(f"{key} {self.json_value(part, parameters.root)}"),
            lambda name: f"{json.dumps(name, ensure_ascii=False)}: ",
            r'/"[^"\\\x00-\x1f]{1,64}": /',
            ", ",
        )
        return self.rule(f'"{{" {members} "}}"')

    def json_value(self, schema: Any, root: Schema) -> str:
        schema = as_dict(schema)
        if _is_record(schema):
            return self.json_object(Parameters(schema, root))
        if _is_list(schema):
            return self.array(self.json_value(schema["items"], root), ", ", schema)
        if numbers := _numbers(schema):
            return self.rule(
                " | ".join(
                    self.terminal(number) if number else self.json_value(branch, root)
                    for branch, number in numbers
                )
            )
        return self.rule(f"%json {compilable(schema, root)}")

    def _define(self, pattern: str, options: str, body: str) -> str:
        key = (pattern + options, body)
        if key not in self._names:
            self._names[key] = pattern.format(len(self._names))
            self._lines.append(f"{self._names[key]}{options}: {body}")
        return self._names[key]


def array_body(item: str, another: str, schema: Schema) -> str:
    """GBNF writes it the same way. `another` is a separator and an item."""
    least = min(int(schema.get("minItems", 0)), MAX_UNROLLED_ITEMS)
    most = int(schema.get("maxItems", MAX_UNROLLED_ITEMS + 1))
    upper = "" if most > MAX_UNROLLED_ITEMS else most - 1
    more = f"{another}{{{max(min(least, most) - 1, 0)},{upper}}}" if most > 1 else ""
    return f'"[" ({item} {more}){"" if least else "?"} "]"' if most else '"[" "]"'


def _first(terminals: list[str], fallback: str) -> str:
    cheap = (body for body in terminals if compiles(f"start: T\nT: {body}", _TERMINAL_FUEL))
    return next(cheap, fallback)


def _is_record(schema: Any) -> bool:
    schema = as_dict(schema)
    plain = schema.keys() - _NOTES <= {"properties", "required", "additionalProperties"}
    return plain and schema.get("type") == "object" and bool(schema.get("properties"))


def _is_list(schema: Schema) -> bool:
    """Whether it is an array of values that are built here, and not left to llguidance."""
    plain = schema.keys() - _NOTES <= {"items", "minItems", "maxItems"}
    items = as_dict(schema.get("items"))
    if not (plain and schema.get("type") == "array"):
        return False
    return _has_numbers(items) or (_is_record(items) and schema.keys() - _NOTES == {"items"})


def _has_numbers(schema: Schema) -> bool:
    parts = schema["properties"].values() if _is_record(schema) else [schema.get("items")]
    return bool(_numbers(schema)) or any(_has_numbers(p) for p in parts if isinstance(p, dict))


def _numbers(schema: Schema) -> list[tuple[Schema, str | None]]:
    """The branches and their terminals, if it is a bounded number or a union of one with words."""
    found = [(branch, bounded_number(branch)) for branch in branches(schema, {})]
    plain = all(number or b.get("type") in ("null", "boolean", "string") for b, number in found)
    return found if plain and any(number for _, number in found) else []

"""Builds grammars in llguidance's Lark syntax."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from agent_runtime.messages import Schema, encodable
from agent_runtime.models.grammar.json_schema import MAX_UNROLLED_ITEMS, compilable, compiles
from agent_runtime.models.grammar.parameters import Parameters, as_dict, branches
from agent_runtime.models.grammar.scalars import ANYTHING, bounded_number, literal

# A rule's 64-bit parameter records which keys were written. Further keys keep a fixed order.
_MAX_UNORDERED_KEYS = 64
# llguidance limits the work of compiling a whole grammar, so each terminal gets only a part.
_TERMINAL_FUEL = 200_000
_ANNOTATIONS = {
    "type",
    "description",
    "title",
    "default",
    "examples",
    "$schema",
    "$defs",
    "definitions",
}


class LarkBuilder:
    """Collects the rules of one grammar.

    Each method defines a rule and returns its name. Rules with the same body are defined once.
    """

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
        """Matches `text` as a control token if the tokenizer has one, and otherwise as text."""
        return f"<[{self._controls[text]}]>" if text in self._controls else literal(text)

    def up_to(self, tag: str, forms: Sequence[str] = ()) -> str:
        """Matches text and then the first `tag`.

        The text must fit the first of `forms` that compiles. If none does, any text is allowed.
        """
        spelled = f"{ANYTHING} {literal(tag)}"
        if tag in self._controls:
            loose = f"{ANYTHING} & ~({spelled} {ANYTHING})"
            text = _first_that_compiles([f"({form}) & {loose}" for form in forms], loose)
            return self.rule(f"{self.terminal(text)} {self.tag(tag)}")
        # Exclude text with a tag inside it: the parser would take that tag for the end.
        strict = [f"(({form}) {literal(tag)}) & ~({spelled} /(?s:.+)/)" for form in forms]
        return self.shortest(_first_that_compiles(strict, spelled))

    def array(self, item: str, separator: str, schema: Schema) -> str:
        return self.rule(array_body(item, f"({literal(separator)} {item})", schema))

    def repeat(self, item: str, separator: str, most: int) -> str:
        return self.rule(f"{item} ({separator} {item}){{0,{most - 1}}}" if most > 1 else item)

    def members(
        self, items: Mapping[str, str], required: Collection[str], other: str | None, separator: str
    ) -> str:
        """Matches each item at most once, in any order: a fixed order makes models drop some.

        `other` matches a member with an undeclared key. Those come last.
        """
        ranked = sorted(items, key=lambda name: name not in required)
        unordered, rest = ranked[:_MAX_UNORDERED_KEYS], ranked[_MAX_UNORDERED_KEYS:]
        needed = sum(name in required for name in unordered)
        tail = [f"({separator} {items[name]}){'' if name in required else '?'}" for name in rest]
        if other:
            tail.append(f"({separator} {other})*")
        if not unordered:
            return self.rule(f"({other} {tail[0]})?" if other else '""')
        more, ending = f"m{len(self._lines)}", self.rule(" ".join(tail) or '""')
        self._lines.append(
            f"{more}::_: {ending}{f' %if is_ones([0:{needed}])' if needed else ''}"
            + "".join(
                f"\n | {separator} {items[name]} {more}::set_bit({bit}) %if bit_clear({bit})"
                for bit, name in enumerate(unordered)
            )
        )
        firsts = [f"{items[name]} {more}::{1 << bit:#x}" for bit, name in enumerate(unordered)]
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
        """Matches the members of an object, in a call format's own syntax.

        `key` spells a name, `member` joins a key's terminal to the rule for its value, and
        `other_key` matches any key.
        """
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
        if numbers := _number_branches(schema):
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
    """An array's rule, valid in Lark and GBNF. `another` matches a separator and an item."""
    least = min(int(schema.get("minItems", 0)), MAX_UNROLLED_ITEMS)
    most = int(schema.get("maxItems", MAX_UNROLLED_ITEMS + 1))
    upper = "" if most > MAX_UNROLLED_ITEMS else most - 1
    more = f"{another}{{{max(min(least, most) - 1, 0)},{upper}}}" if most > 1 else ""
    return f'"[" ({item} {more}){"" if least else "?"} "]"' if most else '"[" "]"'


def _first_that_compiles(terminals: list[str], fallback: str) -> str:
    cheap = (body for body in terminals if compiles(f"start: T\nT: {body}", _TERMINAL_FUEL))
    return next(cheap, fallback)


def _is_record(schema: Any) -> bool:
    schema = as_dict(schema)
    plain = schema.keys() - _ANNOTATIONS <= {"properties", "required", "additionalProperties"}
    return plain and schema.get("type") == "object" and bool(schema.get("properties"))


def _is_list(schema: Schema) -> bool:
    """Whether this is an array whose items need our rules instead of llguidance's `%json`."""
    plain = schema.keys() - _ANNOTATIONS <= {"items", "minItems", "maxItems"}
    items = as_dict(schema.get("items"))
    if not (plain and schema.get("type") == "array"):
        return False
    return _has_bounded_numbers(items) or (
        _is_record(items) and schema.keys() - _ANNOTATIONS == {"items"}
    )


def _has_bounded_numbers(schema: Schema) -> bool:
    parts = schema["properties"].values() if _is_record(schema) else [schema.get("items")]
    return bool(_number_branches(schema)) or any(
        _has_bounded_numbers(p) for p in parts if isinstance(p, dict)
    )


def _number_branches(schema: Schema) -> list[tuple[Schema, str | None]]:
    """Each branch with its terminal, for a bounded number or a union of one with scalars."""
    found = [(branch, bounded_number(branch)) for branch in branches(schema, {})]
    plain = all(number or b.get("type") in ("null", "boolean", "string") for b, number in found)
    return found if plain and any(number for _, number in found) else []

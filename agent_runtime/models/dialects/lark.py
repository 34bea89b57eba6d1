"""Builds grammars in llguidance's Lark syntax."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agent_runtime.models.dialects.json_schema import compilable
from agent_runtime.models.dialects.parameters import Parameters, Schema, as_dict

ANYTHING = "/(?s:.*)/"
# A rule's parameter has 64 bits. Names past these follow in their declared order.
_FREE_NAMES = 64
_NOTES = {"type", "description", "title", "default", "examples", "$schema", "$defs", "definitions"}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(pattern: str) -> str:
    escaped = re.sub(r"(\\.)|/", lambda match: match[1] or r"\/", pattern, flags=re.DOTALL)
    return "/" + escaped.replace("\n", r"\n") + "/"


class Lark:
    """Each method defines a rule, once for each distinct body, and returns its name."""

    def __init__(self, controls: Mapping[str, int]) -> None:
        self._controls = controls
        self._names: dict[tuple[str, str], str] = {}
        self._lines: list[str] = []

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def rule(self, body: str) -> str:
        return self._define("r{}", "", body)

    def terminal(self, body: str) -> str:
        return self._define("T{}", "", body)

    def shortest(self, body: str) -> str:
        """A terminal that ends as soon as it can."""
        return self._define("r{}", "[lazy]", body)

    def tag(self, text: str) -> str:
        """A control token if the vocabulary has it, and else its spelling."""
        return f"<[{self._controls[text]}]>" if text in self._controls else literal(text)

    def up_to(self, tag: str) -> str:
        """Any text, then the first `tag`."""
        if tag not in self._controls:
            return self.shortest(f"{ANYTHING} {literal(tag)}")
        text = self.terminal(f"/(?s:.+)/ & ~({ANYTHING} {literal(tag)} {ANYTHING})")
        return self.rule(f"{text}? {self.tag(tag)}")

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
        keywords = schema.keys() - _NOTES
        if _is_record(schema):
            return self.json_object(Parameters(schema, root))
        if schema.get("type") == "array" and keywords == {"items"} and _is_record(schema["items"]):
            item = self.json_value(schema["items"], root)
            return self.rule(f'"[" ({item} (", " {item})*)? "]"')
        return self.rule(f"%json {compilable(schema, root)}")

    def _define(self, pattern: str, options: str, body: str) -> str:
        key = (pattern + options, body)
        if key not in self._names:
            self._names[key] = pattern.format(len(self._names))
            self._lines.append(f"{self._names[key]}{options}: {body}")
        return self._names[key]


def _is_record(schema: Any) -> bool:
    schema = as_dict(schema)
    plain = schema.keys() - _NOTES <= {"properties", "required", "additionalProperties"}
    return plain and schema.get("type") == "object" and bool(schema.get("properties"))

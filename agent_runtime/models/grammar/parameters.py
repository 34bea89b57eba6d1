"""Reads JSON Schemas: references, unions and an object's properties."""

from typing import Any
from urllib.parse import unquote

from agent_runtime.messages import Schema

_MAX_DEPTH = 8


def as_dict(schema: Any) -> Schema:
    return schema if isinstance(schema, dict) else {}


def resolve(schema: Any, root: Schema) -> Schema:
    """`schema` merged with what its local `$ref` points at. Nothing remote is fetched."""
    found = as_dict(schema)
    for _ in range(_MAX_DEPTH):
        pointer = found.get("$ref")
        if not isinstance(pointer, str) or pointer.split("/")[0] != "#":
            break
        target: Any = root
        for key in unquote(pointer).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = as_dict(target).get(key.replace("~1", "/").replace("~0", "~"))
        found = as_dict(target) | {k: v for k, v in found.items() if k != "$ref"}
    return found


def branches(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that `schema` allows, each with at most one type."""
    found = resolve(schema, root)
    for keyword in ("anyOf", "oneOf", "allOf"):
        parts = found.get(keyword)
        if parts and depth < _MAX_DEPTH and (keyword != "allOf" or len(parts) == 1):
            rest = {key: value for key, value in found.items() if key != keyword}
            return [
                b for part in parts for b in branches(rest | resolve(part, root), root, depth + 1)
            ]
    kinds = found.get("type")
    return [found | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [found]


def kind(branch: Schema) -> str | None:
    """A branch's type, stated or implied."""
    implied = "object" if "properties" in branch else "array" if "items" in branch else None
    stated: str | None = branch.get("type")
    return stated or implied


def constants(branch: Schema) -> list[Any]:
    """The only values that a branch allows, if it lists them."""
    return [branch["const"]] if "const" in branch else branch.get("enum", [])


class Parameters:
    """An object schema's properties and required keys, flattened for building a grammar.

    Combinators such as `anyOf` get their loosest reading, and jsonschema checks the call later.
    """

    def __init__(self, schema: Schema, root: Schema | None = None) -> None:
        self.root = root or schema
        self.properties: dict[str, Any] = {}
        self.required: list[str] = []
        self._declared = False
        top = self._merge(schema, always_applies=True, depth=0)
        others = top.get("additionalProperties", not self._declared)
        patterned = bool(top.get("patternProperties"))
        self.others: Schema | None = (
            {} if patterned else None if others is False else as_dict(others)
        )
        """The schema for undeclared keys, or None if they are not allowed."""
        for name in self.required:
            self.properties.setdefault(name, self.others or {})

    @classmethod
    def of_value(cls, schema: Schema, root: Schema) -> "Parameters":
        """For a nested object. Empty `properties` allow any key there, but none in a tool."""
        return cls({key: part for key, part in schema.items() if key != "properties" or part}, root)

    def _merge(self, schema: Any, *, always_applies: bool, depth: int) -> Schema:
        found = resolve(schema, self.root)
        self._declared |= "properties" in found
        for name, part in found.get("properties", {}).items():
            known = self.properties.get(name, part)
            if part is not False:
                self.properties[name] = (
                    known if always_applies or known == part else {"anyOf": [known, part]}
                )
        if always_applies:
            self.required += [
                name for name in found.get("required", ()) if name not in self.required
            ]
        for keyword in ("allOf", "anyOf", "oneOf", "then", "else") if depth < _MAX_DEPTH else ():
            parts = found.get(keyword, [])
            for part in parts if isinstance(parts, list) else [parts]:
                self._merge(
                    part, always_applies=always_applies and keyword == "allOf", depth=depth + 1
                )
        return found

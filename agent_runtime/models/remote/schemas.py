"""Reduces a JSON Schema to what a server reads correctly.

The rest moves into descriptions, where the model still sees it, and jsonschema enforces it later.
"""

import re
from collections.abc import Callable
from typing import Any

from agent_runtime.messages import Schema, ToolDefinition
from agent_runtime.models.formats.base import dumps
from agent_runtime.models.grammar.parameters import Parameters, as_dict, kind, resolve

Reads = Callable[[str, Schema], bool]
"""Whether a server reads this keyword of this schema as JSON Schema means it."""

_METADATA = {"$schema", "$id", "$anchor", "$comment", "$defs", "definitions", "title"}
_STRUCTURE = {"type", "description", "enum", "properties", "required", "items", "anyOf"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_FORMATS = ("date", "time", "date-time", "uuid")
_MAX_REPEATS = 1000  # llama.cpp refuses a grammar that repeats a rule a few thousand times.
_MAX_INLINED = 200
_MAX_DEPTH = 24
_ATOM = r"(?:[\w :/@,=#-]|\\\.|\[[\w .:/@+-]+\])(?:[?*+]|\{\d\d?(?:,\d{0,2})?\})?"
_PLAIN_PATTERN = re.compile(rf"\^(?:{_ATOM}|\((?:{_ATOM}|\|)+\)[?*+]?)+\$", re.ASCII)
"""Anchored, and of ASCII that JSON need not escape. Grammars match the whole escaped string."""


def ollama_reads(keyword: str, schema: Schema) -> bool:
    """Ollama parses a tool's schema into a struct that has only these fields."""
    return keyword in _STRUCTURE


def xgrammar_reads(keyword: str, schema: Schema) -> bool:
    """A string's length is not here, since xgrammar then forbids quotes and line breaks."""
    value = schema[keyword]
    if keyword in _BOUNDS:  # On a number, a bound would also limit the digits.
        return schema.get("type") == "integer" and type(value) is int and abs(value) < 2**31
    if keyword in ("minItems", "maxItems"):
        return type(value) is int and value <= _MAX_REPEATS
    if keyword == "pattern":
        return bool(_PLAIN_PATTERN.fullmatch(value))
    if keyword == "format":
        return value in _FORMATS and "pattern" not in schema
    return keyword in _STRUCTURE or keyword in ("additionalProperties", "prefixItems", "default")


def llama_cpp_reads(keyword: str, schema: Schema) -> bool:
    if keyword in ("minLength", "maxLength"):
        return type(schema[keyword]) is int and schema[keyword] <= _MAX_REPEATS
    return xgrammar_reads(keyword, schema)


def relax_tool(tool: ToolDefinition, reads: Reads, *, inline: bool = False) -> Schema:
    """A tool in OpenAI's form. Many templates show no description of the parameters as a whole."""
    parameters = relax(tool.parameters | {"type": "object"}, reads, inline=inline)
    note = parameters.pop("description", "")
    description = tool.description if note in tool.description else f"{tool.description}\n{note}"
    return {"name": tool.name, "description": description, "parameters": parameters}


def relax(root: Schema, reads: Reads, *, inline: bool = False) -> Schema:
    """A schema that allows all that `root` does. With `inline`, it has no `$ref`."""
    names: dict[str, str] = {}
    definitions: Schema = {}
    inlined = 0

    def visit(schema: Any, path: tuple[str, ...]) -> Schema:
        """`path` holds the references that are being inlined."""
        nonlocal inlined
        node = as_dict(schema)
        if len(parts := node.get("allOf", ())) == 1 and "properties" not in node:
            return visit(as_dict(parts[0]) | _without(node, "allOf"), path)
        if isinstance(pointer := node.get("$ref"), str):
            if not inline and path and node.keys() <= {"$ref", "description", "default", "title"}:
                return _without(node, "title") | {"$ref": define(pointer)}
            node, inlined = resolve(node, root), inlined + 1
            if pointer in path or inlined > _MAX_INLINED:
                return {key: node[key] for key in ("type", "description", "enum") if key in node}
        return reduce(node, (*path, pointer or ""))

    def define(pointer: str) -> str:
        if pointer not in names:
            name = re.sub(r"\W", "", pointer.rpartition("/")[2], flags=re.ASCII) or "root"
            names[pointer] = name = name if name not in names.values() else f"{name}_{len(names)}"
            definitions[name] = visit(resolve({"$ref": pointer}, root) | {"$ref": None}, ("",))
        return f"#/$defs/{names[pointer]}"

    def reduce(node: Schema, path: tuple[str, ...]) -> Schema:
        nonlocal inlined
        node = _without(node, "$ref", *_METADATA)
        left: Schema = {}
        if "const" in node:
            node = _without(node, "const") | {"enum": [node["const"]]}
        if isinstance(pattern := node.get("pattern"), str):
            spelt = pattern.replace(r"\d", "[0-9]")  # llama.cpp has no \d.
            node["pattern"] = spelt if _PLAIN_PATTERN.fullmatch(spelt) else pattern
        merged = [resolve(part, root) for part in node.get("allOf", ())]
        top, union = len(path) == 1, node.keys() & {"anyOf", "oneOf"}
        if "properties" in node or ("object" in map(kind, [node, *merged]) and (top or not union)):
            # Grammars ignore the siblings of a combinator, so its properties join the others.
            inlined += bool(merged or union)
            if len(path) > _MAX_DEPTH or ((merged or union) and inlined > _MAX_INLINED):
                return {"type": "object"}
            found = Parameters(node, root) if top else Parameters.of_value(node, root)
            left = {key: node.pop(key) for key in ("anyOf", "oneOf") if key in node}
            node = {"type": "object"} | _without(node, "allOf")
            if found.properties or "properties" in node:
                node["properties"] = {n: visit(p, path) for n, p in found.properties.items()}
            if found.required:
                node["required"] = found.required
            if found.others is not None:
                node["additionalProperties"] = visit(found.others, path) or True
        elif options := node.pop("anyOf", None) or node.pop("oneOf", None):
            shared = {key: node.pop(key) for key in ("type", "items") if key in node}
            node["anyOf"] = [visit(shared | as_dict(option), path) for option in options]
        if isinstance(node.get("items"), list):  # A tuple, as the older drafts write it.
            node["prefixItems"] = node.pop("items")
        if "prefixItems" in node:
            node["prefixItems"] = [visit(item, path) for item in node["prefixItems"]]
        if node.get("items") is False:
            del node["items"]
        elif "items" in node:
            node["items"] = visit(node["items"], path)
        kept = {key: value for key, value in node.items() if reads(key, node)}
        left |= {key: value for key, value in node.items() if key not in kept}
        if isinstance(left.get("additionalProperties"), bool):
            del left["additionalProperties"]
        if left:
            kept["description"] = f"{kept.get('description', '')} {dumps(left)}".lstrip()
        return kept

    relaxed = visit(root, ())
    return relaxed | {"$defs": definitions} if definitions else relaxed


def _without(schema: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keywords}

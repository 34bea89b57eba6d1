"""Short ways to list a tool in a prompt. A model's profile chooses among them."""

import json
from typing import Any

from agent_runtime.messages import Schema, ToolDefinition
from agent_runtime.models.grammar.parameters import Parameters, as_dict, branches, constants, kind

_MAX_DEPTH = 3
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxLength", "maxItems")
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}


def compact(tool: ToolDefinition) -> Schema:
    """The tool with its parameters by name and Python's types, which is shorter than its schema."""
    found = Parameters(tool.parameters)
    listed = {k: _parameter(as_dict(v), k in found.required) for k, v in found.properties.items()}
    shared: Schema = {
        k: tool.parameters[k] for k in ("$defs", "definitions") if k in tool.parameters
    }
    return {"name": tool.name, "description": tool.description, "parameters": listed, **shared}


def _parameter(schema: Schema, required: bool) -> Schema:
    rest = {key: value for key, value in schema.items() if key != "title" and value is not None}
    choices = [choice for choice in rest.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del rest["anyOf"]
        rest = as_dict(choices[0]) | rest
    declared = rest.pop("type", "any")
    names = declared if isinstance(declared, list) else [declared]
    name = " or ".join(_TYPES.get(name, str(name)) for name in names)
    item = as_dict(rest.get("items"))
    if name == "list" and item.keys() == {"type"} and str(item["type"]) in _TYPES:
        name = f"List[{_TYPES[rest.pop('items')['type']]}]"
    description = {"description": rest.pop("description")} if "description" in rest else {}
    return description | {"type": name if required else f"{name}, optional"} | rest


def signature(tool: ToolDefinition) -> str:
    """The tool as a Python signature, with its description and notes on its parameters."""
    found = Parameters(tool.parameters)
    listed, notes = [], []
    for name, schema in found.properties.items():
        default = "" if name in found.required else f" = {as_dict(schema).get('default')!r}"
        listed.append(f"{name}: {_annotation(schema, found.root)}{default}")
        notes += _notes(name, schema, found.root)
    lines = [f"{tool.name}({', '.join(listed)})", *tool.description.splitlines(), *notes]
    return "\n  ".join(line for line in lines if line.strip())


def _annotation(schema: Any, root: Schema, depth: int = 0) -> str:
    names = []
    for branch in branches(schema, root):
        if values := constants(branch):
            names += [json.dumps(value, ensure_ascii=False) for value in values]
        elif kind(branch) == "array" and branch.get("items") and depth < _MAX_DEPTH:
            names.append(f"list[{_annotation(branch['items'], root, depth + 1)}]")
        elif kind(branch) == "object" and branch.get("properties") and depth < _MAX_DEPTH:
            required = branch.get("required", ())
            members = (
                f"{name}{'' if name in required else '?'}: {_annotation(part, root, depth + 1)}"
                for name, part in branch["properties"].items()
            )
            names.append(f"{{{', '.join(members)}}}")
        elif kind(branch) != "null":
            names.append(_TYPES.get(kind(branch) or "", "any"))
    return " | ".join(dict.fromkeys(names)) or "None"


def _notes(path: str, schema: Any, root: Schema, depth: int = 0) -> list[str]:
    """A line for each part of `schema` that has a description or limits."""
    notes = []
    for branch in branches(schema, root):
        limits = [f"{key} {branch[key]}" for key in _LIMITS if key in branch]
        if said := " ".join(
            [*str(branch.get("description", "")).split(), ", ".join(limits)]
        ).strip():
            notes.append(f"{path}: {said}")
        if depth < _MAX_DEPTH:
            notes += _notes(path, branch["items"], root, depth + 1) if "items" in branch else []
            for name, part in as_dict(branch.get("properties")).items():
                notes += _notes(f"{path}.{name}", part, root, depth + 1)
    return list(dict.fromkeys(notes))

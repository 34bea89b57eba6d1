"""Short ways to list a tool in a prompt. A model's profile chooses among them."""

from agent_runtime.messages import Schema, ToolDefinition
from agent_runtime.models.grammar.parameters import Parameters, as_dict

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
    kind = " or ".join(_TYPES.get(name, str(name)) for name in names)
    item = as_dict(rest.get("items"))
    if kind == "list" and item.keys() == {"type"} and str(item["type"]) in _TYPES:
        kind = f"List[{_TYPES[rest.pop('items')['type']]}]"
    description = {"description": rest.pop("description")} if "description" in rest else {}
    return description | {"type": kind if required else f"{kind}, optional"} | rest

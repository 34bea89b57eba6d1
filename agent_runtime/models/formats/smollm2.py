"""SmolLM2: one JSON list of calls. Its template ignores tools, so the prompt is written here."""

from collections.abc import Sequence
from typing import Any

from agent_runtime.messages import Schema, ToolDefinition
from agent_runtime.models.formats.base import Chat
from agent_runtime.models.formats.generic import Generic
from agent_runtime.models.grammar.parameters import Parameters, as_dict

# All that is fixed comes before the tools, where the KV cache keeps it for every run.
_GUIDE = (
    "You are an expert in composing function calls. You will get a question and some functions. "
    "Make one or more calls, as many as the question needs.\n"
    "If none of the functions can be used for it, point that out and refuse to answer.\n\n"
    "Write calls in exactly this format, with the right parameter types and no other text:\n"
    '<tool_call>[{"name": "first_function", "arguments": {"a": "value", "b": "value"}}, '
    "... (any further calls)]</tool_call>\n\n"
)
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}


class SmolLM2(Generic):
    name = "smollm2"
    refusals = (
        "The query cannot be answered",
        "The given question lacks the",
        "The question lacks the",
    )
    suggestible = 3.0

    def recognises(self, template: str) -> bool:
        return "named SmolLM" in template and "tool" not in template

    def call_bias(self, tools: Sequence[ToolDefinition]) -> float:
        """It would call even where no tool fits, but less surely than where one does.

        Tools with undescribed parameters leave it less sure either way. Larger biases make it
        refuse casual requests.
        """
        schemas = [
            as_dict(s) for tool in tools for s in tool.parameters.get("properties", {}).values()
        ]
        return -3.7 if schemas and all("description" in schema for schema in schemas) else -2.8

    def describe(self, tool: ToolDefinition) -> dict[str, Any]:
        """Parameters by name, with Python's types: shorter than JSON Schema, and called better."""
        found = Parameters(tool.parameters)
        listed = {
            k: _parameter(as_dict(v), k in found.required) for k, v in found.properties.items()
        }
        shared: Schema = {
            k: tool.parameters[k] for k in ("$defs", "definitions") if k in tool.parameters
        }
        return {"name": tool.name, "description": tool.description, "parameters": listed, **shared}

    def write_tools(self, tools: Sequence[ToolDefinition]) -> str:
        return f"<tools>[{', '.join(map(self.write_tool, tools))}]</tools>"

    def preamble(
        self, instructions: str, tools: Sequence[ToolDefinition]
    ) -> tuple[str, Chat | None]:
        if not tools:
            return instructions, None
        own = f"{instructions}\n\n" if instructions else ""
        listed = f"These are the tools that you have access to:\n{self.write_tools(tools)}"
        return _GUIDE + own + listed, None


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

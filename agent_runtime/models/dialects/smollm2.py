"""SmolLM2: one JSON list of calls. Its template ignores tools, so the prompt is written here."""

from collections.abc import Sequence

from agent_runtime.messages import ToolSpec
from agent_runtime.models.dialects.dialect import Chat
from agent_runtime.models.dialects.generic import Generic


class SmolLM2(Generic):
    name = "smollm2"
    refusals = (
        "The query cannot be answered with the provided tools.",
        "The given question lacks the parameters required by the function.",
    )
    # All that is fixed comes before the tools, where the KV cache keeps it for every run.
    guide = (
        "You are an expert at calling functions. You get a question and the functions that you "
        "may use. Make one or more function calls, as many as the question needs. If no function "
        "fits the question, or it lacks a required parameter, say so and make no call.\n\n"
        "Write calls in exactly this format, with the right parameter types and no other text:\n"
        '<tool_call>[{"name": "first_function", "arguments": {"a": "value", "b": "value"}}, '
        "... (any further calls)]</tool_call>\n\n"
    )
    listing = "Your tools:\n{}"

    def recognises(self, template: str) -> bool:
        return "named SmolLM" in template and "tool" not in template

    def write_tools(self, tools: Sequence[ToolSpec]) -> str:
        return f"<tools>[{', '.join(map(self.write_tool, tools))}]</tools>"

    def preamble(self, instructions: str, tools: Sequence[ToolSpec]) -> tuple[str, Chat | None]:
        if not tools:
            return instructions, None
        own = f"{instructions}\n\n" if instructions else ""
        return self.guide + own + self.listing.format(self.write_tools(tools)), None

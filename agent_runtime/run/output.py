"""An agent's `output_type`: how the answer is constrained, described and read."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pydantic
import regex

from agent_runtime.errors import ConfigError, Refusal
from agent_runtime.models.model import AnswerFormat
from agent_runtime.tools.schema import (
    argument_fault,
    inline_references,
    schema_fault,
    with_formats_stated,
)

_LOOK_AROUND = regex.compile(
    r"(?P<literal>\\.|\[(?:\\.|[^]\\])*])"
    r"|(?P<look>\(\?<?[=!](?P<inside>(?:(?&literal)|[^()\\[]|\((?&inside)\))*)\))"
)


@dataclass(frozen=True)
class OutputSpec:
    """How an answer is constrained, described to the model, and turned into a value."""

    format: AnswerFormat | None = None
    instructions: str = ""
    read: Callable[[str], Any] = str
    """Raises `ValueError`, with words for the model, on what the grammar could not rule out."""

    def parse(self, text: str) -> Any:
        try:
            return self.read(text)
        except ValueError as error:
            raise Refusal(f"That answer is not valid: {error}\nAnswer again.") from None

    def accepts(self, text: str) -> bool:
        """Whether there is an output type, and `text` is a valid value of it."""
        with suppress(Refusal):
            self.parse(text)
            return self.format is not None
        return False


def output_for(kind: Any) -> OutputSpec:
    if isinstance(kind, OutputSpec):
        return kind
    if kind is None or kind is str:
        return OutputSpec()
    if type(kind).__module__.startswith("outlines."):
        return _compiled(_from_outlines(kind))
    if isinstance(kind, dict):
        return _from_schema(kind)
    try:
        adapter = pydantic.TypeAdapter(kind)
        return _json(inline_references(adapter.json_schema()), adapter.validate_json)
    except (pydantic.PydanticUserError, TypeError, NameError):
        raise ConfigError(
            f"output_type {kind!r} has no JSON form. Use a pydantic model, a dataclass, a plain "
            "type, a JSON Schema, or a Regex, Choice or CFG from outlines."
        ) from None


def _json(schema: dict[str, Any], read: Callable[[str], Any]) -> OutputSpec:
    shown = json.dumps(with_formats_stated(schema), ensure_ascii=False)
    instructions = f"Give your final answer as JSON with this schema: {shown}"
    return OutputSpec(AnswerFormat("json", schema), instructions, read)


def _from_schema(schema: dict[str, Any]) -> OutputSpec:
    if fault := schema_fault(schema):
        raise ConfigError(f"output_type cannot be used: {fault}.")

    def read(text: str) -> Any:
        value = json.loads(text)
        if fault := argument_fault(schema, value):
            raise ValueError(fault)
        return value

    return _json(schema, read)


def _compiled(output: OutputSpec) -> OutputSpec:
    """Refuse a pattern or a grammar that llguidance cannot compile, before any run."""
    from llguidance import LLMatcher

    from agent_runtime.models.formats.turn_grammar import answer_rule
    from agent_runtime.models.grammar.lark import LarkBuilder

    assert output.format
    lark = LarkBuilder({})
    source = lark.source(answer_rule(output.format, lark))
    failed, messages = LLMatcher.validate_grammar_with_warnings(source)
    if failed:
        raise ConfigError(f"output_type cannot be decoded. Simplify it: {messages[0][:300]}")
    return output


def _from_outlines(term: Any) -> OutputSpec:
    from outlines.types import dsl

    if isinstance(term, dsl.JsonSchema):
        return _from_schema(json.loads(term.schema))
    if isinstance(term, dsl.CFG):
        instructions = f"Give your final answer in this grammar:\n{term.definition}"
        return OutputSpec(AnswerFormat("lark", term.definition), instructions)
    if isinstance(term, dsl.Choice):
        items = {str(item): item for item in term.items}
        pattern = dsl.to_regex(dsl.Choice(list(items)))
        instructions = f"Your final answer is exactly one of: {', '.join(items)}"
        return OutputSpec(
            AnswerFormat("regex", pattern), instructions, lambda t: items[_matching(pattern, t)]
        )
    pattern = dsl.to_regex(term)
    instructions = f"Your final answer must match {pattern}"
    # A grammar cannot look around, so that part is checked after decoding.
    looser = _LOOK_AROUND.sub(lambda found: "" if found["look"] else found[0], pattern)
    return OutputSpec(AnswerFormat("regex", looser), instructions, partial(_matching, pattern))


def _matching(pattern: str, text: str) -> str:
    """A server may ignore the grammar that it was sent."""
    with suppress(regex.error, TimeoutError):
        if not regex.fullmatch(pattern, text, timeout=0.2):
            raise ValueError(f"it must match {pattern}")
    return text

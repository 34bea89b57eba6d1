"""The grammar of a turn: an answer, or up to 32 calls."""

from collections.abc import Sequence
from typing import Literal

from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.scalars import ANYTHING, literal, regex
from agent_runtime.models.model import AnswerFormat, GenerationParams

ThoughtMode = Literal["none", "optional", "open"]
"""Whether reasoning comes first. An open one was begun by the chat template."""
_TEXT = AnswerFormat("regex", "(?s:.+)")


def turn_grammar(
    dialect: CallFormat, params: GenerationParams, lark: LarkBuilder, thought: ThoughtMode
) -> str:
    marks, opener = dialect.thought, literal(dialect.opener)
    # The parser sees only text, so plain text must not spell what it takes for a thought or a call.
    no_thought = [f"~({literal(marks.start)} {ANYTHING})"] * (thought == "optional")
    prefaced = dialect.after_text is not None and not params.answer
    plain = [*no_thought]
    if prefaced or params.tools:
        plain.append(f"~({ANYTHING * prefaced} {opener} {ANYTHING})")
    options = []
    if not (params.tools and params.must_call):
        options.append(answer_rule(params.answer or _TEXT, lark, plain))
    if params.tools:
        opening = dialect.opener_rule(lark, params)
        if prefaced and not params.must_call:
            opening = lark.up_to(dialect.opener, [f"{ANYTHING} & {n}" for n in no_thought])
        options.append(f"{opening} {dialect.calls_rule(lark, params)}")
    start = f"({' | '.join(options)})"
    if thought == "none":
        return lark.source(start)
    rest = f"{lark.up_to(marks.end)} {literal(marks.gap) if marks.gap else ''}"
    first = rest if thought == "open" else f"({lark.tag(marks.start)} {rest})?"
    return lark.source(f"{first} {start}")


def answer_rule(answer: AnswerFormat, lark: LarkBuilder, limits: Sequence[str] = ()) -> str:
    if answer.kind == "json":
        return lark.json_value(answer.source, answer.source)
    if answer.kind == "regex":
        return lark.terminal(" & ".join([regex(answer.source), *limits]))
    return lark.rule(f"%lark {{\n{answer.source}\n}}")

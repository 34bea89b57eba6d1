"""The grammar of a turn: an answer, or up to 32 calls."""

from collections.abc import Sequence
from typing import Literal

from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.scalars import ANYTHING, literal, regex
from agent_runtime.models.model import AnswerFormat, GenerationParams

ThoughtMode = Literal["none", "optional", "open"]
"""Whether reasoning comes first. An open one was begun by the chat template."""
PLAN, ANSWER = "Thought: ", "Answer: "
"""What begins a turn's one-line plan, and the answer after it, where the profile asks for one."""
_TEXT = AnswerFormat("regex", "(?s:.+)")


def turn_grammar(
    dialect: CallFormat, params: GenerationParams, lark: LarkBuilder, thought: ThoughtMode
) -> str:
    if params.plan:
        turn = _planned_turn(dialect, params, lark)
    else:
        turn = _plain_turn(dialect, params, lark, thought)
    if thought == "none":
        return lark.source(turn)
    marks = dialect.thought
    # The runtime's own questions have no tokens to spare for a thought.
    most = 2 if params.summarising else dialect.profile.max_thought_characters
    rest = lark.up_to(marks.end, [regex(f"(?s:.{{0,{most}}})")] if most else [])
    rest = f"{rest} {literal(marks.gap)}" if marks.gap else rest
    first = rest if thought == "open" else f"({lark.tag(marks.start)} {rest})?"
    return lark.source(f"{first} {turn}")


def _plain_turn(
    dialect: CallFormat, params: GenerationParams, lark: LarkBuilder, thought: ThoughtMode
) -> str:
    # The parser sees only text, so plain text must not spell the start of a thought or a call.
    no_thought = (
        [f"~({literal(dialect.thought.start)} {ANYTHING})"] if thought == "optional" else []
    )
    prefaced = dialect.after_text is not None and not params.answer
    plain = [*no_thought]
    if prefaced or params.tools:
        plain.append(f"~({ANYTHING if prefaced else ''} {literal(dialect.opener)} {ANYTHING})")
    options = []
    if not (params.tools and params.must_call):
        options.append(answer_rule(params.answer or _TEXT, lark, plain))
    if params.tools:
        opening = dialect.opener_rule(lark, params)
        if prefaced and not params.must_call:
            opening = lark.up_to(dialect.opener, [f"{ANYTHING} & {n}" for n in no_thought])
        options.append(f"{opening} {dialect.calls_rule(lark, params)}")
    return f"({' | '.join(options)})"


def _planned_turn(dialect: CallFormat, params: GenerationParams, lark: LarkBuilder) -> str:
    line = lark.terminal(regex(rf"{PLAN}[^\n]{{1,{dialect.profile.plan_characters}}}\n"))
    options = []
    if params.tools:
        options.append(f"{dialect.opener_rule(lark, params)} {dialect.calls_rule(lark, params)}")
    if not params.must_call:
        options.append(f"{literal(ANSWER)} {answer_rule(params.answer or _TEXT, lark)}")
    return f"{line} ({' | '.join(options)})"


def answer_rule(answer: AnswerFormat, lark: LarkBuilder, limits: Sequence[str] = ()) -> str:
    if answer.kind == "json":
        return lark.json_value(answer.source, answer.source)
    if answer.kind == "regex":
        return lark.terminal(" & ".join([regex(answer.source), *limits]))
    return lark.rule(f"%lark {{\n{answer.source}\n}}")

"""The grammar of a turn: an answer, or up to 32 calls."""

from collections.abc import Sequence
from typing import Literal

from agent_runtime.models.dialects.dialect import Dialect
from agent_runtime.models.dialects.lark import Lark
from agent_runtime.models.dialects.scalars import ANYTHING, literal, regex
from agent_runtime.models.model import AnswerFormat, Rules

Thought = Literal["none", "optional", "open"]
"""Whether reasoning comes first. An open one was begun by the chat template."""
_TEXT = AnswerFormat("regex", "(?s:.+)")


def turn_grammar(dialect: Dialect, rules: Rules, lark: Lark, thought: Thought) -> str:
    marks, opener = dialect.thought, literal(dialect.opener)
    # The reader sees only text, so plain text must not spell what it takes for a thought or a call.
    no_thought = [f"~({literal(marks.start)} {ANYTHING})"] * (thought == "optional")
    prefaced = dialect.after_text is not None and not rules.answer
    plain = [*no_thought]
    if prefaced or rules.tools:
        plain.append(f"~({ANYTHING * prefaced} {opener} {ANYTHING})")
    options = []
    if not (rules.tools and rules.must_call):
        options.append(answer_rule(rules.answer or _TEXT, lark, plain))
    if rules.tools:
        opening = dialect.opener_rule(lark, rules)
        if prefaced and not rules.must_call:
            opening = lark.up_to(dialect.opener, [f"{ANYTHING} & {n}" for n in no_thought])
        options.append(f"{opening} {dialect.calls_rule(lark, rules)}")
    start = f"({' | '.join(options)})"
    if thought == "none":
        return lark.source(start)
    rest = f"{lark.up_to(marks.end)} {literal(marks.gap) if marks.gap else ''}"
    first = rest if thought == "open" else f"({lark.tag(marks.start)} {rest})?"
    return lark.source(f"{first} {start}")


def answer_rule(answer: AnswerFormat, lark: Lark, limits: Sequence[str] = ()) -> str:
    if answer.kind == "json":
        return lark.json_value(answer.source, answer.source)
    if answer.kind == "regex":
        return lark.terminal(" & ".join([regex(answer.source), *limits]))
    return lark.rule(f"%lark {{\n{answer.source}\n}}")

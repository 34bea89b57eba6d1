"""The grammar of a turn: an answer, or up to 32 calls."""

from typing import Literal

from agent_runtime.models.dialects.dialect import Dialect
from agent_runtime.models.dialects.lark import ANYTHING, Lark, literal, regex
from agent_runtime.models.model import AnswerFormat, Rules

Thought = Literal["none", "optional", "open"]
"""Whether reasoning comes first. An open one was begun by the chat template."""


def turn_grammar(dialect: Dialect, rules: Rules, lark: Lark, thought: Thought) -> str:
    options = []
    if not (rules.tools and rules.must_call):
        options.append(_answer(rules.answer, lark) if rules.answer else _text(dialect, lark))
    if rules.tools:
        calls = dialect.calls_rule(lark, rules)
        preface = not rules.must_call and not rules.answer
        options.append(
            f"{lark.up_to(dialect.opener) if preface else lark.tag(dialect.opener)} {calls}"
        )
    start = f"({' | '.join(options)})"
    if thought != "none":
        ending = f'{lark.up_to("</think>")} "\\n\\n"'
        start = (
            f"{ending} {start}"
            if thought == "open"
            else f"({lark.tag('<think>')} {ending})? {start}"
        )
    return lark.source(start)


def _text(dialect: Dialect, lark: Lark) -> str:
    """Any text that does not spell the start of a call."""
    return lark.terminal(f"/(?s:.+)/ & ~({ANYTHING} {literal(dialect.opener)} {ANYTHING})")


def _answer(answer: AnswerFormat, lark: Lark) -> str:
    if answer.kind == "json":
        return lark.json_value(answer.source, answer.source)
    if answer.kind == "regex":
        return lark.terminal(regex(answer.source))
    return lark.rule(f"%lark {{\n{answer.source}\n}}")

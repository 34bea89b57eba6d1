"""Stops calls whose ids were made up, and tells the model where the real ones come from."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from agent_runtime.errors import Refusal
from agent_runtime.messages import AssistantMessage, Call, ToolResultsMessage
from agent_runtime.retrieval.bm25 import terms
from agent_runtime.run.guards.turn import (
    ID_NAME,
    GuardContext,
    Skip,
    earlier_in_turn,
    looks_like_a_read,
    user_text,
)
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool

_CODE = re.compile(r"(?=.*[A-Za-z])(?=.*[\d_.@])[\w.@#:-]{3,64}")
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?(:\d\d)* ?([ap]m)?", re.IGNORECASE)
_FREE_TEXT = re.compile(
    r"text|body|message|content|subject|title|note|comment|summary|description|reason"
    r"|query|pattern|expression|code|command|script|path|file|^q$",
    re.IGNORECASE,
)
_TIME_WORDS = re.compile(
    r"\d|day\b|days\b|tomorrow|tonight|week|month|year|hour|minute|noon|night|morning|evening|now\b"
    r"|o'clock|later|earlier|next|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|[^\x00-\x7f]",
    re.IGNORECASE,
)
_AMOUNT_WORDS = re.compile(
    r"\d|\b(two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty|hundred"
    r"|thousand|dozen|half|double|twice|couple|total|sum|all|rest|up|down|max\w*|min\w*"
    r"|\w{3,}er|\w{2,}est)\b|[^\x00-\x7f]",
    re.IGNORECASE,
)
_ASK = "Ask me for it"
_PLACEHOLDERS = "new your the user here unknown example correct desired"
_CREATES = re.compile(r"create|add|new|make|register|insert|write|save|put|store", re.IGNORECASE)


class ArgumentGuard(Hook):
    """Refuses an id that stands nowhere in the conversation. Free text and computed values pass."""

    def __init__(self, context: GuardContext) -> None:
        self._context = context
        self._refused: set[str] = set()
        self._skipped_at = 0

    async def before_call(self, run: RunContext, call: Call) -> None:
        tool = self._context.find(call.name)
        if not tool:
            return
        if self._skipped_at == call.step:  # What follows a guess is seldom better.
            raise Skip("it follows a call that had to wait for a result.")
        others = [c for c in earlier_in_turn(run, call) if c.name != call.name]
        for name, value in scalars(call.arguments):
            if self._awaits_a_result(run, tool, name, value, others):
                self._skipped_at = call.step
                raise Skip("it needs a result that the model had not seen yet.")
            if _FREE_TEXT.search(name) and not ID_NAME.search(name):
                continue
            if self._is_known(run, tool, value, exactly=_is_placeholder(name, value)):
                continue
            if not (problem := await self._problem(run, tool, name, value)):
                continue
            if others:
                self._skipped_at = call.step
                raise Skip("it needs a result that the model had not seen yet.")
            # A model that insists may know better, and reading or creating does no harm.
            harmless = _CREATES.match(tool.name) or not await self._context.writes(tool)
            if call.signature in self._refused and harmless:
                return
            self._refused.add(call.signature)
            raise self._context.ask_the_user(problem) if _ASK in problem else Refusal(problem)

    def _awaits_a_result(
        self, run: RunContext, tool: Tool, name: str, value: str | int, others: list[Call]
    ) -> bool:
        """Whether it stands in for what an earlier call of the turn is about to return."""
        if not others:
            return False
        if isinstance(value, int):
            return self._is_an_id(name) and not self._is_known(run, tool, value, exactly=True)
        if _DATE_OR_TIME.fullmatch(value):
            return not _TIME_WORDS.search(user_text(run))
        sources = {source.name for source in suppliers(tool, name, self._context.offered())}
        return any(
            c.name in sources and value in c.arguments.values() and name not in c.arguments
            for c in others
        )

    def _is_an_id(self, name: str) -> bool:
        """A number is an id if it is called one, or if a tool that reads is named after it."""
        named = (
            tool.name for tool in self._context.offered() if looks_like_a_read(tool) is not False
        )
        return bool(ID_NAME.search(name) or set(terms(name)) & set(terms(" ".join(named))))

    async def _problem(
        self, run: RunContext, tool: Tool, name: str, value: str | int
    ) -> str | None:
        source, shown = (
            source_of(tool, name, self._context.offered()),
            json.dumps(value, ensure_ascii=False),
        )
        is_code = isinstance(value, str) and _CODE.fullmatch(value)
        if isinstance(value, str) and not value.strip():
            return None
        if isinstance(value, str) and _DATE_OR_TIME.fullmatch(value):
            # It is worked out from words, so only a request with none at all is suspect.
            unasked = not _TIME_WORDS.search(user_text(run)) and await self._context.writes(tool)
            return f"I gave no {name}. {_ASK}." if unasked else None
        if is_code and not source and "@" in str(value):
            source = source_of(tool, "email", self._context.offered())
        if source and (
            ID_NAME.search(name) or is_code or (isinstance(value, int) and self._is_an_id(name))
        ):
            return f"{shown} is a guess. Get the real {name} from {source}."
        computed = isinstance(value, int) and (
            value in (0, 1) or _AMOUNT_WORDS.search(user_text(run))
        )
        if not computed and await self._context.writes(tool):
            where = f"Get it from {source}" if source else _ASK
            return f"nobody gave {shown} as the {name}. {where}."
        return None

    def _is_known(self, run: RunContext, tool: Tool, value: str | int, *, exactly: bool) -> bool:
        """Whether the run has seen it. A phrase needs its numbers and half of its words."""
        texts = [self._context.instructions, tool.description, json.dumps(tool.parameters)]
        for message in run.messages:
            if isinstance(message, ToolResultsMessage):
                # An error often echoes the made-up value.
                texts += [c.output for c in message.calls if c.status == "ok"]
                texts += [
                    c.error or ""
                    for c in message.calls
                    if c.status == "error" and str(value) not in c.signature
                ]
            elif not isinstance(message, AssistantMessage):
                if message.media:  # It may have been read off a picture.
                    return True
                texts += [message.text, *(document.text for document in message.documents)]
        text = "\n".join(texts).casefold()
        if stands_in(text, value):
            return True
        words = terms(value) if isinstance(value, str) and not _CODE.fullmatch(value) else []
        if not all(
            stands_in(text, number) or stands_in(text, int(number[:18]))
            for number in re.findall(r"\d+", str(value))
        ):
            return False
        return bool(words) and not exactly and 2 * sum(word in text for word in words) >= len(words)


def source_of(tool: Tool, parameter: str, tools: Sequence[Tool]) -> str:
    """The tools that seem to give `parameter`, in words. Empty if none does."""
    found = suppliers(tool, parameter, tools)
    if not found:
        return ""
    first = found[0]
    needs = (name for name in first.parameters.get("required", ()) if ID_NAME.search(name))
    others = [t for t in tools if t is not tool]
    before = next((s[0] for name in needs if (s := suppliers(first, name, others))), None)
    return f"{before.name}, then {first.name}" if before else " or ".join(t.name for t in found)


def suppliers(tool: Tool, parameter: str, tools: Sequence[Tool]) -> list[Tool]:
    """Up to two tools that speak of what `parameter` names, and do not need it themselves."""
    subject = set(terms(ID_NAME.sub(lambda m: m[0][0] if m[3] else "", parameter)))
    own = set(terms(tool.name)[1:])

    def score(other: Tool) -> int:
        named, said = set(terms(other.name)), set(terms(other.description))
        exact = parameter in other.description
        return 3 * exact + 2 * bool(named & subject) + bool(said & subject)

    usable = [
        other
        for other in tools
        if other is not tool
        and parameter not in other.parameters.get("required", ())
        and looks_like_a_read(other) is not False
    ]
    if not any(map(score, usable)) and ID_NAME.search(parameter):
        subject = own  # As for `get_user(account_id)`, or a bare `id`.
    best = max(map(score, usable), default=0)
    return [other for other in usable if best and score(other) == best][:2]


def scalars(value: Any, name: str = "") -> Iterator[tuple[str, str | int]]:
    """Each string and whole number in the arguments, with the name nearest to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from scalars(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from scalars(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield name, value


def _is_placeholder(name: str, value: str | int) -> bool:
    """As in `address="new address"`, which only describes what the model does not know."""
    words = set(terms(str(value)))
    is_plain = not re.search(r"\d", str(value))
    return (
        is_plain and bool(words & set(terms(name))) and words <= {*terms(f"{name} {_PLACEHOLDERS}")}
    )


def stands_in(text: str, value: str | int) -> bool:
    if isinstance(value, int):  # Also as in "12th", "5kg" and "1,200".
        forms = {str(abs(value)), f"{abs(value):,}"}
        return any(form in text and re.search(rf"(?<!\d){form}(?!\d)", text) for form in forms)
    wanted = value.casefold()
    return wanted in text and bool(re.search(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])", text))

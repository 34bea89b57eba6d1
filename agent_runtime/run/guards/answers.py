"""Refuses an answer that claims work which was not done, or that stops while a tool could help."""

import re

from agent_runtime.errors import Refusal
from agent_runtime.messages import AssistantMessage, ToolResultsMessage
from agent_runtime.retrieval.bm25 import terms
from agent_runtime.run.guards.turn import (
    READ_VERBS,
    GuardContext,
    has_failed,
    looks_like_a_read,
)
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext
from agent_runtime.tools.search_text import is_question

_CLAIM = re.compile(
    r"\b(?:I(?:'ve| have)?(?: now| just| also| successfully)?"
    r"|(?:has|have) (?:now )?been(?: successfully)?|(?:is|are) now)"
    r" (\w+ed|sent|set|put|made|paid|written|wrote|lent|given|gave)\b"
)
_ANNOUNCES = re.compile(
    r"\b(?:I(?:'ll| will| am going to| need to| should| must)|[Ll]et me|[Ll]et's)(?: now| first)?"
    r" (?!know|need|ask|not|be\b|inform|tell)(\w+)"
)
_HEDGED = re.compile(r"\?|\b(if|once|when|please|let me know)\b", re.IGNORECASE)
_ASKS_FOR_AN_ID = re.compile(r"\b(ids?|key|identifier)\b|_id\b", re.IGNORECASE)
_GIVES_UP = re.compile(
    r"\?|\b(unable|cannot|can't|couldn't|could not"
    r"|don't have|do not have|not found|does not exist|please)\b",
    re.IGNORECASE,
)
_GIVES_A_REASON = re.compile(
    r"\?|n't\b|\b(no|not|nothing|cannot|unable|never|please|already)\b", re.I
)
_NOT_WRITES = {*terms(" ".join(READ_VERBS)), *terms("checked verified confirmed used tried")}


class AnswerGuard(Hook):
    """Compares a reply that has no calls with what the run really did. It reads only English.

    Each push to go on is made once, so the model can always end by asking the user.
    """

    def __init__(self, context: GuardContext) -> None:
        self._context = context
        self._pushed: set[str] = set()

    async def after_turn(self, run: RunContext, reply: AssistantMessage) -> None:
        if reply.calls or reply.cut_off or run.purpose != "turn" or not self._context.offered():
            return
        if claim := await self._false_claim(run, reply.text):
            self._context.must_call = not self._once("claim")
            raise Refusal(
                f"No call has {claim} anything, so that is not true yet. "
                "If my request needs it, make the call now. If not, say what you really did."
            )
        if (undone := await self._undone_write(run, reply.text)) and self._once("undone"):
            raise Refusal(f"{undone} has not been done. If my request calls for it, call it now.")
        announced = _ANNOUNCES.search(reply.text) and not _HEDGED.search(reply.text)
        if announced and len(reply.text) < 400 and self._once("announced"):
            self._context.must_call = True
            raise Refusal("Do that now, with a call.")
        if _GIVES_UP.search(reply.text) and (untried := self._context.untried_lookups(run)):
            names = " or ".join(tool.name for tool in untried)
            if _ASKS_FOR_AN_ID.search(reply.text) and self._once("id"):
                raise Refusal(f"I do not know any ids. Look it up with {names} if you can.")
            if run.calls and has_failed(run.calls[-1]) and self._once("error"):
                raise Refusal(f"Before you give up, see whether {names} can help.")

    async def _undone_write(self, run: RunContext, text: str) -> str | None:
        """A write that the request names, if none has been made and the reply gives no reason."""
        if _GIVES_A_REASON.search(text) or is_question(run.request):
            return None
        done, asked = {c.name for c in run.calls if not has_failed(c)}, set(terms(run.request))
        writes = [tool for tool in self._context.offered() if looks_like_a_read(tool) is not True]
        for tool in writes:
            verbs = {*terms(tool.name)[:1], *terms(tool.description)[:1]}
            if verbs & asked and await self._context.writes(tool):
                made = [await self._context.writes(t) for t in writes if t.name in done]
                return None if any(made) else tool.name
        return None

    def _once(self, kind: str) -> bool:
        is_first = kind not in self._pushed
        self._pushed.add(kind)
        return is_first

    async def _false_claim(self, run: RunContext, text: str) -> str | None:
        """The verb of a change that the reply reports, and that no call has made."""
        results = (m for m in run.messages if isinstance(m, ToolResultsMessage))
        done = [call for message in results for call in message.calls if not has_failed(call)]
        used = {call.name for call in done}
        for verb in _CLAIM.findall(text):
            stem = set(terms(verb))
            if stem <= _NOT_WRITES or any(verb in call.report[:4000].lower() for call in run.calls):
                continue  # It may be a state that a tool reported, as in "has been shipped".
            tools = self._context.offered()
            named = [t for t in tools if stem & set(terms(f"{t.name} {t.description[:40]}"))]
            if not named and not stem & set(terms(run.request)):
                continue
            writes = [t for t in named or tools if await self._context.writes(t)]
            ran_code = any({"code", "command"} & call.arguments.keys() for call in done)
            if writes and not ran_code and used.isdisjoint(tool.name for tool in writes):
                return str(verb)
        return None

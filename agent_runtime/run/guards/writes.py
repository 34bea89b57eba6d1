"""Stops calls that repeat a sibling, and writes that come before their evidence."""

import re
from collections.abc import Sequence

from agent_runtime.errors import Refusal
from agent_runtime.messages import Call, UserMessage
from agent_runtime.retrieval.bm25 import terms
from agent_runtime.retrieval.proximity import clip
from agent_runtime.run.guards.choices import unfounded_choice
from agent_runtime.run.guards.notes import leads
from agent_runtime.run.guards.turn import (
    CONDITION,
    GuardContext,
    Skip,
    earlier_in_turn,
    has_failed,
    looks_like_a_read,
    write_verbs,
)
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool

_REPEATS = re.compile(r"\b(twice|thrice|times|again|same|two|three|\d+ ?x)\b", re.I)


_FALLBACK = re.compile(
    r"\bif\b[^.?]*\b(fails?|too late|(can't|cannot|\w+n't (work|possible)))\b", re.I
)
_ONLY_ASKS = re.compile(
    r"(\W*|(in|for|of|on|at|out of)\b[^?]*, )(what|who|where|when|which|how|why)\b"
    r"(?!.*\b(and (?!wh|how)|then|if|please)\b)[^?]*\?",
    re.IGNORECASE | re.DOTALL,
)


def unasked_writes(request: str, tools: Sequence[Tool]) -> set[str]:
    """For a request that is only a question, the evident writes that it does not mention."""
    if not _ONLY_ASKS.match(request) or not any(map(looks_like_a_read, tools)):
        return set()
    asked = set(terms(request))
    writes = (tool.name for tool in tools if looks_like_a_read(tool) is False)
    return {name for name in writes if asked.isdisjoint(write_verbs(name) or terms(name))}


class DuplicateGuard(Hook):
    """Drops a call that the same turn has already made, unless the request asks for repeats."""

    async def before_call(self, run: RunContext, call: Call) -> None:
        siblings = earlier_in_turn(run, call)
        twin = any(other.signature == call.signature for other in siblings)
        if twin and not _REPEATS.search(run.request):
            raise Skip("this turn has already made that call.")


class WriteGuard(Hook):
    """Lets a write run only after its evidence has been seen, and if the request asks for it."""

    def __init__(self, context: GuardContext, benefit_of_doubt: float) -> None:
        self._context, self._benefit_of_doubt = context, benefit_of_doubt
        self._doubted: dict[str, int] = {}
        """The step at which each tool was refused."""
        self._warned_at: int | None = None
        self._unsure_at: int | None = None

    async def before_call(self, run: RunContext, call: Call) -> None:
        tool = self._context.find(call.name)
        if not tool or {"code", "command"} & call.arguments.keys():
            return  # Nothing short of running it tells what code does.
        if not await self._context.writes(tool):
            return
        earlier = [c for c in run.calls if c.step < call.step and not has_failed(c)]
        if earlier and earlier[-1].signature == call.signature and not _REPEATS.search(run.request):
            raise Refusal("you have just done that, and it worked.")
        if _FALLBACK.search(run.request):
            if earlier_in_turn(run, call):
                raise Skip("it may depend on whether an earlier call works.")
        elif CONDITION.search(run.request):
            self._check_evidence(run, call)
        else:
            self._check_choice(run, call)
        # The question is a weak test, so it only makes the model think twice.
        insists = self._doubted.get(tool.name, call.step) < call.step
        if not insists and not await self._is_asked_for(run, tool):
            self._doubted[tool.name] = call.step
            raise Refusal(
                f"I did not ask for {tool.name}. Read my request again: {run.request[:300]}"
            )

    async def _is_asked_for(self, run: RunContext, tool: Tool) -> bool:
        if tool.name in unasked_writes(run.request, self._context.offered()):
            return False
        return await self._context.ask(_question(run, tool), self._benefit_of_doubt)

    def _check_choice(self, run: RunContext, call: Call) -> None:
        choice = unfounded_choice(run, call)
        # Between namesakes there is nothing to reason from, so insisting does not help.
        if choice and (choice.namesakes or self._unsure_at in (None, call.step)):
            self._unsure_at = call.step
            reason = f"I did not say which: {choice.options}. Ask me which one I mean."
            raise self._context.ask_the_user(reason) if choice.namesakes else Refusal(reason)

    def _check_evidence(self, run: RunContext, call: Call) -> None:
        if any(other.name != call.name for other in earlier_in_turn(run, call)):
            raise Skip("it may depend on a result that the model had not seen yet.")
        seen = [other for other in run.calls if other.step < call.step]
        unread = leads(self._context, run, seen)
        if (unread or not any(c.status in ("ok", "error") for c in seen)) and self._warned_at in (
            None,
            call.step,
        ):
            self._warned_at = call.step
            with_what = f" with {unread[0].name}" if unread else ", if a tool can tell"
            raise Refusal(f"my request has a condition. Check it first{with_what}.")


def _question(run: RunContext, tool: Tool) -> str:
    asked = [m.text for m in run.messages if isinstance(m, UserMessage) and not m.from_runtime]
    request = " ".join(
        asked[-2:] if len(run.request) < 40 else asked[-1:]
    )  # As after "Yes, do it."
    action = f"{tool.name.replace('_', ' ')} ({tool.description.partition(chr(10))[0]})"
    return (
        f"Request: {clip(request)}\nAction: {action}\n\nIs this kind of action part of the request?"
    )

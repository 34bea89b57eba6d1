"""What the guards know of the turn in progress and of its tools."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from agent_runtime.errors import Refusal
from agent_runtime.messages import Call, UserMessage
from agent_runtime.retrieval.bm25 import split_identifiers, terms
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool

_READING = """get list find search read look lookup show describe fetch query view count
    calculate compute convert track inspect browse retrieve estimate compare preview"""
_WRITING = """add append apply approve archive assign book buy cancel change charge clear close
    commit copy create delete deploy disable drop edit enable grant insert install kill lock mark
    merge move notify pay place post publish push put reboot refund register reject remove rename
    renew reply reschedule reserve reset restart restore revoke save schedule sell send set start
    stop submit switch toggle transfer turn unlock update upload withdraw write"""
ID_NAME = re.compile(r"(?i:(^|[_-])(id|key|uuid|sku|sha|ref)s?)$|[a-z](Id|ID|Key|Ref)s?$")
SEARCH_TERM = re.compile(r"query|text|name|title|term|keyword|search|pattern|^q$", re.IGNORECASE)
CONDITION = re.compile(
    r"\b(if|unless|whose|whichever|otherwise|provided|in case|as long as|depending)\b", re.I
)
_RETURNED_ERROR = re.compile(r"\W*(error|not found|unknown|invalid)\b", re.IGNORECASE)
READ_VERBS, _WRITE_VERBS = frozenset(_READING.split()), frozenset(_WRITING.split())


class Skip(Refusal):
    """Drops a call from its turn without telling the model, which can write it again later."""


@dataclass
class GuardContext:
    """The guards' view of a run."""

    instructions: str
    offered: Callable[[], Sequence[Tool]]
    """The tools that the current turn may call, without the runtime's own."""
    ask: Callable[[str, float], Awaitable[bool]]
    """Puts a yes-or-no question to the model, with a logit bias towards yes."""
    must_call: bool = False
    """The next turn must call a tool."""
    withheld: set[str] = field(default_factory=set)
    """Tools that the next turn may not call."""
    _writes: dict[Tool, bool] = field(default_factory=dict)

    def find(self, name: str) -> Tool | None:
        return next((tool for tool in self.offered() if tool.name == name), None)

    def ask_the_user(self, reason: str) -> Refusal:
        """A refusal after which the model can only answer, and so puts its question."""
        self.withheld |= {tool.name for tool in self.offered()}
        return Refusal(reason)

    def untried_lookups(self, run: RunContext) -> list[Tool]:
        """Reads that need at most words to search for, and that the run has not called."""
        used = {call.name for call in run.calls}
        return [
            tool
            for tool in self.offered()
            if tool.name not in used
            and looks_like_a_read(tool)
            and all(map(SEARCH_TERM.search, tool.parameters.get("required", ())))
        ][:3]

    async def writes(self, tool: Tool) -> bool:
        """Whether `tool` changes anything. Where its words do not tell, the model is asked."""
        if (reads := looks_like_a_read(tool)) is not None:
            return not reads
        if tool not in self._writes:
            self._writes[tool] = await self.ask(
                f"The function {tool.name}: {tool.description[:300]}\n\n"
                "Is it an action that changes or sends something, rather than one that only gives "
                "information?",
                0,
            )
        return self._writes[tool]


def looks_like_a_read(tool: Tool) -> bool | None:
    """By its marks, or the verb that begins its name or description. None if they do not tell."""
    if tool.read_only or tool.needs_approval:
        return tool.read_only
    name = re.findall(r"[a-z]+", split_identifiers(tool.name).lower())
    said = re.findall(r"[a-z]+", tool.description.lower())[:2]
    if name[-1:] in (["info"], ["details"]) or (
        _WRITE_VERBS.isdisjoint(name) and READ_VERBS & {*name[:2]}
    ):
        return True
    # A server's tools often have a prefix before the verb, as in `git_commit`.
    verbs = name[:1] if tool.lane is None else name[:2]
    for word in (*verbs, *(word.removesuffix("s") for word in said[:1])):
        if word in READ_VERBS or word in _WRITE_VERBS:
            return word in READ_VERBS
    return None


def write_verbs(name: str) -> list[str]:
    """The stems of the words in a tool's name that mean a change."""
    return terms(" ".join(_WRITE_VERBS.intersection(split_identifiers(name).lower().split())))


def begins_with_a_write_verb(name: str) -> bool:
    return not _WRITE_VERBS.isdisjoint(split_identifiers(name).lower().split()[:1])


def has_failed(call: Call) -> bool:
    """Many tools return their errors as text."""
    return call.error is not None or bool(
        len(call.output) < 200 and _RETURNED_ERROR.match(call.output)
    )


def user_text(run: RunContext) -> str:
    """All that the user has said in the conversation."""
    return "\n".join(
        m.text for m in run.messages if isinstance(m, UserMessage) and not m.from_runtime
    )


def earlier_in_turn(run: RunContext, call: Call) -> list[Call]:
    """The calls written before `call` in its turn, whose results the model has not seen."""
    turn = [other for other in run.calls if other.step == call.step]
    return turn[: next((n for n, other in enumerate(turn) if other.id == call.id), 0)]

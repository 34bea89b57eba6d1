"""Finds a write that picks one of several listed records, with nothing to tell them apart."""

import re
from dataclasses import dataclass

from agent_runtime.messages import Call
from agent_runtime.retrieval.bm25 import terms
from agent_runtime.run.guards.arguments import scalars, stands_in
from agent_runtime.run.guards.turn import SEARCH_TERM, user_text
from agent_runtime.run_context import RunContext

_EVERY_OR_EXTREME = re.compile(r"\b(all|every\w*|each|both|any|first|last|\w{2,}est|most)\b", re.I)
_RECORD = re.compile(r"\{[^{}]*}")
_VALUE = re.compile(r': (?:"([^"]*)"|(\d+))')
_MAX_LISTING = 8000


@dataclass(frozen=True)
class UnfoundedChoice:
    """The records that a write chose among."""

    options: str
    namesakes: bool
    """A search for a name matched them all."""


def unfounded_choice(run: RunContext, call: Call) -> UnfoundedChoice | None:
    if _EVERY_OR_EXTREME.search(run.request):
        return None
    said = user_text(run).casefold()
    used = {str(value) for _, value in scalars(call.arguments) if not stands_in(said, value)}
    for n, listing in enumerate(run.calls):
        found = _RECORD.findall(listing.output) if len(listing.output) < _MAX_LISTING else []
        records = [[text or number for text, number in _VALUE.findall(record)] for record in found]
        chosen = [record for record in records if used & {*record}]
        if len(records) < 2 or len(chosen) != 1:
            continue
        later = (other for other in run.calls[n + 1 :] if other.status == "ok")
        if any(str(value) in chosen[0] for c in later for _, value in scalars(c.arguments)):
            continue  # The model looked closer at it, and may have its reasons.
        own, others = _words(chosen), _words([r for r in records if r is not chosen[0]])
        searched = (
            str(v).casefold() for k, v in listing.arguments.items() if SEARCH_TERM.search(k)
        )
        query = next(searched, "")
        if (own - others) & _words([[said]]) or query in map(str.casefold, chosen[0]):
            return None
        names = [next((v for v in r if query and query in v.casefold()), "") for r in records]
        labels = names if all(names) else [" ".join(record[:2]) for record in records]
        return UnfoundedChoice(" or ".join(labels[:5]), all(names))
    return None


def _words(records: list[list[str]]) -> set[str]:
    text = " ".join(value for record in records for value in record)
    return {*terms(text), *re.findall(r"\d+", text)}

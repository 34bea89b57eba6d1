"""Writes the note that follows a turn's results, to point a small model at its next step."""

import re
from collections.abc import Sequence

from agent_runtime.messages import Call
from agent_runtime.models.profile import ModelProfile
from agent_runtime.retrieval.bm25 import terms
from agent_runtime.run.guards.arguments import scalars, source_of, stands_in
from agent_runtime.run.guards.totals import totals
from agent_runtime.run.guards.turn import CONDITION, GuardContext, has_failed, looks_like_a_read
from agent_runtime.run_context import RunContext
from agent_runtime.tools.search_text import is_question
from agent_runtime.tools.tool import Tool

_MAX_REMINDER = 300
_EMPTY = re.compile(r'(\{"\w+": )?\[\].{0,20}')
_NEXT = re.compile(r'"(next\w+)": ("[^"]+"|\d+)')
_NOT_FOUND = re.compile(r"not ?found|no \w+ with|no such|unknown|exist|invalid|KeyError|404", re.I)


def step_note(
    profile: ModelProfile, context: GuardContext, run: RunContext, calls: Sequence[Call]
) -> str:
    """The note for the step that made `calls`. Often it is empty."""
    lines = []
    if profile.suggest_tools:
        lines += [way for call in calls for way in _other_ways(context, run, call)]
        lines += [page for call in calls for page in _next_page(context, call)]
        latest = run.calls if all(map(has_failed, calls)) else calls
        lines += [f"{tool.name} can tell more." for tool in leads(context, run, latest)]
    if profile.compute_totals:
        lines += totals(run.request, run.calls, calls)
    if profile.repeat_request and len(run.request) <= _MAX_REMINDER:
        lines.append(f"My request was: {run.request}")
    return "\n".join(dict.fromkeys(lines))


def _other_ways(context: GuardContext, run: RunContext, call: Call) -> list[str]:
    """For a call that found nothing: drop its filter, or get its values from another tool."""
    tool = context.find(call.name)
    if not tool or not (has_failed(call) or _EMPTY.fullmatch(call.output)):
        return []
    found = "\n".join(other.output for other in run.calls if not has_failed(other))
    unseen = [
        name for name, value in scalars(call.arguments) if not stands_in(found.casefold(), value)
    ]
    if unseen and not tool.parameters.get("required") and looks_like_a_read(tool):
        return [f"Call {tool.name} with no arguments, and look through what it gives."]
    if has_failed(call) and not _NOT_FOUND.search(call.report):
        return []
    for name, value in scalars(call.arguments):
        # A label was given for an id, which usually begins the same record or line.
        record = re.search(
            rf'(?m)(?:^|{{"\w+": "?)([\w.-]*\d[\w.-]*)[^{{}}\n]*\b{re.escape(str(value))}\b',
            found[-8000:],
        )
        if record and has_failed(call) and not re.search(r"\d", str(value)):
            return [f"The {name} for {value} is {record[1]}."]
    for name in unseen:
        if len(seen := {*re.findall(rf'"{re.escape(name)}": ("[^"]+"|\d+)', found)}) == 1:
            return [f"The {name} is {seen.pop()}."]
    sources = {name: source_of(tool, name, context.offered()) for name in unseen}
    if has_failed(call) and any(sources.values()):
        return [
            f"A valid {name} comes from {source}." for name, source in sources.items() if source
        ]
    others = " or ".join(other.name for other in context.untried_lookups(run))
    return [f"Nothing was found. Try {others} instead."] if others else []


def _next_page(context: GuardContext, call: Call) -> list[str]:
    """For a result with a field such as `next_cursor`, the call that gives the rest."""
    tool = context.find(call.name)
    for key, value in _NEXT.findall(call.output[:500] + call.output[-500:]):
        for name in tool.parameters.get("properties", ()) if tool else ():
            if set(terms(name)) & set(terms(key)) - {"next"}:
                return [f"That is only the first part. Call {call.name} again with {name}={value}."]
    return []


def leads(context: GuardContext, run: RunContext, calls: Sequence[Call]) -> list[Tool]:
    """Unused reads that take a field of these results, and may hold what the request needs."""
    used = {call.name for call in run.calls if not has_failed(call)}
    fields, shown = set[str](), ""
    for call in (call for call in calls if not has_failed(call)):
        shown += call.output[:4000]
        keys = {
            term for key in re.findall(r'"([\w-]+)":', call.output[:4000]) for term in terms(key)
        }
        fields |= keys | set(terms(call.name)) if keys & {"id", "key"} else keys
    missing = set(terms(run.request)) - set(terms(f"{shown} {' '.join(used)}"))
    wants_facts = is_question(run.request) or bool(CONDITION.search(run.request))

    def is_lead(tool: Tool) -> bool:
        needs = [set(terms(name)) - {"id", "key"} for name in tool.parameters.get("required", ())]
        words = set(terms(f"{tool.name} {tool.description}"))
        return (
            tool.name not in used
            and looks_like_a_read(tool) is not False
            and bool(needs)
            and all(need & fields for need in needs)
            and bool(missing & words or (wants_facts and words & {"detail", "info", "field"}))
        )

    return list(filter(is_lead, context.offered()))[:2]

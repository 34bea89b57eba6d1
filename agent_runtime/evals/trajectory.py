"""A conversation as ATIF, the trajectory format of Harbor and Terminal-Bench.

ATIF has one timestamp a step and no field for a failed call. Those go in `extra`, where the HTML
report finds them: Unix times on steps and calls, and `failed` on results.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import pairwise
from typing import Any

from agent_runtime.events import to_jsonable
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Message,
    ToolResultsMessage,
    Usage,
    UserMessage,
)

Json = dict[str, Any]


def to_atif(
    messages: Iterable[Message], *, session: str, model: str, instructions: str = ""
) -> Json:
    """Plain data for `json.dumps`. Texts are whole, but attachments are only mentioned."""
    messages = list(messages)
    steps = list(_steps(messages))
    if instructions or not steps:  # ATIF allows no empty trajectory.
        steps.insert(0, {"source": "system", "message": instructions})
    totals = {f"total_{name}": value for name, value in _metrics(usage_of(messages)).items()}
    trajectory = {
        "schema_version": "ATIF-v1.8",
        "session_id": session,
        "agent": {
            "name": "agent-runtime",
            "version": version("agent-runtime"),
            "model_name": model,
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {**totals, "total_steps": len(steps)},
    }
    # Strict readers refuse NaN and lone surrogates, and a model or a tool can write either.
    text = json.dumps(trajectory, ensure_ascii=False, default=to_jsonable)
    plain: Json = json.loads(text.encode(errors="replace"), parse_constant=str)
    return plain


def usage_of(messages: Iterable[Message]) -> Usage:
    return sum((m.usage for m in messages if isinstance(m, AssistantMessage)), Usage())


def _steps(messages: list[Message]) -> Iterator[Json]:
    for index, (message, following) in enumerate(pairwise([*messages, None])):
        if isinstance(message, UserMessage):
            yield _request(message)
        elif isinstance(message, AssistantMessage):
            yield _turn(
                message, following if isinstance(following, ToolResultsMessage) else None, index
            )
        elif message and not (index and isinstance(messages[index - 1], AssistantMessage)):
            yield _turn(AssistantMessage(""), message, index)


def _request(user: UserMessage) -> Json:
    media = f"\n[{len(user.media)} image(s) or sound(s)]" if user.media else ""
    documents = "".join(f"\n[Attached: {document.name}]" for document in user.documents)
    return {
        "timestamp": _iso(user.time),
        "source": "system" if user.from_runtime else "user",
        "message": user.text + media + documents,
    }


def _turn(reply: AssistantMessage, results: ToolResultsMessage | None, index: int) -> Json:
    step: Json = {"source": "agent", "message": reply.text, "metrics": _metrics(reply.usage)}
    if reply.thought:
        step["reasoning_content"] = reply.thought
    if reply.timing:
        step |= {"timestamp": _iso(reply.timing.started), "extra": {"timing": asdict(reply.timing)}}
    made = results.calls if results else [Call(call.name, call.arguments) for call in reply.calls]
    calls = [(call.id or f"call_{index}_{number}", call) for number, call in enumerate(made)]
    if calls:
        step["tool_calls"] = [_call(id, call) for id, call in calls]
    if calls and results:
        step["observation"] = {"results": [_result(id, call) for id, call in calls]}
    return step


def _call(id: str, call: Call) -> Json:
    times = {"extra": {"started": call.started, "seconds": call.seconds}} if call.started else {}
    return {"tool_call_id": id, "function_name": call.name, "arguments": call.arguments, **times}


def _result(id: str, call: Call) -> Json:
    failed = {} if call.error is None else {"extra": {"failed": True}}
    return {"source_call_id": id, "content": call.report, **failed}


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.output_tokens,
        **({"cost_usd": usage.cost} if usage.cost else {}),
    }


def _iso(unix: float) -> str:
    return datetime.fromtimestamp(unix, UTC).isoformat(timespec="milliseconds")

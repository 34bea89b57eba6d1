"""An ATIF trajectory's steps, as the page shows them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_runtime.messages import Timing


@dataclass(frozen=True)
class ReportCall:
    """A tool call and its result, as text for the page."""

    name: str
    arguments: str
    result: str
    failed: bool
    started: float | None
    seconds: float


@dataclass(frozen=True)
class ReportStep:
    """A message or a model turn, with its calls, as text for the page."""

    number: int
    source: str
    text: str
    timestamp: str
    metrics: Mapping[str, Any]
    timing: Timing | None
    calls: list[ReportCall]

    @property
    def texts(self) -> list[str]:
        return [self.text, *(text for c in self.calls for text in (c.arguments, c.result))]


def read_steps(trajectory: Mapping[str, Any] | None) -> list[ReportStep]:
    return [_step(step) for step in (trajectory["steps"] if trajectory else ())]


def totals(steps: Sequence[ReportStep]) -> dict[str, int]:
    calls = [call for step in steps for call in step.calls]
    return {
        "turns": sum(step.source == "agent" for step in steps),
        "calls": len(calls),
        "failed calls": sum(call.failed for call in calls),
        "tokens in": sum(step.metrics.get("prompt_tokens") or 0 for step in steps),
        "tokens out": sum(step.metrics.get("completion_tokens") or 0 for step in steps),
    }


def _step(step: Mapping[str, Any]) -> ReportStep:
    results = {r.get("source_call_id"): r for r in _part(step, "observation").get("results", ())}
    timing = _part(step, "extra").get("timing")
    return ReportStep(
        step["step_id"],
        step["source"],
        _text(step["message"]),
        step.get("timestamp") or "",
        _part(step, "metrics"),
        Timing(**timing) if timing else None,
        [_call(c, results.get(c["tool_call_id"], {})) for c in step.get("tool_calls") or ()],
    )


def _call(call: Mapping[str, Any], result: Mapping[str, Any]) -> ReportCall:
    times = _part(call, "extra")
    return ReportCall(
        call["function_name"],
        "\n".join(f"{name}: {_text(value)}" for name, value in call["arguments"].items()),
        _text(result.get("content") or "(no result)"),
        bool(_part(result, "extra").get("failed")),
        times.get("started"),
        times.get("seconds", 0.0),
    )


def _part(item: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return item.get(key) or {}


def _text(value: object) -> str:
    """A string stays raw, so that a script reads as one."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

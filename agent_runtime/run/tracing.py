"""OpenTelemetry spans, by the GenAI conventions. They cost nothing until an SDK is set up."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace

from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Message,
    Prompt,
    Result,
    ToolResultsMessage,
    Usage,
)
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_tracer = trace.get_tracer("agent_runtime")


class TracingHook(Hook):
    """Opens a span for the run, each turn and each call, and records how each ended."""

    def __init__(self, model: str, conversation: str) -> None:
        self._model, self._conversation = model, conversation

    @contextmanager
    def around(self, run: RunContext, work: Prompt | Call | None) -> Iterator[None]:
        known = {"provider.name": "agent_runtime", "request.model": self._model}
        if isinstance(work, Call):
            operation, subject = "execute_tool", work.name
            known = {"tool.name": work.name, "tool.call.id": work.id, "tool.type": "function"}
        elif isinstance(work, Prompt):
            operation, subject = "chat", self._model
        else:
            operation, subject = "invoke_agent", ""
            known["conversation.id"] = self._conversation
        # An exception's message may quote a prompt, so only its type is recorded.
        with _tracer.start_as_current_span(
            f"{operation} {subject}".strip(),
            attributes={
                f"gen_ai.{k}": v for k, v in (known | {"operation.name": operation}).items()
            },
            record_exception=False,
            set_status_on_exception=False,
        ):
            try:
                yield
            except Exception as error:
                _fail(type(error).__name__)
                raise

    async def before_turn(self, run: RunContext, prompt: Prompt) -> None:
        if _captures_content():
            _set_json("system_instructions", [{"type": "text", "content": prompt.instructions}])
            _set_json("input.messages", [_message(message) for message in prompt.messages])

    async def after_turn(self, run: RunContext, reply: AssistantMessage) -> None:
        reason = "length" if reply.cut_off else "tool_call" if reply.calls else "stop"
        _set_outcome(reply.usage, reason)
        if _captures_content():
            _set_json("output.messages", [_message(reply) | {"finish_reason": reason}])

    async def after_call(self, run: RunContext, call: Call) -> None:
        if call.error is not None:
            _fail("tool_error")
        if _captures_content():
            _set_json("tool.call.arguments", call.arguments)
            _set_json("tool.call.result", call.report)

    async def after_run(self, run: RunContext, result: Result) -> None:
        _set_outcome(result.usage, result.stop_reason)


def _fail(kind: str) -> None:
    span = trace.get_current_span()
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _set_outcome(usage: Usage, reason: str) -> None:
    trace.get_current_span().set_attributes(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.response.finish_reasons": [reason],
        }
    )


def _captures_content() -> bool:
    wanted = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    return wanted and trace.get_current_span().is_recording()


def _set_json(name: str, value: object) -> None:
    trace.get_current_span().set_attribute(f"gen_ai.{name}", json.dumps(value))


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResultsMessage):
        kind = {"type": "tool_call_response"}
        results = [kind | {"id": call.id, "response": call.report} for call in message.calls]
        return {"role": "tool", "parts": results}
    parts: list[object] = [{"type": "text", "content": message.text}] if message.text else []
    if not isinstance(message, AssistantMessage):
        return {"role": "user", "parts": parts}
    parts += [
        {"type": "tool_call", "name": c.name, "arguments": c.arguments} for c in message.calls
    ]
    return {"role": "assistant", "parts": parts}

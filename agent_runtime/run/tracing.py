"""OpenTelemetry spans, by the GenAI conventions. They cost nothing until an SDK is set up."""

import json
import os
from collections.abc import Callable, Iterator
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

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDER = {"gen_ai.provider.name": "agent_runtime"}
_tracer = trace.get_tracer("agent_runtime")


@contextmanager
def run(model: str, conversation: str) -> Iterator[Callable[[Result], None]]:
    known = {"gen_ai.request.model": model, "gen_ai.conversation.id": conversation}
    with _span("invoke_agent", "", _PROVIDER | known) as span:
        yield lambda result: span.set_attributes(_outcome(result.usage, result.stop_reason))


@contextmanager
def chat(model: str, prompt: Prompt) -> Iterator[Callable[[AssistantMessage, Usage, bool], None]]:
    def ended(reply: AssistantMessage, usage: Usage, cut_off: bool) -> None:
        reason = "length" if cut_off else "tool_call" if reply.calls else "stop"
        span.set_attributes(_outcome(usage, reason))
        _content(
            span,
            lambda: {
                "system_instructions": [{"type": "text", "content": prompt.instructions}],
                "input.messages": [_message(message) for message in prompt.messages],
                "output.messages": [_message(reply) | {"finish_reason": reason}],
            },
        )

    with _span("chat", model, _PROVIDER | {"gen_ai.request.model": model}) as span:
        yield ended


@contextmanager
def tool(call: Call) -> Iterator[Callable[[Call], None]]:
    def ended(call: Call) -> None:
        if call.error is not None:
            _fail(span, "tool_error")
        _content(
            span, lambda: {"tool.call.arguments": call.arguments, "tool.call.result": call.report}
        )

    known = {"tool.name": call.name, "tool.call.id": call.id, "tool.type": "function"}
    with _span("execute_tool", call.name, {f"gen_ai.{k}": v for k, v in known.items()}) as span:
        yield ended


@contextmanager
def _span(operation: str, subject: str, attributes: dict[str, str]) -> Iterator[trace.Span]:
    # An exception's message may quote a prompt, so only its type is recorded.
    with _tracer.start_as_current_span(
        f"{operation} {subject}".strip(),
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            _fail(span, type(error).__name__)
            raise


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _outcome(usage: Usage, reason: str) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.response.finish_reasons": [reason],
    }


def _content(span: trace.Span, content: Callable[[], dict[str, object]]) -> None:
    wanted = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    if wanted and span.is_recording():
        span.set_attributes({f"gen_ai.{k}": json.dumps(v) for k, v in content().items()})


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResultsMessage):
        kind = {"type": "tool_call_response"}
        results = [kind | {"id": call.id, "response": call.report} for call in message.calls]
        return {"role": "tool", "parts": results}
    parts: list[object] = [{"type": "text", "content": message.text}] * bool(message.text)
    if not isinstance(message, AssistantMessage):
        return {"role": "user", "parts": parts}
    parts += [
        {"type": "tool_call", "name": c.name, "arguments": c.arguments} for c in message.calls
    ]
    return {"role": "assistant", "parts": parts}

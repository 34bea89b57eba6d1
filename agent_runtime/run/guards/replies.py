"""Keeps what is not an answer from being returned as one."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agent_runtime.context.view import texts
from agent_runtime.errors import Refusal
from agent_runtime.messages import AssistantMessage, ToolCall
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool

_THOUGHT = re.compile(
    r"\A\s*(?:<(think|thinking)>(?P<tagged>.*?)(?:</\1>|\Z)|(?P<opened>.*?)\n</think>(?=\n|\Z))\s*",
    re.DOTALL,
)
_WRAPPING = re.compile(
    r"(?:\s|[,;]|```\w*|</?(?:tool_call|tool_calls|function_call|tools?)>|\[TOOL_CALLS])*"
)
_CALL_START = re.compile(
    r'(?:\{\s*"(?:name|tool|function)"\s*:\s*"|<function=|\[TOOL_CALLS])([\w.-]+)'
    r'(?:>|\[ARGS]|"\s*,\s*"(?:arguments|parameters|args)")'
)
_ASKS_FOR_AN_EXAMPLE = re.compile(r"\b(json|example|syntax|format|how (do|would|to))\b", re.I)
_EMPTY = "Your reply was empty. Give your answer, or make a call."
_AS_TEXT = "You wrote a call as text, so it did not run. Make it as a real tool call."


class ReplyGuard(Hook):
    """Sets thoughts apart, runs calls that were written as text, and refuses an empty turn.

    `offered` finds a tool that the turn may call, and `is_typed_answer` recognises a valid one.
    """

    def __init__(
        self, offered: Callable[[str], Tool | None], is_typed_answer: Callable[[str], bool]
    ) -> None:
        self._offered, self._is_typed_answer = offered, is_typed_answer

    async def after_turn(self, run: RunContext, reply: AssistantMessage) -> AssistantMessage:
        if found := _THOUGHT.match(reply.text):
            thought = reply.thought + (found["tagged"] or found["opened"] or "").strip()
            reply = replace(reply, text=reply.text[found.end() :], thought=thought)
        if reply.calls or reply.cut_off or run.purpose != "turn":
            return reply
        if not reply.text.strip():
            raise Refusal(_EMPTY)
        calls = _only_calls(reply.text)
        named = [call.name for call in calls] or _CALL_START.findall(reply.text)
        if not any(map(self._offered, named)) or self._is_text(run, reply.text):
            return reply
        if not calls:
            raise Refusal(_AS_TEXT)
        return replace(reply, text="", calls=tuple(calls), tokens=None)

    def _is_text(self, run: RunContext, text: str) -> bool:
        """Whether what looks like a call is an answer: asked for, or quoted from what was read."""
        if self._is_typed_answer(text) or _ASKS_FOR_AN_EXAMPLE.search(run.request):
            return True
        begun = _CALL_START.search(text)
        core = _bare(text[begun.start() if begun else _skip_wrapping(text, 0) :])[:60]
        read = (m for m in run.messages if not isinstance(m, AssistantMessage))
        sources = (
            source
            for m in read
            for source in (*texts(m), *(d.text for d in getattr(m, "documents", ())))
        )
        return any(core in _bare(source) for source in sources)


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _skip_wrapping(text: str, at: int) -> int:
    found = _WRAPPING.match(text, at)
    return found.end() if found else at


def _only_calls(text: str) -> list[ToolCall]:
    """The calls that make up the whole of `text`, as JSON or in Python's syntax."""
    for read in (_json_calls, _python_calls):
        with suppress(ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError):
            calls = list(read(text))
            json.dumps([call.arguments for call in calls], allow_nan=False)
            return calls
    return []


def _json_calls(text: str) -> Iterator[ToolCall]:
    at = 0
    while (at := _skip_wrapping(text, at)) < len(text):
        value, at = json.JSONDecoder().raw_decode(text, at)
        if isinstance(value, dict):
            value = value.get("tool_calls", [value])
        yield from map(_json_call, value)


def _json_call(value: Any) -> ToolCall:
    if not isinstance(value, dict):
        raise TypeError
    if isinstance(value.get("function"), dict):
        value = value["function"]
    name = value.get("name") or value.get("tool") or value["function"]
    given = [value[key] for key in ("arguments", "parameters", "args") if key in value]
    arguments = (
        json.loads(given[0]) if given and isinstance(given[0], str) else next(iter(given), None)
    )
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise TypeError
    return ToolCall(name, arguments)


def _python_calls(text: str) -> Iterator[ToolCall]:
    code = text[_skip_wrapping(text, 0) :].strip().removesuffix("```").removesuffix("</tool_call>")
    if not re.match(r"\[?\s*\w+\(", code):
        raise ValueError
    tree = ast.parse(code.strip(), mode="eval").body
    for node in tree.elts if isinstance(tree, ast.List | ast.Tuple) else [tree]:
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.args:
            raise ValueError
        yield ToolCall(node.func.id, {str(k.arg): ast.literal_eval(k.value) for k in node.keywords})

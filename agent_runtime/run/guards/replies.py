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
from agent_runtime.messages import AssistantMessage, ToolCall, ToolResultsMessage
from agent_runtime.run.guards.turn import GuardContext
from agent_runtime.run.hooks import Hook
from agent_runtime.run_context import RunContext

_THOUGHT = re.compile(
    r"\A\s*(?:(?:<think(?:ing)?>|\[THINK])(?P<tagged>.*?)(?:</think(?:ing)?>|\[/THINK]|\Z)"
    r"|(?P<opened>(?:(?!<think>).)*?)\n</think>(?=\n|\Z))\s*",
    re.DOTALL,
)
_WRAPPING = re.compile(
    r"(?:\s|[,;]|```\w*|</?(?:tool_call|tool_calls|function_call|tools?)>|\[TOOL_CALLS]"
    r"|<\|python_tag\|>)*"
)
_CALL_START = re.compile(
    r'(?:\{\s*"(?:name|tool|function)"\s*:\s*"|<function=|\[TOOL_CALLS])([\w.-]+)'
    r'(?:>|\[ARGS]|"\s*,\s*"(?:arguments|parameters|args)")'
)
_PYTHON_CALL_LINE = re.compile(r"^[ \t]*([\w.]+)\(.*\)\s*\Z", re.MULTILINE)
_ASKS_FOR_AN_EXAMPLE = re.compile(
    r"\b(show|give|write|draft|what)\b.{0,200}(?<![\w./@-])(json|example|syntax|format)\b(?![./]\w)"
    r"|\bhow (do|would|to)\b.{0,200}\bcall\b|(\bnot|n't|\bwithout) (run|call|execut)",
    re.IGNORECASE,
)
_EMPTY = "Your reply was empty. Give your answer, or make a call."
_AS_TEXT = "You wrote a call as text, so it did not run. Make it as a real tool call."


class ReplyGuard(Hook):
    """Sets thoughts apart, runs calls that were written as text, and refuses an empty turn.

    `is_typed_answer` recognises a valid value of the agent's output type.
    """

    def __init__(self, context: GuardContext, is_typed_answer: Callable[[str], bool]) -> None:
        self._context, self._is_typed_answer = context, is_typed_answer

    async def after_turn(self, run: RunContext, reply: AssistantMessage) -> AssistantMessage:
        while found := _THOUGHT.match(reply.text):
            thought = reply.thought + (found["tagged"] or found["opened"] or "").strip()
            reply = replace(reply, text=reply.text[found.end() :], thought=thought)
        if reply.calls or reply.cut_off or run.purpose != "turn":
            return reply
        if not reply.text.strip():
            raise Refusal(_EMPTY)
        if words := _before_echoed_calls(run, reply.text):
            return replace(reply, text=words)
        calls = _leading_calls(reply.text)
        named = [call.name for call in calls] or _CALL_START.findall(reply.text)
        named = named or _PYTHON_CALL_LINE.findall(reply.text)
        known = any(self._context.find(n) or self._context.find(n.split(".")[-1]) for n in named)
        # A tool that is not on offer counts if the reply begins with its call, or has used it.
        meant = calls or any(call.name in named for call in run.calls)
        made_up = bool(meant and self._context.offered() and _CALL_START.search(reply.text))
        if not (known or made_up) or self._is_text(run, reply.text):
            return reply
        if any(_was_read(run, call) for call in calls):
            return reply
        if not known:
            raise Refusal(f"You cannot call {named[0]!r}. Use another tool, or answer in words.")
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


def _before_echoed_calls(run: RunContext, text: str) -> str:
    """The answer, if it ends by repeating calls that have run. Those must not be made again."""
    begun = _CALL_START.search(text)
    if not begun or _ASKS_FOR_AN_EXAMPLE.search(run.request):
        return ""
    echoed = {call.signature for call in _leading_calls(text[begun.start() :])}
    made = {call.signature for call in run.calls if call.status == "ok"}
    return text[: begun.start()].rstrip() if echoed and echoed <= made else ""


def _was_read(run: RunContext, call: ToolCall) -> bool:
    """Whether a result or an attachment names its tool and parameters, in any order or escaping."""
    for message in run.messages:
        results = message.calls if isinstance(message, ToolResultsMessage) else ()
        sources = [c.output for c in results] + [d.text for d in getattr(message, "documents", ())]
        if any(all(word in source for word in (call.name, *call.arguments)) for source in sources):
            return True
    return False


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _skip_wrapping(text: str, at: int) -> int:
    found = _WRAPPING.match(text, at)
    return found.end() if found else at


def _leading_calls(text: str) -> list[ToolCall]:
    """The calls with which `text` begins, as JSON or in Python's syntax."""
    for read in (_json_calls, _python_calls):
        with suppress(ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError):
            calls = list(read(text))
            json.dumps([call.arguments for call in calls], allow_nan=False)
            return calls
    return []


def _json_calls(text: str) -> Iterator[ToolCall]:
    at = start = _skip_wrapping(text, 0)
    while (at := _skip_wrapping(text, at)) < len(text):
        if at > start and not text.startswith('{"', at):
            return  # What follows its calls can only be a guess at their results.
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

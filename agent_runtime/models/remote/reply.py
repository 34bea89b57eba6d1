"""Reads a streamed reply into text and calls."""

import io
import json
import logging
import math
import reprlib
from collections import deque
from dataclasses import dataclass
from typing import Any

from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import ToolCall
from agent_runtime.models.formats.base import CallFormat, dumps
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.model import GenerationParams, Listener
from agent_runtime.models.remote.quoting import JOINER, unquote
from agent_runtime.models.remote.wire import CallPiece, Chunk, Function, Reported, Timings

log = logging.getLogger("agent_runtime")

MALFORMED = "malformed_call"
"""The name under which a call that cannot be read is reported. No tool runs for it."""
_MAX_DEPTH = 64


@dataclass
class _Draft:
    id: str | None
    name: str = ""
    arguments: str = ""
    taken: bool = False


class _Written(StreamingToolParser):
    """A server may have no grammar, or ignore it, so nothing here relies on one."""

    def read(self, text: str) -> None:
        try:
            self.feed(text.encode(errors="replace"))
        except KeyError:
            return  # An object that is no call. It stays unread, with all that follows.

    @property
    def unreadable(self) -> str:
        rest = self._unread if self._calling else ""
        closing = rest.replace("<tool_call>", "").replace("</tool_call>", "").strip(" \n\r\t,[]")
        return rest if "{" in rest or (closing and not self.calls) else ""


class Incoming:
    """One request's reply. Text goes to `listen` as it comes, and each call once it is whole."""

    def __init__(
        self,
        dialect: CallFormat | None,
        params: GenerationParams,
        listen: Listener,
        *,
        hold_text: bool,
    ) -> None:
        self._params, self._listen, self._hold_text = params, listen, hold_text
        self._written = _Written(dialect, params, "none", self._take) if dialect else None
        self._drafts: dict[int | None, _Draft] = {}
        self._waiting = deque[_Draft]()
        self._text, self._output, self._stray = io.StringIO(), io.StringIO(), ""
        self.calls: list[ToolCall] = []
        self.reason: str | None = None
        self.reported, self.timings = Reported(), Timings()

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def output(self) -> str:
        """All that the model wrote, calls included."""
        return self._output.getvalue()

    @property
    def started(self) -> bool:
        """Whether anything has been passed on, which a second try would repeat."""
        return bool(self.calls or (self.text and not self._hold_text))

    @property
    def declined(self) -> bool:
        return bool(self._written and self._written.declined and not self.calls)

    def add(self, chunk: Chunk) -> None:
        self.reported, self.timings = chunk.usage or self.reported, chunk.timings or self.timings
        if progress := chunk.prompt_progress:
            self._listen(Prefill(progress.processed, progress.total))
        for choice in (chunk.choices or [])[:1]:
            if choice.delta:
                self.write(choice.delta.content or "")
                for piece in choice.delta.tool_calls or ():
                    self._extend(piece)
            if choice.finish_reason not in ("abort", "error"):  # Those leave it unfinished.
                self.reason = self.reason or choice.finish_reason

    def write(self, text: str) -> None:
        self._output.write(text)
        if self._written:
            self._written.read(text)
        else:
            self._take(Text(text))

    def finish(self) -> None:
        """Account for every call that was begun. The loop reports one that a limit cut off."""
        cut_off, unread = self.reason == "length", self._stray.strip()
        if self._written:
            unread += self._written.unreadable
            self._written.finish(cut_off=cut_off)
        elif self._params.tools and not (self.calls or self._waiting):
            unread = self.output.partition("<tool_call>")[2]  # The server's parser gave up on it.
        if cut_off:
            return
        for draft in self._waiting:
            blank = self.reason in ("stop", "tool_calls") and not draft.arguments.strip()
            if (arguments := {} if blank else _object(draft.arguments)) is None:
                self._start(_malformed(f"{draft.name}({draft.arguments})"))
            else:
                self._start(ToolCall(draft.name, arguments))
        if unread:
            self._start(_malformed(unread))

    def _extend(self, piece: CallPiece) -> None:
        draft = self._drafts.get(piece.index)
        if draft is None or (piece.id and draft.id and piece.id != draft.id):
            draft = self._drafts[piece.index] = _Draft(piece.id)
            self._waiting.append(draft)
        function = piece.function or Function()
        given = function.arguments
        text = dumps(given) if isinstance(given, dict) else given or ""
        if draft.taken:  # A repeat or a second call, and no telling which.
            self._stray += text
        draft.name = draft.name or function.name or ""
        draft.arguments += text
        self._output.write((function.name or "") + text)
        while "}" in text and self._waiting and (first := self._waiting[0]).name:
            if (arguments := _object(first.arguments)) is None:
                break
            self._waiting.popleft().taken = True
            self._start(ToolCall(first.name, arguments))

    def _take(self, update: Prefill | Text | Thought | ToolCall) -> None:
        if isinstance(update, ToolCall):
            self._start(update)
        elif isinstance(update, Text) and (text := update.text.replace(JOINER, "")):
            self._text.write(text)
            if not self._hold_text:
                self._listen(Text(text))

    def _start(self, call: ToolCall) -> None:
        if len(self.calls) >= self._params.max_calls:
            log.warning("A call past the limit of %d a turn did not run.", self._params.max_calls)
            self.reason = "max_calls"
            return
        named = isinstance(call.name, str) and call.name
        if not (named and isinstance(call.arguments, dict) and _is_json(call.arguments)):
            call = _malformed(reprlib.repr({"name": call.name, "arguments": call.arguments}))
        elif not call.error and all(tool.name != call.name for tool in self._params.tools):
            call = ToolCall(
                call.name, call.arguments, error=f"There is no tool named {call.name!r}."
            )
        elif not call.error:
            call = ToolCall(call.name, unquote(call.arguments))
        self.calls.append(call)
        self._listen(call)


def _malformed(text: str) -> ToolCall:
    error = "Not run: the call was incomplete or not valid JSON. Write it again."
    return ToolCall(MALFORMED, {"text": text[:500]}, error=error)


def _is_json(value: object, depth: int = _MAX_DEPTH) -> bool:
    """Python reads NaN and 1e999, which a server would refuse in every later prompt."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_json(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text) if text.rstrip().endswith("}") else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None

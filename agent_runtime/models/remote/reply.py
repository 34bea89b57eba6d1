"""Reads a streamed reply into text, thoughts and calls."""

import io
import json
import math
import re
import reprlib
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import ToolCall
from agent_runtime.models.formats.base import CallFormat, dumps
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.model import GenerationParams, Listener
from agent_runtime.models.remote.quoting import JOINER, unquote
from agent_runtime.models.remote.thoughts import ThoughtParser
from agent_runtime.models.remote.wire import (
    ChatCompletionChunk,
    ChoiceDelta,
    CompletionUsage,
    FunctionDelta,
    PromptTimings,
    ToolCallDelta,
)

MALFORMED = "malformed_call"
"""The name under which a call that cannot be read is reported. No tool runs for it."""
_MAX_DEPTH = 64
_UNREADABLE = "Not run: the call was incomplete or not valid JSON. Write it again."
_BROKEN_OFF = "Your reply broke off here. If you had more calls to make, write them again."
_IN_THOUGHT = "Not run: the call was inside your reasoning. End the reasoning, then write it again."
_TOO_MANY = "Not run, nor was any later call: a turn may make {} calls. Write the rest again now."


@dataclass
class _PartialCall:
    id: str | None
    name: str = ""
    arguments: str = ""
    taken: bool = False


class _TolerantParser(StreamingToolParser):
    """Parses calls in text without relying on a grammar, which a server may lack or ignore."""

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


class ReplyParser:
    """Reads one reply. Text goes to `listen` as it comes, and each call once it is whole."""

    def __init__(
        self,
        dialect: CallFormat | None,
        params: GenerationParams,
        listen: Listener,
        *,
        hold_text: bool = False,
        opens_thought: bool | None = False,
    ) -> None:
        self._params, self._listen, self._hold_text = params, listen, hold_text
        self._parser = _TolerantParser(dialect, params, "none", self._take) if dialect else None
        self._partial: dict[int | None, _PartialCall] = {}
        self._waiting = deque[_PartialCall]()
        self._text, self._output, self._stray = io.StringIO(), io.StringIO(), ""
        self._thought, self._pieces, self._prefilled = io.StringIO(), 0, 0
        self._thoughts = ThoughtParser(opens_thought, self._read, self._think, self._retract)
        self.began_in_thought = False
        self.reasoning_field: str | None = None
        self.calls: list[ToolCall] = []
        self.reason: str | None = None
        self.reported, self.timings = CompletionUsage(), PromptTimings()

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def thought(self) -> str:
        return self._thought.getvalue().strip()

    @property
    def output(self) -> str:
        """All that the model wrote, with thoughts and calls."""
        return self._output.getvalue()

    @property
    def started(self) -> bool:
        """Whether text or a call has been passed on, which a second try would repeat."""
        return bool(self.calls or (self.text and not self._hold_text))

    @property
    def declined(self) -> bool:
        return bool(self._parser and self._parser.declined and not self.calls)

    def has_passed(self, max_tokens: int) -> bool:
        """Whether the reply is clearly longer, so that a server which obeys is never cut short."""
        length = self._output.tell()  # A chunk is usually a token, but may be a letter or a page.
        return max(min(self._pieces, length // 3), length // 8) > max_tokens * 1.1 + 32

    def add(self, chunk: ChatCompletionChunk) -> bool:
        """Read a chunk. False if it shows no progress, as a keep-alive or white space does not."""
        self.reported, self.timings = chunk.usage or self.reported, chunk.timings or self.timings
        start, prefilled = self._output.tell(), self._prefilled
        if progress := chunk.prompt_progress:
            self._prefilled = progress.processed
            self._listen(Prefill(progress.processed, progress.total))
        for choice in (chunk.choices or [])[:1]:
            if choice.delta:
                self._add_delta(choice.delta)
            if choice.finish_reason not in ("abort", "error"):  # Those leave it unfinished.
                self.reason = self.reason or choice.finish_reason
        self._output.seek(start)
        added = self._output.read()
        self._pieces += bool(added)
        return bool(added.strip()) or self._prefilled > prefilled

    def open_calls(self) -> None:
        """Read the reply as a bare list of calls."""
        self._thoughts.server_separates()
        self._thoughts.feed("<tool_call>")

    def write(self, text: str) -> None:
        self._output.write(text)
        self._thoughts.feed(text)

    def finish(self, failure: str = "") -> None:
        """Account for every call that was begun. `failure` is what broke the reply off.

        A call that the length limit cut off is the loop's to report.
        """
        cut_off = self.reason == "length"
        self._thoughts.finish(cut_off=cut_off or bool(failure))
        unread = self._stray.strip()
        if self._parser:
            unread += self._parser.unreadable
            self._parser.finish(cut_off=cut_off)
        elif self._params.tools and not (self.calls or self._waiting):
            # A tag that was copied from the prompt has a joiner in `output`, so it is no call.
            unread = _unparsed_call(self.text) if "<tool_call>" in self.output else ""
        if cut_off:
            return
        for call in self._waiting:
            blank = self.reason in ("stop", "tool_calls") and not call.arguments.strip()
            if (arguments := {} if blank else _object(call.arguments)) is None:
                self._start(_malformed(f"{call.name}({call.arguments})"))
            else:
                self._start(ToolCall(call.name, arguments))
        if unread:
            self._start(_malformed(unread))
        elif failure and not self._waiting:
            self._start(_malformed(failure, _BROKEN_OFF if self.calls else _UNREADABLE))
        elif self._params.tools and not (self.calls or self.text.strip()):
            names = "|".join(re.escape(tool.name) for tool in self._params.tools)
            marks = rf'<\|?tool_call|<function=|\[TOOL_CALLS]|"name":\s*"({names})"'
            if found := re.search(marks, self.thought):
                self._start(_malformed(self.thought[found.start() :], _IN_THOUGHT))

    def _add_delta(self, delta: ChoiceDelta) -> None:
        for field in ("reasoning_content", "reasoning"):  # Some send the same text in both.
            if (thought := getattr(delta, field)) and isinstance(thought, str):
                self.reasoning_field = field
                self._output.write(thought)
                self._thoughts.server_separates()
                self._think(thought)
                break
        self.write(delta.content or "")
        for piece in delta.tool_calls or ():
            self._extend(piece)

    def _read(self, text: str) -> None:
        if self._parser:
            self._parser.read(text)
        else:
            self._take(Text(text))

    def _think(self, text: str) -> None:
        if text := text.replace(JOINER, ""):
            self._thought.write(text)
            self._listen(Thought(text))

    def _retract(self) -> None:
        self._think(self.text)
        self._text, self.began_in_thought = io.StringIO(), True

    def _extend(self, piece: ToolCallDelta) -> None:
        call = self._partial.get(piece.index)
        if call is None or (piece.id and call.id and piece.id != call.id):
            call = self._partial[piece.index] = _PartialCall(piece.id)
            self._waiting.append(call)
        function = piece.function or FunctionDelta()
        given = function.arguments
        text = dumps(given) if isinstance(given, dict) else given or ""
        if call.taken:  # A repeat or a second call, and no telling which.
            self._stray += text
        call.name = call.name or function.name or ""
        call.arguments += text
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
        if self.reason == "max_calls":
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
        if len(self.calls) >= self._params.max_calls:
            call = replace(call, error=_TOO_MANY.format(self._params.max_calls))
            self.reason = "max_calls"
        self.calls.append(call)
        self._listen(call)


def _unparsed_call(text: str) -> str:
    """A call that the server's parser gave up on. An answer may mention its tag, or show it."""
    for tag in re.finditer(r"^\s*<tool_call>|(?<!`)<tool_call>(?=\s*(?:[{\[]|<\w))", text, re.M):
        if text.count("```", 0, tag.start()) % 2 == 0:
            return text[tag.end() :]
    return ""


def _malformed(text: str, error: str = _UNREADABLE) -> ToolCall:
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

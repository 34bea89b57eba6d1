"""Splits a turn, as it is decoded, into text and calls."""

import codecs

from agent_runtime.events import Text, Thought
from agent_runtime.messages import ToolCall
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.turn_grammar import ANSWER, PLAN, ThoughtMode
from agent_runtime.models.model import GenerationParams, Listener


class StreamingToolParser:
    """It relies on the grammar: the first opener outside a thought starts the calls."""

    def __init__(
        self, dialect: CallFormat, params: GenerationParams, thought: ThoughtMode, listen: Listener
    ) -> None:
        self._dialect, self._params, self._thought, self._listen = dialect, params, thought, listen
        self._tools = {tool.name: tool for tool in params.tools}
        self._openers = dialect.openers(params)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unread = ""
        self._calling = False
        self._plan_due = params.plan
        self._answering = False
        self.text = self.thought = ""
        self.calls: list[ToolCall] = []
        self.declined = False

    def feed(self, data: bytes) -> None:
        self._unread += self._decoder.decode(data)
        if self._thinking() or self._planning():
            return
        if self._answering:
            self._say(len(self._unread))
        elif not self._calling:
            self._read_text()
        while self._calling and (found := self._dialect.read_call(self._unread, self._tools)):
            call, end = found
            self._unread = self._unread[end:]
            self.calls.append(call)
            self._listen(call)

    def finish(self, *, cut_off: bool) -> None:
        if self._calling:
            self.declined = not (self.calls or self.text.strip() or cut_off)
        elif (
            self._tools
            and not self.text
            and self._unread.startswith(self._dialect.profile.refusals)
        ):
            self.declined = not self._params.answer
        if not (self._calling or self.declined or self._thought == "open" or self._plan_due):
            self._say(len(self._unread))

    def _thinking(self) -> bool:
        marks = self._dialect.thought
        if self._thought == "optional":
            if marks.start.startswith(self._unread):
                return True
            self._thought = "open" if self._unread.startswith(marks.start) else "none"
            self._unread = self._unread.removeprefix(marks.start)
        if self._thought == "open":
            closing = marks.end + marks.gap
            said, ended, rest = self._unread.partition(closing)
            if ended:
                self._thought, self._unread = "none", rest
                self._think(said)
            else:  # Its end may yet become the closing mark.
                self._unread = said[-len(closing) :]
                self._think(said[: -len(closing)])
        return self._thought == "open"

    def _planning(self) -> bool:
        """Read the plan's line, and wait to see whether calls or the answer follow it."""
        if self._plan_due:
            line, ended, rest = self._unread.partition("\n")
            if not ended or (ANSWER.startswith(rest) and rest != ANSWER):
                return True
            self._think(("\n" if self.thought else "") + line.removeprefix(PLAN))
            self._answering = rest.startswith(ANSWER)
            self._calling, self._plan_due = not self._answering, False
            self._unread = rest.removeprefix(ANSWER)
        return False

    def _think(self, text: str) -> None:
        if text if self.thought else text.strip():
            self.thought += text
            self._listen(Thought(text))

    def _read_text(self) -> None:
        opener, unread = self._dialect.opener, self._unread
        if not self._tools:
            self._say(len(unread))
        elif self._params.answer or self._dialect.after_text is None:  # Calls come first or never.
            self._calling = not self.text and unread.startswith(tuple(self._openers))
            may_call = not self.text and any(o.startswith(unread) for o in self._openers)
            self._say(0 if self._calling or may_call else len(unread))
        elif opener in unread:
            self._say(unread.index(opener))
            self._calling = True
        elif self.text or not any(
            r.startswith(unread[: len(r)]) for r in self._dialect.profile.refusals
        ):
            # What may yet become the opener is held back.
            held = next(n for n in range(len(opener), -1, -1) if unread.endswith(opener[:n]))
            self._say(len(unread) - held)

    def _say(self, count: int) -> None:
        text, self._unread = self._unread[:count], self._unread[count:]
        if text:
            self.text += text
            self._listen(Text(text))

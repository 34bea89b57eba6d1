"""Separates `<think>` blocks from streamed text, for servers that leave them in."""

import re
from collections.abc import Callable
from typing import Literal

_START, _END = "<think>", "</think>"
_TAG = re.compile("</?think>")
_IN_PROSE = re.compile(r"""([`'"]|\w )\Z""")
_DATA = re.compile(r"\A\s*(?:[{\[]|```)|<tool_call>|<think>")


class ThoughtParser:
    """Passes each part of a reply to `text` or to `thought`, however the tags are split.

    `opened` says whether the chat template began a thought, or is None if that is unknown. Then a
    lone closing tag shows that the text so far was a thought, and `retract` is called.
    """

    def __init__(
        self,
        opened: bool | None,
        text: Callable[[str], None],
        thought: Callable[[str], None],
        retract: Callable[[], None],
    ) -> None:
        self._opened, self._text, self._thought, self._retract = opened, text, thought, retract
        # What is "held" becomes a thought if a closing tag follows, and text if none does.
        self._state: Literal["text", "thought", "held"] = "held" if opened else "text"
        self._unread = self._said = ""
        self._after_thought = False

    def server_separates(self) -> None:
        """The server sent reasoning in its own field, so the text does not begin in a thought."""
        if self._opened and self._state == "held":
            self._state = "text"
        self._opened = False

    def feed(self, piece: str) -> None:
        self._unread += piece
        while self._read_text() if self._state == "text" else self._read_thought():
            pass

    def finish(self, *, cut_off: bool) -> None:
        thinking = self._state == "thought" or (self._state == "held" and cut_off)
        (self._thought if thinking else self._text)(self._take(len(self._unread)))

    def _read_thought(self) -> bool:
        if (end := self._unread.find(_END)) < 0:
            if self._state == "thought":
                self._thought(self._take(self._complete()))
            return False
        thought = self._take(end)
        self._thought(thought.lstrip().removeprefix(_START) if self._state == "held" else thought)
        self._end_thought()
        return True

    def _end_thought(self) -> None:
        self._take(len(_END))
        self._state, self._opened, self._after_thought = "text", False, True

    def _read_text(self) -> bool:
        if not self._said:
            start = self._unread.lstrip()
            if start.startswith(_START):
                self._state, self._unread = "thought", start.removeprefix(_START)
                return True
            if _START.startswith(start):
                return False
            if self._after_thought:
                self._unread = start
        tag = _TAG.search(self._unread)
        if not tag:
            self._say(self._complete())
            return False
        before = self._said + self._unread[: tag.start()]
        literal = _IN_PROSE.search(before[-2:]) or _DATA.search(before) or before.count("```") % 2
        if literal or (tag[0] == _END and before and self._opened is False):
            self._say(tag.end())
        elif tag[0] == _START:
            self._say(tag.start())
            self._state = "held"
        else:
            if self._opened is None:
                self._retract()
            self._thought(self._take(tag.start()))
            self._said = ""
            self._end_thought()
        return True

    def _complete(self) -> int:
        """How much of the unread text cannot be the start of a tag."""
        at = self._unread.rfind("<")
        partial = at >= 0 and any(tag.startswith(self._unread[at:]) for tag in (_START, _END))
        return at if partial else len(self._unread)

    def _say(self, count: int) -> None:
        text = self._take(count)
        self._said += text
        self._text(text)

    def _take(self, count: int) -> str:
        taken, self._unread = self._unread[:count], self._unread[count:]
        return taken

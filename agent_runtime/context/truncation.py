"""Shortens the texts of messages so that they share a budget fairly."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from agent_runtime.context.view import PromptEntry, as_text, texts
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Message,
    ToolCall,
    ToolResultsMessage,
    UserMessage,
)
from agent_runtime.retrieval.proximity import ProximityMatch, ProximitySearch, around, merged

MIN_CHARACTERS = 80
_PASSAGE = 500
_NOTICE = 40


def source_name(position: int | None, call: int | None = None) -> str:
    """The name of a message, or of one of its calls, for the `recall` tool: "m3" or "m3.1"."""
    if position is None:
        return ""
    return f"m{position + 1}" + ("" if call is None else f".{call + 1}")


class Truncator:
    """Shortens texts. Each keeps its start, its end, and the passages that match `request`."""

    def __init__(self, request: str) -> None:
        self._request = request
        self._matches: dict[str, list[ProximityMatch]] = {}

    def to_fit(
        self,
        entries: Sequence[PromptEntry],
        tokens: int,
        count: Callable[[tuple[PromptEntry, ...]], int],
        keep: Collection[PromptEntry] = (),
    ) -> tuple[PromptEntry, ...]:
        """The entries under the largest cap on each text that fits `tokens`, or else the smallest.

        One cap for all leaves short texts whole. An entry that needs no cut stays the same object.
        """
        lengths = [min(len(t), e.cap) for e in entries if e not in keep for t in texts(e.whole)]

        def under(cap: int) -> tuple[PromptEntry, ...]:
            return tuple(entry if entry in keep else self.under(entry, cap) for entry in entries)

        def fits(cap: int) -> bool:
            # Hardly any text has ten characters a token, and megabytes are slow to count.
            return sum(min(n, cap) for n in lengths) <= 10 * tokens and count(under(cap)) <= tokens

        low, high = MIN_CHARACTERS, max(lengths, default=0)
        if fits(high):
            return tuple(entries)
        while high > low * 1.05:
            middle = round((low * high) ** 0.5)
            low, high = (middle, high) if fits(middle) else (low, middle)
        return under(low)

    def under(self, entry: PromptEntry, cap: int) -> PromptEntry:
        if cap >= entry.cap or all(len(text) <= cap + _NOTICE for text in texts(entry.whole)):
            return entry
        return replace(entry, shown=self._message(entry, cap), cap=cap)

    def _message(self, entry: PromptEntry, cap: int) -> Message:
        whole, shown, name = entry.whole, entry.shown, source_name(entry.position)
        if isinstance(whole, ToolResultsMessage):
            assert isinstance(shown, ToolResultsMessage)
            calls = (
                self._result(call, cap, source_name(entry.position, n))
                for n, call in enumerate(whole.calls)
            )
            return replace(shown, calls=tuple(calls))
        if isinstance(whole, AssistantMessage):
            written = (self._arguments(call, cap, name) for call in whole.calls)
            return AssistantMessage(self._text(whole.text, cap, name), tuple(written))
        assert isinstance(shown, UserMessage)
        return replace(shown, text=self._text(whole.text, cap, name))

    def _result(self, call: Call, cap: int, name: str) -> Call:
        error = call.error and self._text(call.error, cap, name)
        return replace(call, output=self._text(call.output, cap, name), error=error)

    def _arguments(self, call: ToolCall, cap: int, name: str) -> ToolCall:
        def clipped(value: object) -> object:
            short = self._text(text := as_text(value), cap, name)
            return value if short is text else short

        return replace(call, arguments={key: clipped(v) for key, v in call.arguments.items()})

    def _text(self, text: str, most: int, name: str) -> str:
        if len(text) <= most + _NOTICE:  # The notice would take as much room as it saved.
            return text
        spans = self._passages(text, most * 3 // 4)
        rest = most - sum(end - start for start, end in spans)
        spans = merged([(0, rest * 2 // 3), *spans, (len(text) - rest // 3, len(text))], gap=5)
        first, *others = (text[start:end] for start, end in spans)
        lost = len(text) - sum(map(len, (first, *others)))
        notice = f"[{lost:,} characters{name and f' of {name}'} left out]"
        return "\n".join([first, notice, "\n[...]\n".join(others)]) if others else text

    def _passages(self, text: str, room: int) -> Sequence[tuple[int, int]]:
        if text not in self._matches:
            self._matches[text] = ProximitySearch([text]).search(self._request, 64)
        matches, size = self._matches[text], min(room, max(120, min(_PASSAGE, room // 3)))
        spans: Sequence[tuple[int, int]] = []
        for match in matches:
            if match.share < max(0.1, matches[0].share / 2):
                break
            more = merged([*spans, around(text, match.at, size)])
            if sum(end - start for start, end in more) > room:
                break
            spans = more
        return spans

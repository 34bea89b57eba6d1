"""The part of a conversation that a prompt shows."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from agent_runtime.messages import (
    AssistantMessage,
    Message,
    ToolDefinition,
    ToolResultsMessage,
    UserMessage,
)


@dataclass(frozen=True, eq=False)
class PromptEntry:
    whole: Message
    shown: Message
    position: int | None = None
    """Its place in the conversation. None for a note, which only the prompt has."""
    cap: int = sys.maxsize
    """The most characters of each text that are shown."""
    lasting: bool = False
    """A note that stays for as long as its request does."""

    @classmethod
    def note(cls, text: str, *, lasting: bool = False) -> "PromptEntry":
        message = UserMessage(text, from_runtime=True)
        return cls(message, message, lasting=lasting)

    def offering(self, tools: Sequence[ToolDefinition]) -> "PromptEntry":
        if isinstance(self.shown, AssistantMessage) or self.shown.tools == tuple(tools):
            return self
        return replace(self, shown=replace(self.shown, tools=tuple(tools)))


@dataclass(frozen=True)
class PromptView:
    entries: tuple[PromptEntry, ...] = ()
    tools: tuple[ToolDefinition, ...] = ()
    """Those at the head of the prompt."""
    recap: PromptEntry | None = None
    """Stands for the messages that have left."""
    taken: int = 0
    """How many of the conversation's messages it has taken in."""
    partial: bool = False
    """Something of the conversation is not shown."""
    coming: tuple[ToolDefinition, ...] = ()
    """Tools to offer after the next message."""

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(entry.shown for entry in (self.recap, *self.entries) if entry)

    def locate(self, position: int) -> tuple[int, int]:
        """The indices at which the notes for a message begin, and of the message itself."""
        start = index = next(n for n, e in enumerate(self.entries) if e.position == position)
        while start and self.entries[start - 1].position is None:
            start -= 1
        return start, index

    def before(self, position: int) -> "PromptView":
        if self.taken <= position:
            return self
        return replace(self, entries=self.entries[: self.locate(position)[0]], taken=position)


def toolless(entries: Iterable[PromptEntry]) -> tuple[PromptEntry, ...]:
    return tuple(entry.offering(()) for entry in entries)


def texts(message: Message) -> list[str]:
    if isinstance(message, ToolResultsMessage):
        return [text for call in message.calls for text in (call.output, call.error or "")]
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    values = (value for call in calls for value in call.arguments.values())
    return [message.text, *map(as_text, values)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""The part of a conversation that a prompt shows."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Media,
    Message,
    Modality,
    ToolDefinition,
    ToolResultsMessage,
    UserMessage,
    media_of,
    modality,
)


@dataclass(frozen=True, eq=False)
class PromptEntry:
    """A message of a prompt: as it is `whole`, and as it is `shown`, perhaps shortened."""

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

    def readable(self, takes: Collection[Modality]) -> "PromptEntry":
        """Without the images and sound that the model cannot take."""
        kept = [media for media in media_of(self.whole) if modality(media) in takes]
        return self.with_media(kept, "you cannot take them")

    def with_media(
        self, kept: Collection[Media] = (), why: str = "there is no room"
    ) -> "PromptEntry":
        """With only the media `kept`, and a line that tells the model of the rest."""
        if all(media in kept for media in media_of(self.whole)):
            return self
        whole, shown = (_with_media(m, kept, why) for m in (self.whole, self.shown))
        return replace(self, whole=whole, shown=shown)


@dataclass(frozen=True)
class Summary:
    """Stands for the messages before position `folded`, except the request at `kept`."""

    text: str = ""
    folded: int = 0
    kept: int = 0

    def entry(self) -> PromptEntry | None:
        heading = "Summary of our conversation so far:"
        return PromptEntry.note(f"{heading}\n{self.text}") if self.text else None


@dataclass(frozen=True)
class PromptView:
    """What a prompt shows of a conversation. Between compactions it only grows."""

    entries: tuple[PromptEntry, ...] = ()
    tools: tuple[ToolDefinition, ...] = ()
    """Those at the head of the prompt."""
    recap: PromptEntry | None = None
    """The summary, as it is shown."""
    taken: int = 0
    """How many of the conversation's messages it has taken in."""
    partial: bool = False
    """Something of the conversation is not shown."""
    coming: tuple[ToolDefinition, ...] = ()
    """Tools to offer after the next message."""
    summary: Summary = Summary()

    def offering(self, tools: Sequence[ToolDefinition]) -> "PromptView":
        return replace(self, coming=(*self.coming, *tools))

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(entry.shown for entry in (self.recap, *self.entries) if entry)

    def locate(self, position: int) -> tuple[int, int]:
        """The indices at which the notes for a message begin, and of the message itself."""
        start = index = next(n for n, e in enumerate(self.entries) if e.position == position)
        while start and self.entries[start - 1].position is None:
            start -= 1
        return start, index


def without_tool_lists(entries: Iterable[PromptEntry]) -> tuple[PromptEntry, ...]:
    return tuple(entry.offering(()) for entry in entries)


def texts(message: Message) -> list[str]:
    if isinstance(message, ToolResultsMessage):
        return [text for call in message.calls for text in (call.output, call.error or "")]
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    values = (value for call in calls for value in call.arguments.values())
    return [message.text, *map(as_text, values)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with_media(message: Message, kept: Collection[Media], why: str) -> Message:
    def said(text: str, lost: int) -> str:
        remark = f"[{lost} image(s) or recording(s) that the user has are not shown, as {why}]"
        return f"{text}\n{remark}".lstrip("\n") if lost else text

    def result(call: Call) -> Call:
        images = tuple(image for image in call.images if image in kept)
        return replace(
            call, images=images, output=said(call.output, len(call.images) - len(images))
        )

    if isinstance(message, ToolResultsMessage):
        return replace(message, calls=tuple(map(result, message.calls)))
    assert not isinstance(message, AssistantMessage)
    media = tuple(one for one in message.media if one in kept)
    return replace(message, media=media, text=said(message.text, len(message.media) - len(media)))

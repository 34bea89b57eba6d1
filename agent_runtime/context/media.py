"""Takes images and sound out of a prompt, and says so in their place."""

from collections.abc import Collection
from dataclasses import replace

from agent_runtime.context.view import PromptEntry
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Media,
    Message,
    Modality,
    ToolResultsMessage,
    media_of,
    modality,
)


def readable(entry: PromptEntry, takes: Collection[Modality]) -> PromptEntry:
    kept = [media for media in media_of(entry.whole) if modality(media) in takes]
    return with_only(entry, kept, "you cannot take them")


def with_only(
    entry: PromptEntry, kept: Collection[Media] = (), why: str = "there is no room"
) -> PromptEntry:
    if all(media in kept for media in media_of(entry.whole)):
        return entry
    return replace(entry, whole=_less(entry.whole, kept, why), shown=_less(entry.shown, kept, why))


def _less(message: Message, kept: Collection[Media], why: str) -> Message:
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

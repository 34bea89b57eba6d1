"""Messages as JSON, for the store and for export."""

import base64
from dataclasses import asdict
from typing import Any

from agent_runtime.messages import (
    AssistantMessage,
    Audio,
    Call,
    Document,
    Image,
    Media,
    Message,
    Timing,
    ToolCall,
    ToolResultsMessage,
    Usage,
    UserMessage,
)

Record = dict[str, Any]


def of_message(message: Message) -> Record:
    if isinstance(message, ToolResultsMessage):
        return {"role": "tool", "calls": [of_call(call) for call in message.calls]}
    if isinstance(message, AssistantMessage):
        return {
            "role": "assistant",
            "text": message.text,
            "calls": [{"name": call.name, "arguments": call.arguments} for call in message.calls],
            "thought": message.thought,
            "usage": asdict(message.usage),
            "timing": message.timing and asdict(message.timing),
        }
    return {
        "role": "runtime" if message.from_runtime else "user",
        "text": message.text,
        "media": [_of_media(media) for media in message.media],
        "documents": [asdict(document) for document in message.documents],
        "time": message.time,
    }


def of_call(call: Call) -> Record:
    return vars(call) | {"images": [_of_media(image) for image in call.images]}


def to_message(parts: list[Record]) -> Message:
    """From a message's record, or the records of a step's calls."""
    record = parts[0]
    if "role" not in record:
        return ToolResultsMessage(tuple(map(_to_call, parts)))
    if record["role"] == "assistant":
        return AssistantMessage(
            record["text"],
            tuple(ToolCall(**call) for call in record["calls"]),
            usage=Usage(**record["usage"]),
            timing=record["timing"] and Timing(**record["timing"]),
            thought=record.get("thought", ""),
        )
    return UserMessage(
        record["text"],
        media=tuple(map(_to_media, record["media"])),
        documents=tuple(Document(**document) for document in record["documents"]),
        from_runtime=record["role"] == "runtime",
        time=record["time"],
    )


def _to_call(record: Record) -> Call:
    fields: Record = record | {"images": tuple(map(_to_media, record["images"]))}
    return Call(**fields)


def _of_media(media: Media) -> Record:
    kind = "image" if isinstance(media, Image) else "audio"
    return vars(media) | {"kind": kind, "data": base64.b64encode(media.data).decode()}


def _to_media(record: Record) -> Media:
    data = base64.b64decode(record["data"])
    if record["kind"] == "audio":
        return Audio(data)
    return Image(data, record["media_type"], record["second"])

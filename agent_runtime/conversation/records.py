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


def dump_message(message: Message) -> Record:
    if isinstance(message, ToolResultsMessage):
        return {"role": "tool", "calls": [dump_call(call) for call in message.calls]}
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
        "media": [_dump_media(media) for media in message.media],
        "documents": [asdict(document) for document in message.documents],
        "time": message.time,
    }


def dump_call(call: Call) -> Record:
    return vars(call) | {"images": [_dump_media(image) for image in call.images]}


def load_message(parts: list[Record]) -> Message:
    """Rebuild a message from its one record, or tool results from a record for each call."""
    record = parts[0]
    if "role" not in record:
        return ToolResultsMessage(tuple(map(_load_call, parts)))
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
        media=tuple(map(_load_media, record["media"])),
        documents=tuple(Document(**document) for document in record["documents"]),
        from_runtime=record["role"] == "runtime",
        time=record["time"],
    )


def _load_call(record: Record) -> Call:
    fields: Record = record | {"images": tuple(map(_load_media, record["images"]))}
    return Call(**fields)


def _dump_media(media: Media) -> Record:
    kind = "image" if isinstance(media, Image) else "audio"
    return vars(media) | {"kind": kind, "data": base64.b64encode(media.data).decode()}


def _load_media(record: Record) -> Media:
    data = base64.b64decode(record["data"])
    if record["kind"] == "audio":
        return Audio(data)
    return Image(data, record["media_type"], record["second"])

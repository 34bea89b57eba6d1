"""Converts a server's results to text and images for the model."""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import mcp_types as types

from agent_runtime._utils.text import decode_text
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Image, encodable
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import ToolOutput

Part = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents
WRAPPER_KEYS = ("result", "content")  # What the SDKs put around a value that is not an object.


def from_call(result: types.CallToolResult, run: RunContext) -> ToolOutput:
    output = from_parts(result.content, run)
    text = output.text
    if result.structured_content is not None and not _content_repeats_data(result):
        data = encodable(json.dumps(result.structured_content, ensure_ascii=False))
        for part in result.content:
            if isinstance(part, types.ImageContent | types.AudioContent) and part.data:
                data = data.replace(f'"{part.data}"', f'"[{part.mime_type}]"')
        text = f"{text}\n{data}" if text else data
    if result.is_error:
        return ToolOutput("", output.images, text or "The tool failed, and gave no reason.")
    return ToolOutput(text, output.images)


def from_parts(parts: Iterable[Part], run: RunContext) -> ToolOutput:
    read = [_read(part, run) for part in parts]
    return ToolOutput(
        "\n".join(item for item in read if isinstance(item, str)),
        tuple(item for item in read if isinstance(item, Image)),
    )


def _content_repeats_data(result: types.CallToolResult) -> bool:
    """Whether the content holds all the structured content, which would then double the tokens."""
    texts = [part.text for part in result.content if isinstance(part, types.TextContent)]
    parsed = [_parsed(text) for text in texts]
    data = result.structured_content
    if isinstance(data, dict) and len(data) == 1 and data not in parsed:
        [(key, value)] = data.items()
        if result.content and (key in WRAPPER_KEYS or isinstance(value, list | dict)):
            data = value
    blocks = [p.model_dump(mode="json", by_alias=True, exclude_none=True) for p in result.content]
    return bool(blocks) and data in (*texts, *parsed, texts, parsed, blocks)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _read(part: Part, run: RunContext) -> str | Image:
    match part:
        case types.TextContent() | types.TextResourceContents():
            # JavaScript servers can cut an emoji in half, which no tokenizer or file accepts.
            return encodable(part.text)
        case types.EmbeddedResource():
            return _read(part.resource, run)
        case types.ResourceLink():
            return f"Resource {part.uri}: {part.description or part.name}"
        case types.BlobResourceContents():
            return _decode(part.blob, part.mime_type or "application/octet-stream", run)
        case _:
            return _decode(part.data, part.mime_type, run)


def _decode(encoded: str, media_type: str, run: RunContext) -> str | Image:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return _left_out(f"{media_type}, not valid base64", run)
    if media_type.startswith("image/") and "svg" not in media_type:
        return Image(data, media_type)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        with suppress(ConfigError):
            return decode_text(data, media_type)
    return _left_out(f"{media_type}, {len(data)} bytes", run)


def _left_out(what: str, run: RunContext) -> str:
    run.notify(f"Part of an MCP result ({what}) was not shown to the model.")
    return f"[{what}, not shown]"

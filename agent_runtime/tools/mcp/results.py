"""A server's results, as text and images for the model."""

import base64
import json
from collections.abc import Iterable

import mcp_types as types

from agent_runtime.messages import Image, encodable
from agent_runtime.tools.tool import ToolOutput

Part = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def from_call(result: types.CallToolResult) -> ToolOutput:
    output = from_parts(result.content)
    text = output.text
    # A server should repeat structured content as text, so sending both would double the tokens.
    has_text = any(isinstance(part, types.TextContent) and part.text for part in result.content)
    if result.structured_content is not None and not has_text:
        text = f"{json.dumps(result.structured_content, ensure_ascii=False)}\n{text}".strip()
    if result.is_error:
        return ToolOutput("", output.images, text or "The tool failed, and gave no reason.")
    return ToolOutput(text, output.images)


def from_parts(parts: Iterable[Part]) -> ToolOutput:
    read = [_read(part) for part in parts]
    return ToolOutput(
        "\n".join(item for item in read if isinstance(item, str)),
        tuple(item for item in read if isinstance(item, Image)),
    )


def _read(part: Part) -> str | Image:
    match part:
        case types.TextContent() | types.TextResourceContents():
            # JavaScript servers can cut an emoji in half, which no tokenizer or file accepts.
            return encodable(part.text)
        case types.EmbeddedResource():
            return _read(part.resource)
        case types.ResourceLink():
            return f"Resource {part.uri}: {part.description or part.name}"
        case types.BlobResourceContents():
            return _decode(part.blob, part.mime_type or "application/octet-stream")
        case _:
            return _decode(part.data, part.mime_type)


def _decode(encoded: str, media_type: str) -> str | Image:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[{media_type}, not valid base64]"
    if media_type.startswith("image/") and "svg" not in media_type:
        return Image(data, media_type)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return data.decode(errors="replace")
    return f"[{media_type}, {len(data)} bytes, not shown]"

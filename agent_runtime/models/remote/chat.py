"""Writes a prompt as OpenAI chat messages."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from agent_runtime.messages import (
    AssistantMessage,
    Audio,
    Call,
    Media,
    Prompt,
    ToolDefinition,
    UserMessage,
    media_of,
    shared_instructions,
)
from agent_runtime.models.formats.base import CallFormat, Chat, dumps
from agent_runtime.models.remote.quoting import Quoter


def write_chat(
    prompt: Prompt,
    dialect: CallFormat | None,
    quote: Quoter,
    reasoning_field: str | None,
    *,
    media: bool,
) -> Chat:
    """With a dialect, tools, calls and results are written as text. Without, the server does it."""
    system = quote(prompt.instructions)
    if dialect:
        system, _ = dialect.preamble(system, quote_tools(prompt.tools, quote))
    else:  # The server lists later tools at the start too, so their guidance goes there.
        later = shared_instructions(prompt.all_tools[len(prompt.tools) :])
        guides = [quote(text) for text in later if text not in prompt.instructions]
        system = "\n\n".join(filter(None, [system, *guides]))
    chat: Chat = [{"role": "system", "content": system}] if system else []
    ids = count()
    for message, after in zip(prompt.messages, [*prompt.messages[1:], None], strict=False):
        if isinstance(message, AssistantMessage):
            pairs = [(quote(call.name), quote(call.arguments)) for call in message.calls]
            text = quote(message.text)
            _add(chat, "assistant", dialect.write_reply(text, pairs) if dialect else text)
            if message.thought and reasoning_field:
                chat[-1][reasoning_field] = quote(message.thought)
            continue
        parts = [part for item in media_of(message) for part in _parts(item)] if media else []
        new = quote_tools(message.tools, quote)
        notes = [dialect.more_tools(new)] if dialect and new else []
        if isinstance(message, UserMessage):
            _add(chat, "user", "\n\n".join([*notes, quote(message.text)]), parts)
        elif dialect:
            calls = [_quoted(call, quote) for call in message.calls]
            [results] = dialect.results(calls, notes, last=not isinstance(after, UserMessage))
            _add(chat, "user", results["content"], parts)
        else:
            _add_results(chat, [_quoted(call, quote) for call in message.calls], ids)
            if parts:  # A tool message holds only text.
                _add(chat, "user", "These are the images that the tools returned.", parts)
    return chat


def quote_tools(tools: Iterable[ToolDefinition], quote: Quoter) -> list[ToolDefinition]:
    fields = ("description", "parameters", "instructions")
    return [replace(t, **{name: quote(getattr(t, name)) for name in fields}) for t in tools]


def _quoted(call: Call, quote: Quoter) -> Call:
    fields = ("name", "arguments", "output", "error")
    return replace(call, **{name: quote(getattr(call, name)) for name in fields})


def _add(chat: Chat, role: str, text: str, parts: Sequence[dict[str, Any]] = ()) -> None:
    """Many templates insist that roles alternate, so messages of one role are joined."""
    content: Any = [*parts, _text(text)] if parts else text
    if chat and chat[-1]["role"] == role:
        before = chat.pop()["content"]
        if isinstance(before, str) and not parts:
            content = f"{before}\n\n{text}"
        else:
            content = [*([_text(before)] if isinstance(before, str) else before), *parts]
            content.append(_text(text))
    chat.append({"role": role, "content": content})


def _add_results(chat: Chat, calls: list[Call], ids: Iterator[int]) -> None:
    """The calls are written from their results, so the two always pair up."""
    if not chat or chat[-1]["role"] != "assistant":
        chat.append({"role": "assistant", "content": ""})
    asked = chat[-1]["tool_calls"] = []
    for call in calls:
        id = f"c{next(ids):08}"  # Mistral's templates take only nine letters and digits.
        function = {"name": call.name, "arguments": dumps(call.arguments)}
        asked.append({"id": id, "type": "function", "function": function})
        chat.append({"role": "tool", "tool_call_id": id, "content": call.report})


def _parts(media: Media) -> list[dict[str, Any]]:
    data = b64encode(media.data).decode()
    if isinstance(media, Audio):
        return [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]
    image = {"type": "image_url", "image_url": {"url": f"data:{media.media_type};base64,{data}"}}
    return [image] if media.second is None else [_text(f"At {media.second:.1f} s:"), image]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}

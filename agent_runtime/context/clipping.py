"""Shortens the texts of messages so that they share a budget fairly."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agent_runtime.messages import Call, Message, Reply, Results

MIN_CHARACTERS = 80


def clip(text: str, most: int) -> str:
    if len(text) <= most + 40:  # The notice would take as much room as it saved.
        return text
    start, end = most * 2 // 3, len(text) - most // 3
    return f"{text[:start]}\n[{end - start:,} characters left out]\n{text[end:]}"


def clip_to_fit(
    messages: Sequence[Message],
    tokens: int,
    count: Callable[[list[Message]], int],
    keep: Message | None = None,
) -> list[Message]:
    """The messages under the largest cap on each text that fits `tokens`, or else the smallest.

    One cap for all leaves short texts whole. A message that needs no cut stays the same object.
    """
    free = [message for message in messages if message is not keep]
    lengths = [len(text) for message in free for text in _texts(message)]

    def under(cap: int) -> list[Message]:
        return [message if message is keep else _clip_message(message, cap) for message in messages]

    def fits(cap: int) -> bool:
        # Hardly any text has ten characters a token, and megabytes are slow to count.
        return (
            sum(min(length, cap) for length in lengths) <= 10 * tokens
            and count(under(cap)) <= tokens
        )

    low, high = MIN_CHARACTERS, max(lengths, default=0)
    if fits(high):
        return list(messages)
    while high > low * 1.05:
        middle = round((low * high) ** 0.5)
        low, high = (middle, high) if fits(middle) else (low, middle)
    return under(low)


def _texts(message: Message) -> list[str]:
    if isinstance(message, Results):
        return [text for call in message.calls for text in (call.output, call.error or "")]
    calls = message.calls if isinstance(message, Reply) else ()
    return [
        message.text,
        *(v for call in calls for v in call.arguments.values() if isinstance(v, str)),
    ]


def _clip_message(message: Message, cap: int) -> Message:
    if all(clip(text, cap) is text for text in _texts(message)):
        return message
    if isinstance(message, Results):
        return replace(message, calls=tuple(_clip_result(call, cap) for call in message.calls))
    if isinstance(message, Reply):
        calls = (replace(c, arguments=_clip_arguments(c.arguments, cap)) for c in message.calls)
        return Reply(clip(message.text, cap), tuple(calls))
    return replace(message, text=clip(message.text, cap))


def _clip_result(call: Call, cap: int) -> Call:
    return replace(call, output=clip(call.output, cap), error=call.error and clip(call.error, cap))


def _clip_arguments(arguments: dict[str, Any], cap: int) -> dict[str, Any]:
    return {key: clip(v, cap) if isinstance(v, str) else v for key, v in arguments.items()}

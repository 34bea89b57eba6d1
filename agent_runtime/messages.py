"""The values that every layer shares."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from agent_runtime._utils.files import Files

Schema = dict[str, Any]
Calls = Sequence[tuple[str, dict[str, Any]]]
"""Names with their arguments."""


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str = "image/png"
    second: float | None = None
    """For a frame of a video, when it is shown."""


@dataclass(frozen=True)
class Audio:
    data: bytes = field(repr=False)
    """A WAV file."""


@dataclass(frozen=True)
class Document:
    """The text of an attached file."""

    name: str
    """As the model sees it, such as "src/app/main.py". Never a path on the host."""
    text: str = field(repr=False)


Media = Image | Audio
Modality = Literal["image", "audio"]


@dataclass(frozen=True)
class ToolDefinition:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    instructions: str = field(default="", kw_only=True, compare=False)
    """Guidance that several tools share, such as an MCP server's. A prompt shows it once."""


@dataclass(frozen=True)
class ToolCall:
    """A call as the model wrote it."""

    name: str
    arguments: dict[str, Any]
    error: str | None = None
    """Why it cannot run, if a server's model wrote it badly."""

    @property
    def signature(self) -> str:
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.arguments.items())
        return f"{self.name}({', '.join(pairs)})"


@dataclass(frozen=True)
class Call:
    """A tool call with its result."""

    name: str
    arguments: dict[str, Any]
    output: str = ""
    images: tuple[Image, ...] = ()
    error: str | None = None
    step: int = 0
    id: str = ""
    seconds: float = 0.0
    started: float = 0.0
    """Unix time."""

    @property
    def signature(self) -> str:
        return ToolCall(self.name, self.arguments).signature

    @property
    def report(self) -> str:
        """The result in words for the model."""
        parts = [self.output] * bool(self.output)
        parts += [f"Error: {self.error}"] * (self.error is not None)
        parts += [f"[{len(self.images)} image(s)]"] * bool(self.images)
        return "\n".join(parts) or "(no output)"


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Cached ones included."""
    cached_tokens: int = 0
    output_tokens: int = 0
    peak_prompt_tokens: int = 0
    forward_passes: int = 0
    cost: float = 0.0
    image_tokens: int = 0
    """This and the next two are part of `input_tokens`."""
    video_tokens: int = 0
    audio_tokens: int = 0
    audio_seconds: float = 0.0
    """Of attached sound, whether heard or transcribed."""

    def __add__(self, other: Self) -> "Usage":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        peak = max(self.peak_prompt_tokens, other.peak_prompt_tokens)
        return Usage(**sums | {"peak_prompt_tokens": peak})


@dataclass(frozen=True)
class Timing:
    """When a turn was asked for, when its prompt had been read, and its end, in Unix time."""

    started: float
    first_output: float
    ended: float


StopReason = Literal["answer", "max_steps", "budget", "stuck", "length", "approval"]


@dataclass(frozen=True)
class Result:
    output: Any
    """The answer: text, or a value of the agent's `output_type`. None if there is no answer."""
    calls: list[Call]
    usage: Usage
    stop_reason: StopReason
    pending: list[Call] = field(default_factory=list)
    """The calls that wait for approval."""
    conversation: str = ""
    """The id of the run's conversation."""
    files: Files = field(default_factory=Files)
    """What the run made or changed in its sandbox."""


# Messages compare by identity, so that a model can remember each one's tokens.


@dataclass(frozen=True, eq=False)
class UserMessage:
    text: str
    tools: tuple[ToolDefinition, ...] = ()
    """Tools that are on offer from here on."""
    media: tuple[Media, ...] = ()
    documents: tuple[Document, ...] = ()
    """Kept whole for recall. A model reads only what a note shows of them."""
    from_runtime: bool = False
    """The runtime speaks, not the user: a summary, recalled passages or a correction."""
    time: float = field(default_factory=time.time)


@dataclass(frozen=True, eq=False)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    tokens: tuple[str, list[int]] | None = field(default=None, repr=False)
    """A vocabulary's id and the very tokens decoded, which keep the KV cache valid."""
    usage: Usage = Usage()
    timing: Timing | None = None
    thought: str = ""
    """The model's reasoning, which is no part of its answer."""


@dataclass(frozen=True, eq=False)
class ToolResultsMessage:
    calls: tuple[Call, ...]
    tools: tuple[ToolDefinition, ...] = ()

    @property
    def invite_a_call(self) -> bool:
        """They bring new tools, or nothing to answer with."""
        return bool(self.tools) or all(call.error is not None for call in self.calls)


Message = UserMessage | AssistantMessage | ToolResultsMessage


def shared_instructions(tools: Iterable[ToolDefinition]) -> list[str]:
    """The guidance that comes with these tools, each text once."""
    return list(dict.fromkeys(tool.instructions for tool in tools if tool.instructions))


def media_of(message: Message) -> list[Media]:
    if isinstance(message, ToolResultsMessage):
        return [image for call in message.calls for image in call.images]
    return [] if isinstance(message, AssistantMessage) else list(message.media)


def modality(media: Media) -> Modality:
    return "image" if isinstance(media, Image) else "audio"


def without_tools(messages: Iterable[Message]) -> list[Message]:
    return [
        m if isinstance(m, AssistantMessage) or not m.tools else replace(m, tools=())
        for m in messages
    ]


@dataclass(frozen=True)
class Prompt:
    instructions: str
    tools: tuple[ToolDefinition, ...]
    messages: tuple[Message, ...]

    @property
    def all_tools(self) -> list[ToolDefinition]:
        later = (
            tool for m in self.messages if not isinstance(m, AssistantMessage) for tool in m.tools
        )
        return [*self.tools, *later]


def encodable(text: str) -> str:
    """JSON and file names can carry half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()

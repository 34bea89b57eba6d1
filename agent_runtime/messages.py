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
    """An encoded picture, in a request or a tool's result."""

    data: bytes = field(repr=False)
    media_type: str = "image/png"
    second: float | None = None
    """For a frame of a video, when it is shown."""


@dataclass(frozen=True)
class Audio:
    """A recording, for a model that hears."""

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


CallStatus = Literal[
    "ok", "error", "refused", "timed_out", "waiting", "held", "interrupted", "skipped"
]
"""A `waiting` call needs approval, and a `held` one must follow a call that does.

A `skipped` one was dropped by a guard. It appears only in events.
"""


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
    status: CallStatus = "ok"
    """Anything but `"ok"` comes with an `error`."""

    def __post_init__(self) -> None:
        if self.error is None or self.status == "ok":
            object.__setattr__(self, "status", "ok" if self.error is None else "error")

    @property
    def signature(self) -> str:
        return ToolCall(self.name, self.arguments).signature

    @property
    def report(self) -> str:
        """The result in words for the model."""
        parts = [self.output] if self.output else []
        if self.error is not None:
            parts.append(f"Error: {self.error}")
        if self.images:
            parts.append(f"[{len(self.images)} image(s)]")
        return "\n".join(parts) or "(no output)"


@dataclass(frozen=True)
class Usage:
    """What a turn or a whole run has used."""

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


StopReason = Literal["answer", "max_steps", "budget", "stuck", "length", "approval", "refused"]


@dataclass(frozen=True)
class Result:
    """How a run stopped, and what it did."""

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
    """A request, or a note that the runtime gives the model in the user's role."""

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
    """One turn of the model."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    tokens: tuple[str, list[int]] | None = field(default=None, repr=False)
    """The tokenizer's id and the decoded tokens. Encoding the text again could miss the cache."""
    usage: Usage = Usage()
    timing: Timing | None = None
    thought: str = ""
    """The model's reasoning, which is no part of its answer."""
    cut_off: bool = False
    """A limit ended the turn before the model did."""


@dataclass(frozen=True, eq=False)
class ToolResultsMessage:
    """The results of one turn's calls, and any tools that are offered after them."""

    calls: tuple[Call, ...]
    tools: tuple[ToolDefinition, ...] = ()

    @property
    def invite_a_call(self) -> bool:
        """Whether a call should come next: there are new tools, or every call failed."""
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
    """What a model reads for one turn."""

    instructions: str
    tools: tuple[ToolDefinition, ...]
    messages: tuple[Message, ...]
    private: bool = False
    """Its instructions or tools depend on the caller, so they stay within its cache scope."""

    @property
    def all_tools(self) -> list[ToolDefinition]:
        later = (
            tool for m in self.messages if not isinstance(m, AssistantMessage) for tool in m.tools
        )
        return [*self.tools, *later]


def encodable(text: str) -> str:
    """JSON and file names can carry half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()

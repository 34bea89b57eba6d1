"""The parts of a streamed chat completion that are read. Servers send null for almost any."""

from typing import Any

from pydantic import BaseModel


class FunctionDelta(BaseModel):
    """A piece of a call's name or arguments."""

    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ToolCallDelta(BaseModel):
    """A piece of one call."""

    index: int | None = None
    id: str | None = None
    function: FunctionDelta | None = None


class ChoiceDelta(BaseModel):
    """What a chunk adds to the reply."""

    content: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[ToolCallDelta] | None = None


class ChunkChoice(BaseModel):
    """One of a chunk's replies. Only the first is read."""

    delta: ChoiceDelta | None = None
    finish_reason: str | None = None


class PromptTokensDetails(BaseModel):
    """What the prompt's tokens were."""

    cached_tokens: int | None = None
    image_tokens: int | None = None
    audio_tokens: int | None = None
    multimodal_tokens: dict[str, int] | None = None
    """vLLM's form of the two above."""


class CompletionUsage(BaseModel):
    """The server's own counts."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptTokensDetails | None = None


class PromptProgress(BaseModel):
    """How much of the prompt llama-server has read."""

    total: int
    processed: int


class PromptTimings(BaseModel):
    """How long llama-server took to read the uncached tokens."""

    prompt_n: int = 0
    prompt_ms: float = 0.0


class ChatCompletionChunk(BaseModel):
    """One event of the stream."""

    choices: list[ChunkChoice] | None = None
    usage: CompletionUsage | None = None
    error: Any = None
    prompt_progress: PromptProgress | None = None
    timings: PromptTimings | None = None

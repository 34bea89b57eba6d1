"""The parts of a streamed chat completion that are read. Servers send null for almost any."""

from typing import Any

from pydantic import BaseModel


class Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallPiece(BaseModel):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class Delta(BaseModel):
    content: str | None = None
    tool_calls: list[CallPiece] | None = None


class Choice(BaseModel):
    delta: Delta | None = None
    finish_reason: str | None = None


class Details(BaseModel):
    cached_tokens: int | None = None
    image_tokens: int | None = None
    audio_tokens: int | None = None
    multimodal_tokens: dict[str, int] | None = None
    """vLLM's form of the two above."""


class Reported(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Details | None = None


class Progress(BaseModel):
    total: int
    processed: int


class Timings(BaseModel):
    prompt_n: int = 0
    prompt_ms: float = 0.0


class Chunk(BaseModel):
    choices: list[Choice] | None = None
    usage: Reported | None = None
    error: Any = None
    prompt_progress: Progress | None = None
    timings: Timings | None = None
    """This and the one above are llama-server's."""

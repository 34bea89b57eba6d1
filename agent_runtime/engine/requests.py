"""What the engine is asked, and what it reports."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_tokens: int
    grammar: str
    """In llguidance's Lark syntax."""
    hints: list[list[int]] = field(default_factory=list)
    """Texts that the output is likely to repeat, for drafts."""
    focus: int = 0
    """Where the part of the prompt starts that the output is likely to quote, for drafts."""
    marks: tuple[int, ...] = ()
    """Lengths of the prompt's prefixes that other prompts are likely to share."""
    interactive: bool = True
    pin_seconds: float | None = None
    """Keep the prompt on disk for this long, and generate nothing."""


@dataclass(frozen=True)
class Prefilled:
    done: int
    total: int


@dataclass(frozen=True)
class Decoded:
    """Verified tokens. The end-of-turn token is left out."""

    tokens: list[int]


@dataclass(frozen=True)
class Finished:
    reason: Literal["end", "length"]
    cached_tokens: int
    output_tokens: int
    passes: int


Update = Prefilled | Decoded | Finished

"""What the engine is asked, and what it reports."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Forecast:
    """Text that may come next. The engine corrects `chance` by how each `kind` has fared."""

    text: bytes
    kind: Hashable
    chance: float


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_tokens: int
    grammar: str
    """In llguidance's Lark syntax."""
    forecast: Callable[[bytes], Iterable[Forecast]] | None = None
    """Given the output so far, the ways in which it may go on. They exclude one another."""
    opening_bias: Mapping[int, float] = field(default_factory=dict)
    """Added to these tokens' logits for the first token of the output."""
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

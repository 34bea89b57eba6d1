"""What the engine is asked, and what it reports."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Continuation:
    """Text that may come next. The engine corrects `chance` by each `kind`'s acceptance rate."""

    text: bytes
    kind: Hashable
    chance: float


@dataclass(frozen=True)
class ImageInput:
    """An image, which a prompt holds as `size` copies of `token`."""

    token: int
    """A negative hash of the pixels, so that caches keyed by tokens tell images apart."""
    rows: int
    columns: int
    patches: Callable[[], Any]
    """Makes the vision encoder's input, a numpy array."""

    @property
    def size(self) -> int:
        return self.rows * self.columns


def common_prefix(first: list[int], second: list[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next(i for i in range(shorter) if first[i] != second[i])


def text_tokens(tokens: list[int]) -> list[int]:
    """The tokens without those that stand for images."""
    return [token for token in tokens if token >= 0]


@dataclass(frozen=True)
class CacheScope:
    """Says which other requests may reuse a request's KV cache.

    A cache hit shows in usage and in latency, so it tells the caller what someone else has sent.
    """

    name: str | None = None
    """Requests with the same name share everything. None is a name like any other."""
    shared_prefix: int = 0
    """How many of the prompt's first tokens (instructions and tools) every scope may reuse."""

    def reusable(self, other: "CacheScope") -> int:
        """The longest prefix that requests of these two scopes may share."""
        if self.name == other.name:
            return sys.maxsize
        return min(self.shared_prefix, other.shared_prefix)


@dataclass(frozen=True)
class EngineRequest:
    """A prompt to complete under a grammar."""

    prompt: list[int]
    max_tokens: int
    grammar: str
    """In llguidance's Lark syntax."""
    continuations: Callable[[bytes], Iterable[Continuation]] | None = None
    """Given the output so far, the ways in which it may go on. They exclude one another."""
    bias: Callable[[list[int]], Mapping[int, float]] | None = None
    """Given the output so far, what to add to the logits of the next token."""
    scope: CacheScope = CacheScope()
    interactive: bool = True
    pin_seconds: float | None = None
    """Keep the prompt on disk for this long, and generate nothing."""
    images: tuple[ImageInput, ...] = ()
    """In the order of the prompt."""


@dataclass(frozen=True)
class Prefilled:
    """Progress through the prompt, in tokens."""

    done: int
    total: int


@dataclass(frozen=True)
class Decoded:
    """Verified tokens. The end-of-turn token is left out."""

    tokens: list[int]


@dataclass(frozen=True)
class Finished:
    """A request's last update, with its usage."""

    reason: Literal["end", "length"]
    cached_tokens: int
    output_tokens: int
    passes: int


EngineOutput = Prefilled | Decoded | Finished

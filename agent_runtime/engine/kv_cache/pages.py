"""A sequence's keys, values and recurrent states, held in pages that sequences can share."""

import mmap
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from agent_runtime.engine.request import CacheScope

RecurrentState = dict[str, Tensor]
"""The recurrent layers' state after some token. Its tensors are never changed in place."""


@dataclass(frozen=True)
class PageShape:
    """The dimensions, dtype and device of a model's KV pages."""

    layers: int
    heads: int
    tokens: int
    head_size: int
    dtype: torch.dtype
    device: torch.device

    @property
    def bytes(self) -> int:
        return self.layers * 2 * self.heads * self.tokens * self.head_size * self.dtype.itemsize

    def allocate(self) -> Tensor:
        """Zeros, by layer, head (the keys' and then the values'), token and dimension."""
        shape = (self.layers, 2 * self.heads, self.tokens, self.head_size)
        if self.device.type != "cpu" or not hasattr(mmap, "MADV_HUGEPAGE") or not self.layers:
            return torch.zeros(shape, dtype=self.dtype, device=self.device)
        # Huge pages spare a fault for each 4 KiB, and a mapping goes back to the system when freed.
        memory = mmap.mmap(-1, self.bytes, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return torch.frombuffer(memory, dtype=self.dtype).view(shape)


class PackedPage(Protocol):
    """A page's content, packed, in a slower tier."""

    def read(self) -> bytes: ...


@dataclass(eq=False)
class Page:
    """A node in the tree of prefixes. Only a full page has children."""

    parent: "Page | None" = None
    tokens: list[int] = field(default_factory=list)
    children: list["Page"] = field(default_factory=list)
    scope: CacheScope | None = None
    """That of the request that wrote it. None for a pin's page, which every scope may read."""
    kv: Tensor | None = None
    states: dict[int, RecurrentState] = field(default_factory=dict)
    """Snapshots of the recurrent state, by offset in this page."""
    copy: PackedPage | None = None
    loading: Future[None] | None = None
    users: int = 0
    worth_offloading: bool = False

    @property
    def fetching(self) -> bool:
        return self.loading is not None and not self.loading.done()


@dataclass(eq=False)
class Sequence:
    """A request's computed tokens. A pass writes past `length`, and `commit` keeps a part."""

    page_size: int
    pages: list[Page] = field(default_factory=list)
    length: int = 0
    scope: CacheScope = field(default_factory=CacheScope)
    state: RecurrentState = field(default_factory=dict)
    snapshot_at: set[int] = field(default_factory=set)
    """Lengths at which a later sequence is likely to resume, and so needs a snapshot."""
    pending: list[Callable[[int], RecurrentState]] = field(default_factory=list)
    """From the last pass: each recurrent layer's state after a number of that pass's tokens."""

    @property
    def fetching(self) -> bool:
        return any(page.fetching for page in self.pages)

    def state_after(self, count: int) -> RecurrentState:
        """The recurrent state after `count` tokens of the last pass."""
        return {name: value for layer in self.pending for name, value in layer(count).items()}

    def commit(self, tokens: list[int]) -> None:
        """Keep `tokens`, the start of the last pass, and forget the rest of it."""
        start = self.length
        for position, token in enumerate(tokens, start):
            self.pages[position // self.page_size].tokens.append(token)
        self.length += len(tokens)
        if self.pending and tokens:
            for stop in sorted(
                {m for m in self.snapshot_at if start < m < self.length} | {self.length}
            ):
                self.state = self.state_after(stop - start)
                if stop in self.snapshot_at:
                    self.snapshot(stop)
        self.pending = []

    def rewind(self, length: int, state: RecurrentState) -> None:
        """Go back to an earlier `length` and its `state`. The later tokens must not be shared."""
        for index in range(length // self.page_size, len(self.pages)):
            del self.pages[index].tokens[max(0, length - index * self.page_size) :]
        self.length, self.state = length, state

    def snapshot(self, length: int) -> None:
        """Store the current state as the snapshot at `length`."""
        if self.state:
            index, offset = divmod(length - 1, self.page_size)
            states = self.pages[index].states
            states[offset + 1] = self.state
            # Shared and private snapshots are limited apart, so that what other scopes can reuse
            # does not depend on this scope's prompts.
            boundary = self.scope.shared_prefix - index * self.page_size
            alike = sorted(at for at in states if (at <= boundary) == (offset < boundary))
            if len(alike) > MAX_SNAPSHOTS:
                del states[alike[1]]  # The first is the one that most runs share.


MAX_SNAPSHOTS = 4


@dataclass(frozen=True)
class MultimodalInputs:
    """What a segment needs besides its tokens, once its sequence has images."""

    positions: Tensor
    """Each token's time, row and column."""
    embeddings: list[Tensor]
    """Concatenated, one embedding for each of the segment's image tokens."""


@dataclass(frozen=True)
class Segment:
    """One sequence's part of a forward pass."""

    sequence: Sequence
    tokens: list[int]
    logit_indices: list[int]
    """The positions in `tokens` whose logits are needed."""
    images: MultimodalInputs | None = None

"""Causal attention over paged keys and values: multi-head, grouped-query or sliding-window."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from agent_runtime.engine.kv_cache.pages import Segment, Sequence
from agent_runtime.engine.layers.weights import Weights

_MAX_SCORES = 1 << 26
_CACHED_SCORES = 1 << 21
_MANY_QUERIES = 64


@dataclass
class Span:
    """The tokens of a pass that fall in one page of one sequence. All layers share its masks."""

    sequence: Sequence
    tokens: slice
    position: int
    _masks: dict[tuple[int, int | None], Tensor | None] = field(default_factory=dict)

    def mask(self, page: int, window: int | None, like: Tensor) -> Tensor | None:
        """What to add to the scores against a page, or None where every query sees all of it."""
        if (page, window) not in self._masks:
            size, end = (
                self.sequence.page_size,
                self.position + self.tokens.stop - self.tokens.start,
            )
            mask = None
            if (page + 1) * size > self.position + 1 or (window and page * size < end - window):
                queries = torch.arange(self.position, end, device=like.device)
                keys = torch.arange(page * size, (page + 1) * size, device=like.device)
                age = queries[:, None] - keys
                hidden = (age < 0) | (age >= window) if window else age < 0
                mask = like.new_zeros(age.shape).masked_fill_(hidden, -torch.inf)
            self._masks[page, window] = mask
        return self._masks[page, window]


def split_into_spans(segments: list[Segment], heads: int) -> list[Span]:
    """Cut segments at page ends, and wherever the scores would take too much memory."""
    found, start = [], 0
    for segment in segments:
        sequence = segment.sequence
        position, end = sequence.length, sequence.length + len(segment.tokens)
        most = max(1, _MAX_SCORES // (heads * end))
        while position < end:
            count = min(end - position, sequence.page_size - position % sequence.page_size, most)
            found.append(Span(sequence, slice(start, start + count), position))
            start, position = start + count, position + count
    return found


class TokenMixer(Protocol):
    """The part of a decoder layer that looks at earlier tokens: attention, or a recurrence."""

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """The work that treats each token alone."""

    def mix(self, projected: Tensor, segments: list[Segment], spans: list[Span], /) -> Tensor:
        """The work along each sequence, which also updates its cache."""


@dataclass(frozen=True)
class AttentionConfig:
    """The shape and variant of one attention layer."""

    heads: int
    kv_heads: int
    head_size: int
    window: int | None = None
    rotary: bool = True
    qk_norm_eps: float | None = None
    """If set, each head's queries and keys pass through an RMS norm."""
    output_gate: bool = False


class Attention:
    """Causal attention that keeps its keys and values in layer `kv_layer` of each page."""

    def __init__(
        self, config: AttentionConfig, weights: Weights, layer: int, kv_layer: int
    ) -> None:
        self._config, self._kv_layer = config, kv_layer
        self._heads, self._kv_heads, self._size = config.heads, config.kv_heads, config.head_size
        self._in = weights.linear(f"{layer}.in")
        normed = config.qk_norm_eps is not None
        self._head_norm = weights.take(f"{layer}.head_norm") if normed else None

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Each token's heads: queries, keys, values and any gates."""
        heads = self._in(x).view(len(x), -1, self._size)
        qk = heads[:, : self._heads + self._kv_heads]
        if self._head_norm is not None:
            qk.copy_(
                torch.rms_norm(qk.float(), (self._size,), None, self._config.qk_norm_eps)
                * self._head_norm
            )
        if self._config.rotary:
            qk = qk[..., : cos.shape[-1]]
            swapped = qk.roll(cos.shape[-1] // 2, -1)
            qk.mul_(cos).addcmul_(swapped, sin)
        return heads

    def mix(self, heads: Tensor, segments: list[Segment], spans: list[Span]) -> Tensor:
        first, last = self._heads, self._heads + 2 * self._kv_heads
        by_head = heads.transpose(0, 1)
        mixed = heads.new_empty(len(heads), self._heads, self._size)
        for span in spans:
            own = by_head[:, span.tokens]
            page, offset = divmod(span.position, span.sequence.page_size)
            self._page(span, page)[:, offset : offset + own.shape[1]] = own[first:last]
            mixed[span.tokens] = self._attend(own[:first], span, page).transpose(0, 1)
        if self._config.output_gate:
            mixed *= heads[:, last:].sigmoid()
        return mixed.flatten(1)

    def _page(self, span: Span, index: int) -> Tensor:
        kv = span.sequence.pages[index].kv
        assert kv is not None
        return kv[self._kv_layer]

    def _attend(self, queries: Tensor, span: Span, last: int) -> Tensor:
        # Products over whole pages keep to a few shapes and copy nothing. On a CPU they take a
        # third of the time of the fused attention operator.
        window, size, count = self._config.window, span.sequence.page_size, queries.shape[1]
        first = max(0, span.position - window + 1) // size if window else 0
        grouped = (queries * self._size**-0.5).reshape(self._kv_heads, -1, self._size)
        pages = [self._page(span, index).chunk(2) for index in range(first, last + 1)]
        masks = [span.mask(index, window, queries) for index in range(first, last + 1)]
        if grouped.shape[1] < _MANY_QUERIES or len(pages) == 1 or not grouped.is_cpu:
            mixed = _attention(grouped, pages, masks)
        else:
            # Many queries' scores outgrow the CPU's cache, unless a few heads go at a time.
            mixed = grouped.new_empty(grouped.shape)
            step = 2 * max(1, _CACHED_SCORES // (2 * grouped.shape[1] * len(pages) * size))
            for start in range(0, self._kv_heads, step):
                some = slice(start, start + step)
                keys, values = (torch.cat([p[half][some] for p in pages], 1) for half in (0, 1))
                mixed[some] = _attention(grouped[some], [(keys, values)], masks)
        return mixed.view(self._heads, count, self._size)


def _attention(
    queries: Tensor, blocks: list[tuple[Tensor, ...]], masks: list[Tensor | None]
) -> Tensor:
    """Attention over consecutive blocks of keys and values. There is a mask for each page."""
    parts = [torch.bmm(queries, keys.mT) for keys, _ in blocks]
    scores = torch.cat(parts, 2) if len(parts) > 1 else parts[0]
    for page, mask in enumerate(masks):
        if mask is not None:
            count, size = mask.shape
            scores.view(-1, count, len(masks), size)[:, :, page].add_(mask)
    probabilities = scores.softmax(2).chunk(len(blocks), 2)
    parts = [
        torch.bmm(share, values) for share, (_, values) in zip(probabilities, blocks, strict=True)
    ]
    return torch.stack(parts).sum(0) if len(parts) > 1 else parts[0]

"""Qwen3.5's gated delta rule, with a state that can stop at any token of a pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from agent_runtime.engine.kv_cache.pages import RecurrentState, Segment, Sequence
from agent_runtime.engine.layers.attention import Span
from agent_runtime.engine.layers.weights import Weights

_CHUNK = 64


@dataclass(frozen=True)
class _Chunk:
    """What a run of tokens wrote to the memory matrix. Tensors are by head, then token."""

    before: Tensor
    keys: Tensor
    writes: Tensor
    log_decay: Tensor

    def memory_after(self, count: int) -> Tensor:
        total = self.log_decay[:, count - 1 : count]
        keys = self.keys[:, :count] * (total - self.log_decay[:, :count]).exp()
        return (self.before * total.exp()).baddbmm_(keys.mT, self.writes[:, :count])


def _delta_rule(
    memory: Tensor, queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, rate: Tensor
) -> tuple[Tensor, _Chunk]:
    """All of a chunk at once: each write depends on the earlier ones by a triangular system."""
    log_decay = decay.cumsum(1)
    between = (log_decay - log_decay.mT).clamp_(max=0).exp_().tril_()
    surprise = rate * (values - log_decay.exp() * (keys @ memory))
    overlap = rate * (keys @ keys.mT) * between
    writes = torch.linalg.solve_triangular(overlap, surprise, upper=False, unitriangular=True)
    read = log_decay.exp() * (queries @ memory) + ((queries @ keys.mT) * between) @ writes
    return read, _Chunk(memory, keys, writes, log_decay)


class GatedDeltaNet:
    """Linear attention, whose cache is a fixed-size state in place of keys and values."""

    def __init__(self, config: Any, weights: Weights, index: int) -> None:
        self._key_heads, self._heads = config.linear_num_key_heads, config.linear_num_value_heads
        self._key_size, self._size = config.linear_key_head_dim, config.linear_value_head_dim
        self._eps, self._dtype = config.rms_norm_eps, weights.quant_method.dtype
        self._names = f"{index}.recent", f"{index}.memory"
        self._in = weights.linear(f"{index}.in")
        self._gates, self._conv, self._decay, self._decay_bias, self._norm = (
            weights.take(f"{index}.{name}")
            for name in ("gates", "conv", "decay", "decay_bias", "out_norm")
        )

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Each token's queries, keys and values, output gate, write rate and log decay."""
        rate, decay = F.linear(x.float(), self._gates).chunk(2, 1)
        decay = self._decay * F.softplus(decay + self._decay_bias)
        return torch.cat([self._in(x).float(), rate.sigmoid(), decay], 1)

    def mix(self, projected: Tensor, segments: list[Segment], spans: list[Span]) -> Tensor:
        widths = [self._conv.shape[1], self._heads * self._size, 2 * self._heads]
        inputs, gate, controls = projected.split(widths, 1)
        counts = [len(segment.tokens) for segment in segments]
        parts = zip(segments, inputs.split(counts), controls.split(counts), strict=True)
        read = torch.cat([self._scan(segment.sequence, x, c) for segment, x, c in parts])
        normed = torch.rms_norm(read, (self._size,), self._norm, self._eps).flatten(1)
        return (normed * F.silu(gate)).to(self._dtype)

    def _scan(self, sequence: Sequence, inputs: Tensor, controls: Tensor) -> Tensor:
        count, reach = len(inputs), len(self._conv) - 1
        if sequence.state:
            recent, memory = (sequence.state[name] for name in self._names)
        else:
            recent = inputs.new_zeros(reach, inputs.shape[1])
            memory = inputs.new_zeros(self._heads, self._key_size, self._size)
        history = torch.cat([recent, inputs])
        mixed = history[:count] * self._conv[0]
        for shift in range(1, reach + 1):
            mixed.addcmul_(history[shift : shift + count], self._conv[shift])
        pairs, values = F.silu(mixed).tensor_split([2 * self._key_heads * self._key_size], 1)
        pairs = pairs.view(count, -1, self._key_size).transpose(0, 1)
        pairs = pairs * (pairs.square().sum(2, keepdim=True) + 1e-6).rsqrt()
        queries, keys = pairs.repeat_interleave(self._heads // self._key_heads, 0).chunk(2)
        values = values.view(count, -1, self._size).transpose(0, 1)
        rate, decay = controls.T[..., None].chunk(2)
        columns = (queries * self._key_size**-0.5, keys, values, decay, rate)
        reads: list[Tensor] = []
        chunks: list[_Chunk] = []
        for pieces in zip(*(column.split(_CHUNK, 1) for column in columns), strict=True):
            read, chunk = _delta_rule(
                chunks[-1].memory_after(_CHUNK) if chunks else memory, *pieces
            )
            reads.append(read)
            chunks.append(chunk)

        def state_after(kept: int) -> RecurrentState:
            index, offset = divmod(kept - 1, _CHUNK)
            state = history[kept : kept + reach].clone(), chunks[index].memory_after(offset + 1)
            return dict(zip(self._names, state, strict=True))

        sequence.pending.append(state_after)
        return torch.cat(reads, 1).transpose(0, 1)

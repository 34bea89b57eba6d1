"""Rotary position embeddings (RoPE)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from agent_runtime.engine.kv_cache.pages import Segment


@dataclass(frozen=True)
class RotaryEmbedding:
    """Computes the cosines and sines of a batch's positions, once for all layers."""

    frequencies: Tensor
    """The angle per position, for each pair of a head's dimensions."""
    scale: float = 1.0
    axes: list[int] | None = None
    """For M-RoPE: whether time (0), row (1) or column (2) rotates each pair."""

    def __call__(self, segments: list[Segment], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        angles = self._positions(segments).to(self.frequencies.device)[:, None] * self._signed
        return (angles.cos() * self.scale).to(dtype), (angles.sin() * self.scale).to(dtype)

    @cached_property
    def _signed(self) -> Tensor:
        # Negating the first half's angles gives the sines the signs that a rotation needs.
        return torch.cat([-self.frequencies, self.frequencies])

    def _positions(self, segments: list[Segment]) -> Tensor:
        """Each token's position, or with images its position for each frequency."""

        def indices(segment: Segment) -> range:
            return range(segment.sequence.length, segment.sequence.length + len(segment.tokens))

        if self.axes is None or not any(segment.images for segment in segments):
            return torch.tensor([i for segment in segments for i in indices(segment)])[:, None]
        by_axis = [
            s.images.positions if s.images else torch.tensor(indices(s))[:, None].expand(-1, 3)
            for s in segments
        ]
        return torch.cat(by_axis)[:, self.axes * 2]

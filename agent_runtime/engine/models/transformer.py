"""The forward pass: many sequences' tokens packed into one batch of rows."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from agent_runtime.engine.kv_cache.pages import PageShape, Segment
from agent_runtime.engine.layers.attention import Attention, spans
from agent_runtime.engine.layers.cuda_graphs import Recorder, replayed
from agent_runtime.engine.layers.gated_delta_net import GatedDeltaNet
from agent_runtime.engine.layers.weights import Weights
from agent_runtime.engine.models.architecture import Architecture


class _Norm:
    def __init__(self, model: Architecture, weights: Weights, name: str) -> None:
        self._weight, self._eps = weights.take(name), model.config.rms_norm_eps
        self._dtype = weights.kernel.dtype

    def __call__(self, x: Tensor) -> Tensor:
        return torch.rms_norm(x, x.shape[-1:], self._weight, self._eps).to(self._dtype)


class _Block:
    """`enter` and `leave` treat each row alone. Between them, the mixer looks along sequences."""

    def __init__(
        self, model: Architecture, weights: Weights, index: int, record: Recorder | None
    ) -> None:
        layer = model.layers[index]
        slot = sum(not earlier.recurrent for earlier in model.layers[:index])
        mixer = (
            GatedDeltaNet(model, weights, index)
            if layer.recurrent
            else Attention(model, layer, weights, index, slot)
        )
        mixer_norm = _Norm(model, weights, f"{index}.mixer_norm")
        mlp_norm = _Norm(model, weights, f"{index}.mlp_norm")
        out, up, down = (weights.linear(f"{index}.{name}") for name in ("out", "up", "down"))

        def enter(hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
            return mixer.project(mixer_norm(hidden), cos, sin)

        def leave(hidden: Tensor, mixed: Tensor) -> Tensor:
            hidden = hidden + out(mixed)
            gate, value = up(mlp_norm(hidden)).chunk(2, 1)
            return hidden.add_(down(F.silu(gate).mul_(value)))

        self.mix = mixer.mix
        self.enter: Callable[..., Tensor] = replayed(enter, record) if record else enter
        self.leave: Callable[..., Tensor] = replayed(leave, record) if record else leave


class Transformer:
    def __init__(
        self, model: Architecture, weights: Weights, record: Recorder | None = None
    ) -> None:
        config = model.config
        self.kernel, self.device = weights.kernel, weights.device
        self.vocabulary_size: int = config.vocab_size
        self.context_limit: int = config.max_position_embeddings
        self.recurrent = any(layer.recurrent for layer in model.layers)
        self._heads = config.num_attention_heads
        self._head = weights.linear("head", precise=True)
        self._embedding, self._norm = weights.take("embedding"), _Norm(model, weights, "norm")
        self._blocks = [_Block(model, weights, i, record) for i in range(len(model.layers))]
        frequencies, self._gain = model.rotary_frequencies()
        # Negating the first half's angles gives the sines the signs that a rotation needs.
        self._frequencies = torch.cat([-frequencies, frequencies]).to(self.device)
        axes = model.rotary_axes(len(frequencies))
        self.multimodal = axes is not None
        self._axes = None if axes is None else axes.repeat(2)
        layers = sum(not layer.recurrent for layer in model.layers)
        heads, size = config.num_key_value_heads, model.head_size
        self.attention_parity = 4096 * len(model.layers) // max(layers, 1)
        """Roughly the context at which attention costs a row as much as all else does."""
        # Attention reads whole pages: small ones waste less, and large ones take fewer calls.
        tokens = 256 if self.device.type == "cpu" and layers * heads * size > 4096 else 1024
        self.page = PageShape(layers, heads, tokens, size, self.kernel.dtype, self.device)

    @torch.inference_mode()
    def forward(self, segments: list[Segment]) -> Tensor:
        """The logits of the wanted positions, in order. Each sequence must have its pages."""
        tokens: list[int] = []
        wanted: list[int] = []
        for segment in segments:
            wanted += [len(tokens) + position for position in segment.wanted]
            tokens += segment.tokens
        hidden = self._embed(tokens, segments)
        angles = self._positions(segments).to(self.device)[:, None] * self._frequencies
        cos, sin = ((x * self._gain).to(self.kernel.dtype) for x in (angles.cos(), angles.sin()))
        pieces = spans(segments, self._heads)
        for block in self._blocks:
            mixed = block.mix(block.enter(hidden, cos, sin), segments, pieces)
            if block is self._blocks[-1]:  # Nothing later reads the other rows.
                if not wanted:
                    return hidden.new_empty(0, self.vocabulary_size)
                hidden, mixed = hidden[wanted], mixed[wanted]
            hidden = block.leave(hidden, mixed)
        return self._head(self._norm(hidden)).float()

    def _embed(self, tokens: list[int], segments: list[Segment]) -> Tensor:
        pictures = [rows for s in segments if s.seen for rows in s.seen.embeddings]
        ids = torch.tensor([max(t, -1) for t in tokens] if pictures else tokens, device=self.device)
        hidden = self._embedding[ids].float()
        if pictures:
            hidden[ids < 0] = torch.cat(pictures).float()
        return hidden

    def _positions(self, segments: list[Segment]) -> Tensor:
        """A row for each token: one position, or with pictures one for each frequency."""

        def indices(segment: Segment) -> range:
            return range(segment.sequence.length, segment.sequence.length + len(segment.tokens))

        if not any(segment.seen for segment in segments):
            return torch.tensor([i for segment in segments for i in indices(segment)])[:, None]
        by_axis = [
            s.seen.positions if s.seen else torch.tensor(indices(s))[:, None].expand(-1, 3)
            for s in segments
        ]
        return torch.cat(by_axis)[:, self._axes]

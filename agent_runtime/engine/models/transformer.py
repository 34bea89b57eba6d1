"""The forward pass that all architectures share."""

from collections.abc import Callable

import torch
from torch import Tensor

from agent_runtime.engine.kv_cache.pages import PageShape, Segment
from agent_runtime.engine.layers.attention import Attention, TokenMixer, split_into_spans
from agent_runtime.engine.layers.cuda_graphs import Recorder, replayed
from agent_runtime.engine.layers.dense import rms_norm
from agent_runtime.engine.layers.weights import Weights
from agent_runtime.engine.models.llama import LlamaArchitecture


class _DecoderLayer:
    """`pre_mix` and `post_mix` treat each token alone, so CUDA graphs can replay them."""

    def __init__(
        self,
        architecture: LlamaArchitecture,
        weights: Weights,
        index: int,
        mixer: TokenMixer,
        record: Recorder | None,
    ) -> None:
        eps = architecture.config.rms_norm_eps
        mixer_norm = rms_norm(weights, f"{index}.mixer_norm", eps)
        mlp_norm = rms_norm(weights, f"{index}.mlp_norm", eps)
        out, mlp = weights.linear(f"{index}.out"), architecture.build_mlp(weights, index)

        def pre_mix(hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
            return mixer.project(mixer_norm(hidden), cos, sin)

        def post_mix(hidden: Tensor, mixed: Tensor) -> Tensor:
            hidden = hidden + out(mixed)
            return hidden.add_(mlp(mlp_norm(hidden)))

        self.mix = mixer.mix
        self.pre_mix: Callable[..., Tensor] = replayed(pre_mix, record) if record else pre_mix
        self.post_mix: Callable[..., Tensor] = replayed(post_mix, record) if record else post_mix


class Transformer:
    """Runs an architecture's layers on the tokens of many sequences, packed with no padding."""

    def __init__(
        self, architecture: LlamaArchitecture, weights: Weights, record: Recorder | None = None
    ) -> None:
        config = architecture.config
        self.quant_method, self.device = weights.quant_method, weights.device
        self.vocabulary_size: int = config.vocab_size
        self.context_limit: int = config.max_position_embeddings
        self._heads = config.num_attention_heads
        self._lm_head = weights.linear("head", precise=True)
        self._embedding = weights.take("embedding")
        self._norm = rms_norm(weights, "norm", config.rms_norm_eps)
        self._rotary = architecture.build_rotary(self.device)
        self.multimodal = self._rotary.axes is not None
        self._layers: list[_DecoderLayer] = []
        kv_layers = 0
        for index in range(config.num_hidden_layers):
            mixer = architecture.build_mixer(weights, index, kv_layers)
            self._layers.append(_DecoderLayer(architecture, weights, index, mixer, record))
            if isinstance(mixer, Attention):
                kv_layers += 1
        self.recurrent = kv_layers < len(self._layers)
        self.attention_parity = 4096 * len(self._layers) // max(kv_layers, 1)
        """Roughly the context length at which attention is half of a token's cost."""
        heads, size = config.num_key_value_heads, architecture.head_size
        # Attention reads whole pages: small ones waste less, and large ones take fewer calls.
        tokens = 256 if self.device.type == "cpu" and kv_layers * heads * size > 4096 else 1024
        self.page = PageShape(kv_layers, heads, tokens, size, self.quant_method.dtype, self.device)

    @torch.inference_mode()
    def forward(self, segments: list[Segment]) -> Tensor:
        """The logits at each segment's `logit_indices`. Each sequence must have its pages."""
        tokens: list[int] = []
        logit_indices: list[int] = []
        for segment in segments:
            logit_indices += [len(tokens) + index for index in segment.logit_indices]
            tokens += segment.tokens
        hidden = self._embed(tokens, segments)
        cos, sin = self._rotary(segments, self.quant_method.dtype)
        spans = split_into_spans(segments, self._heads)
        for layer in self._layers:
            mixed = layer.mix(layer.pre_mix(hidden, cos, sin), segments, spans)
            if layer is self._layers[-1]:  # From here on, only tokens that need logits matter.
                if not logit_indices:
                    return hidden.new_empty(0, self.vocabulary_size)
                hidden, mixed = hidden[logit_indices], mixed[logit_indices]
            hidden = layer.post_mix(hidden, mixed)
        return self._lm_head(self._norm(hidden)).float()

    def _embed(self, tokens: list[int], segments: list[Segment]) -> Tensor:
        images = [part for s in segments if s.images for part in s.images.embeddings]
        ids = torch.tensor([max(t, -1) for t in tokens] if images else tokens, device=self.device)
        hidden = self._embedding[ids].float()
        if images:
            hidden[ids < 0] = torch.cat(images).float()
        return hidden

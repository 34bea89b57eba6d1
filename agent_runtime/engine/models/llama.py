"""Llama and SmolLM2. Every other architecture is a subclass that overrides what differs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from agent_runtime.engine.layers.attention import Attention, AttentionConfig, TokenMixer
from agent_runtime.engine.layers.dense import gated_mlp
from agent_runtime.engine.layers.quantization import Linear
from agent_runtime.engine.layers.rotary import RotaryEmbedding
from agent_runtime.engine.layers.weights import Weights

StateDict = Mapping[str, Tensor]
NamedTensors = Iterator[tuple[str, Tensor]]


@dataclass(frozen=True)
class LlamaArchitecture:
    """Builds a pre-norm decoder's layers: grouped-query attention with RoPE, and a SwiGLU MLP.

    The `convert` methods rename and fuse transformers' weights, once, before quantisation.
    The `build` methods make layers from the result. A name ending in `.matrix` is quantised.
    """

    config: Any
    """The text model's configuration, from transformers."""

    @property
    def is_supported(self) -> bool:
        """False for RoPE that changes with the sequence's length, or another activation."""
        static = self.config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        return static and self.config.hidden_act == "silu"

    @property
    def head_size(self) -> int:
        size = getattr(self.config, "head_dim", None)
        return int(size or self.config.hidden_size // self.config.num_attention_heads)

    @property
    def rotary_size(self) -> int:
        return self.head_size

    def attention_config(self, layer: int) -> AttentionConfig:
        heads, kv_heads = self.config.num_attention_heads, self.config.num_key_value_heads
        return AttentionConfig(heads, kv_heads, self.head_size)

    def build_mixer(self, weights: Weights, layer: int, kv_layer: int) -> TokenMixer:
        """`kv_layer` is the next free layer of a KV page."""
        return Attention(self.attention_config(layer), weights, layer, kv_layer)

    def build_mlp(self, weights: Weights, layer: int) -> Linear:
        return gated_mlp(weights, str(layer))

    def build_rotary(self, device: torch.device) -> RotaryEmbedding:
        rope, size = self.config.rope_parameters, self.rotary_size
        if rope["rope_type"] == "default":
            frequencies = 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size)
            return RotaryEmbedding(frequencies.to(device))
        frequencies, scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](self.config)
        return RotaryEmbedding(frequencies.to(device), scale)

    def convert(self, state: StateDict) -> NamedTensors:
        yield "embedding", state["model.embed_tokens.weight"]
        yield "head.matrix", state["lm_head.weight"]
        yield "norm", self.convert_norm(state["model.norm.weight"])
        for layer in range(self.config.num_hidden_layers):
            prefix = f"model.layers.{layer}."
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            yield f"{layer}.mixer_norm", self.convert_norm(own["input_layernorm.weight"])
            yield f"{layer}.mlp_norm", self.convert_norm(own["post_attention_layernorm.weight"])
            yield from self.convert_mixer(own, layer)
            yield from self.convert_mlp(own, layer)

    def convert_norm(self, weight: Tensor) -> Tensor:
        return weight.float()

    def convert_mixer(self, state: StateDict, layer: int) -> NamedTensors:
        yield from fuse(state, f"{layer}.in", "self_attn", "q_proj", "k_proj", "v_proj")
        yield from fuse(state, f"{layer}.out", "self_attn", "o_proj")

    def convert_mlp(self, state: StateDict, layer: int) -> NamedTensors:
        yield from fuse(state, f"{layer}.up", "mlp", "gate_proj", "up_proj")
        yield from fuse(state, f"{layer}.down", "mlp", "down_proj")


def fuse(state: StateDict, name: str, module: str, *projections: str) -> NamedTensors:
    """Join projections of the same input, and their biases if they have any, into one."""
    for theirs, ours in (("weight", "matrix"), ("bias", "bias")):
        if f"{module}.{projections[0]}.{theirs}" in state:
            yield (
                f"{name}.{ours}",
                torch.cat([state[f"{module}.{p}.{theirs}"] for p in projections]),
            )

"""Qwen3.5's text model. `qwen3_5_vision` has its vision encoder."""

from dataclasses import replace

import torch
from torch import Tensor

from agent_runtime.engine.layers.attention import AttentionConfig, TokenMixer
from agent_runtime.engine.layers.gated_delta_net import GatedDeltaNet
from agent_runtime.engine.layers.rotary import RotaryEmbedding
from agent_runtime.engine.layers.weights import Weights
from agent_runtime.engine.models.llama import NamedTensors, StateDict, fuse
from agent_runtime.engine.models.qwen3 import Qwen3Architecture


class Qwen35Architecture(Qwen3Architecture):
    """Qwen3, with gated delta nets in place of most attention layers.

    The remaining attention layers gate their output. RoPE covers only part of a head, and has
    three axes for images (M-RoPE). Norm weights are stored as offsets from one.
    """

    @property
    def rotary_size(self) -> int:
        return int(self.head_size * self.config.rope_parameters.get("partial_rotary_factor", 1.0))

    def attention_config(self, layer: int) -> AttentionConfig:
        return replace(super().attention_config(layer), output_gate=True)

    def build_mixer(self, weights: Weights, layer: int, kv_layer: int) -> TokenMixer:
        if self.config.layer_types[layer] == "linear_attention":
            return GatedDeltaNet(self.config, weights, layer)
        return super().build_mixer(weights, layer, kv_layer)

    def build_rotary(self, device: torch.device) -> RotaryEmbedding:
        rotary = super().build_rotary(device)
        sections = self.config.rope_parameters.get("mrope_section", (11, 11, 10))
        pairs = range(len(rotary.frequencies))
        return replace(rotary, axes=[i % 3 if i // 3 < sections[i % 3] else 0 for i in pairs])

    def convert_norm(self, weight: Tensor) -> Tensor:
        return weight.float() + 1

    def convert_mixer(self, state: StateDict, layer: int) -> NamedTensors:
        if self.config.layer_types[layer] == "linear_attention":
            yield from _convert_delta_net(state, layer)
            return
        query_size = 2 * self.config.num_attention_heads * self.head_size
        for name, tensor in super().convert_mixer(state, layer):
            if name.startswith(f"{layer}.in."):
                # In q_proj each head's query and gate alternate. Attention takes the gates last.
                query, gate = tensor[:query_size].unflatten(0, (-1, 2, self.head_size)).unbind(1)
                tensor = torch.cat([query.flatten(0, 1), tensor[query_size:], gate.flatten(0, 1)])
            yield name, tensor


def _convert_delta_net(state: StateDict, layer: int) -> NamedTensors:
    yield from fuse(state, f"{layer}.in", "linear_attn", "in_proj_qkv", "in_proj_z")
    yield from fuse(state, f"{layer}.out", "linear_attn", "out_proj")
    # The gates are not quantised: they are tiny, and their errors compound along the sequence.
    gates = [state[f"linear_attn.in_proj_{gate}.weight"] for gate in "ba"]
    yield f"{layer}.gates", torch.cat(gates).float()
    yield f"{layer}.conv", state["linear_attn.conv1d.weight"][:, 0].T.float().contiguous()
    yield f"{layer}.decay", -state["linear_attn.A_log"].float().exp()
    yield f"{layer}.decay_bias", state["linear_attn.dt_bias"].float()
    yield f"{layer}.out_norm", state["linear_attn.norm.weight"].float()

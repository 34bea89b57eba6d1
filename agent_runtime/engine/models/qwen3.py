"""Qwen3's dense models."""

from dataclasses import replace

import torch

from agent_runtime.engine.layers.attention import AttentionConfig
from agent_runtime.engine.models.llama import NamedTensors, StateDict
from agent_runtime.engine.models.qwen2 import Qwen2Architecture


class Qwen3Architecture(Qwen2Architecture):
    """Qwen2, with an RMS norm on each head's queries and keys."""

    def attention_config(self, layer: int) -> AttentionConfig:
        return replace(super().attention_config(layer), qk_norm_eps=self.config.rms_norm_eps)

    def convert_mixer(self, state: StateDict, layer: int) -> NamedTensors:
        yield from super().convert_mixer(state, layer)
        heads = {"q": self.config.num_attention_heads, "k": self.config.num_key_value_heads}
        norms = [
            self.convert_norm(state[f"self_attn.{kind}_norm.weight"]).expand(count, -1)
            for kind, count in heads.items()
        ]
        yield f"{layer}.head_norm", torch.cat(norms)

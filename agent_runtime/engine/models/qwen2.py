"""Qwen2 and Qwen2.5."""

from dataclasses import replace

from agent_runtime.engine.layers.attention import AttentionConfig
from agent_runtime.engine.models.llama import LlamaArchitecture


class Qwen2Architecture(LlamaArchitecture):
    """Llama, with a sliding window on the layers that `layer_types` names."""

    def attention_config(self, layer: int) -> AttentionConfig:
        if self.config.layer_types[layer] == "sliding_attention":
            return replace(super().attention_config(layer), window=self.config.sliding_window)
        return super().attention_config(layer)

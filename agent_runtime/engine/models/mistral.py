"""Mistral."""

from dataclasses import replace

from agent_runtime.engine.layers.attention import AttentionConfig
from agent_runtime.engine.models.llama import LlamaArchitecture


class MistralArchitecture(LlamaArchitecture):
    """Llama, with the same sliding window on every layer if the configuration sets one."""

    def attention_config(self, layer: int) -> AttentionConfig:
        return replace(super().attention_config(layer), window=self.config.sliding_window)

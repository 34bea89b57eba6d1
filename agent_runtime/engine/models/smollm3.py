"""SmolLM3."""

from dataclasses import replace

from agent_runtime.engine.layers.attention import AttentionConfig
from agent_runtime.engine.models.qwen2 import Qwen2Architecture


class SmolLM3Architecture(Qwen2Architecture):
    """Qwen2, with no positional encoding (NoPE) on some layers."""

    def attention_config(self, layer: int) -> AttentionConfig:
        base = super().attention_config(layer)
        window = base.window if self.config.use_sliding_window else None
        # Despite its name, `no_rope_layers` holds 1 for a layer that has RoPE.
        return replace(base, window=window, rotary=bool(self.config.no_rope_layers[layer]))

"""The fallback for architectures with no file here, such as Gemma."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from agent_runtime.engine.kv_cache.pages import PageShape, RecurrentState, Segment
from agent_runtime.engine.layers.quantization import QuantMethod


class HFFallbackModel:
    """Runs transformers' own forward pass, unquantised and one sequence at a time.

    It keeps keys and values as a recurrent state, so a prefix resumes only at a snapshot.
    """

    recurrent = True
    attention_parity = 4096

    def __init__(self, model: Any, kernel: QuantMethod, device: torch.device) -> None:
        config = model.config.get_text_config()
        self._model, self.quant_method, self.device = model.to(device), kernel, device
        self.context_limit: int = config.max_position_embeddings
        self.page = PageShape(0, 0, self.context_limit, 0, kernel.dtype, device)

    @torch.inference_mode()
    def forward(self, segments: list[Segment]) -> Tensor:
        return torch.cat([self._forward(segment) for segment in segments])

    def _forward(self, segment: Segment) -> Tensor:
        from transformers import DynamicCache

        sequence = segment.sequence
        # With no configuration, the cache keeps even what a sliding window has passed.
        cache: Any = DynamicCache()
        for layer in range(len(sequence.state) // 2):
            cache.update(sequence.state[f"{layer}.keys"], sequence.state[f"{layer}.values"], layer)
        tokens = torch.tensor([segment.tokens], device=self.device)
        indices = torch.tensor(segment.logit_indices or [0], device=self.device)
        logits: Tensor = self._model(
            tokens, cache=cache, use_cache=True, logits_to_keep=indices
        ).logits
        sequence.pending.append(partial(_state, cache, sequence.length))
        return logits[0, : len(segment.logit_indices)].float()


def _state(cache: Any, start: int, kept: int) -> RecurrentState:
    return {
        f"{index}.{name}": getattr(layer, name)[:, :, : start + kept]
        for index, layer in enumerate(cache.layers)
        for name in ("keys", "values")
    }

"""Qwen3.5's vision encoder, which turns an image into the embeddings of its tokens."""

import logging
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from agent_runtime.engine.models.transformer import Transformer
from agent_runtime.engine.request import ImageInput
from agent_runtime.errors import ModelError, cause_of

log = logging.getLogger("agent_runtime")

_PREFIX = "model.visual."
# A prompt that is rewritten, as by compaction, misses the KV cache but still shows its images.
_KEPT_TOKENS = 16384


class VisionEncoder:
    """Embeds images with transformers' own module, which loads when the first image comes."""

    def __init__(self, folder: Path, config: Any, model: Transformer) -> None:
        self.folder, self._config = folder, config
        self._dtype, self._device = model.quant_method.dtype, model.device
        self._lock = threading.Lock()
        self._recent: dict[tuple[str | None, int], Tensor] = {}

    @torch.inference_mode()
    def embed(self, image: ImageInput, scope: str | None) -> Tensor:
        """Recent embeddings are reused, but only within their cache scope."""
        with self._lock:
            found = self._recent.pop((scope, image.token), None)
            self._recent[scope, image.token] = found = self._run(image) if found is None else found
            while sum(map(len, self._recent.values())) > _KEPT_TOKENS:
                del self._recent[next(iter(self._recent))]
            return found

    def _run(self, image: ImageInput) -> Tensor:
        merge = self._config.spatial_merge_size
        grid = torch.tensor([[1, image.rows * merge, image.columns * merge]])
        patches = torch.from_numpy(image.patches()).to(self._device, self._dtype)
        embeddings: Tensor = self._module(patches, grid.to(self._device)).pooler_output
        return embeddings

    @cached_property
    def _module(self) -> Any:
        from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

        log.info("Loading the vision encoder")
        # Not `from_pretrained`, which changes torch's default dtype under the engine's thread.
        with torch.device("meta"):
            module = modeling.Qwen3_5VisionModel(self._config)
        module.rotary_emb = modeling.Qwen3_5VisionRotaryEmbedding(self._config)
        try:
            state = {}
            for file, names in _weight_names(self.folder).items():
                with safe_open(file, "pt") as source:
                    for name in names:
                        state[name.removeprefix(_PREFIX)] = source.get_tensor(name).to(self._dtype)
            module.load_state_dict(state, assign=True)
        except (OSError, RuntimeError, SafetensorError) as error:
            cause = cause_of(error)
            raise ModelError(
                f"Cannot load the vision encoder in {self.folder} ({cause}). Download it again."
            ) from None
        return module.to(self._device).eval()


def find_vision_encoder(folder: Path, model: Transformer) -> VisionEncoder | None:
    """None for a model of text alone."""
    from transformers import AutoConfig

    if not model.multimodal or not any(_weight_names(folder).values()):
        return None
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return (
        VisionEncoder(folder, config.vision_config, model)
        if config.model_type == "qwen3_5"
        else None
    )


def _weight_names(folder: Path) -> dict[Path, list[str]]:
    found = {}
    for file in sorted(folder.glob("model*.safetensors")):
        with safe_open(file, "pt") as source:
            names = source.keys()
        found[file] = [name for name in names if name.startswith(_PREFIX)]
    return found

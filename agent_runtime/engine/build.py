"""Assembles an engine from model folders and options."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from llguidance import LLTokenizer

from agent_runtime.engine.engine import LLMEngine
from agent_runtime.engine.fork import fork_guard
from agent_runtime.engine.kv_cache.manager import KVCacheManager
from agent_runtime.engine.kv_cache.offload import KVOffload
from agent_runtime.engine.kv_cache.pins import PinStore
from agent_runtime.engine.memory import keep_freed_memory
from agent_runtime.engine.model_loader import load_checkpoint, pick_device
from agent_runtime.engine.model_runner import ModelRunner
from agent_runtime.engine.models.hf_fallback import HFFallbackModel
from agent_runtime.engine.models.qwen3_5_vision import find_vision_encoder
from agent_runtime.engine.models.transformer import Transformer
from agent_runtime.engine.options import EngineOptions

# A small model's attention is quicker over fewer, larger pages.
_DRAFT_PAGE = 512


@fork_guard.block()
def build_engine(
    folder: Path,
    draft_folders: Mapping[str, Path],
    vocabulary: LLTokenizer,
    probe: list[int],
    options: EngineOptions,
) -> LLMEngine:
    device = pick_device(options.device)
    loaded = load_checkpoint(folder, probe, device, options.quantize)
    exact = not loaded.model.quant_method.quantised
    budget = options.cache_bytes
    if budget is None:
        budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 2 << 30

    def runner(model: Transformer | HFFallbackModel, size: int, offload: KVOffload) -> ModelRunner:
        reuse = options.prefix_cache
        return ModelRunner(
            model,
            KVCacheManager(model.page, size, offload, recurrent=model.recurrent, reuse=reuse),
        )

    drafts = {}
    for path in set(draft_folders.values()):
        model = load_checkpoint(path, probe, device, "draft").model
        model.page = replace(model.page, tokens=max(model.page.tokens, _DRAFT_PAGE))
        drafts[path] = runner(model, budget // 8, KVOffload(0, 0, exact=True))
    if device.type == "cpu":
        keep_freed_memory()
    offload = KVOffload(options.cache_ram_bytes, options.cache_disk_bytes, exact=exact)
    return LLMEngine(
        runner(loaded.model, budget, offload),
        vocabulary,
        PinStore(loaded.fingerprint, loaded.model.page.tokens, exact=exact),
        {kind: drafts[path] for kind, path in draft_folders.items()},
        options,
        find_vision_encoder(folder, loaded.model)
        if isinstance(loaded.model, Transformer)
        else None,
    )

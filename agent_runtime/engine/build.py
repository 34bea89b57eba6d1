"""Assembles an engine from model folders and options."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from llguidance import LLTokenizer

from agent_runtime.engine.allocator import keep_freed_memory
from agent_runtime.engine.cache import PageCache
from agent_runtime.engine.engine import Engine
from agent_runtime.engine.loading import load_network, pick_device
from agent_runtime.engine.network import Network
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.pins import PinStore
from agent_runtime.engine.runner import Runner
from agent_runtime.engine.spill import Spill
from agent_runtime.engine.stock import StockNetwork
from agent_runtime.engine.tower import find_tower

# A small model's attention is quicker over fewer, larger pages.
_DRAFT_PAGE = 512


def build_engine(
    folder: Path,
    draft_folders: Mapping[str, Path],
    vocabulary: LLTokenizer,
    probe: list[int],
    options: EngineOptions,
) -> Engine:
    device = pick_device(options.device)
    loaded = load_network(folder, probe, device, options.quantize)
    exact = not loaded.network.kernel.quantised
    budget = options.cache_bytes
    if budget is None:
        budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 2 << 30

    def runner(network: Network | StockNetwork, size: int, spill: Spill) -> Runner:
        reuse = options.prefix_cache
        return Runner(
            network, PageCache(network.page, size, spill, recurrent=network.recurrent, reuse=reuse)
        )

    drafts = {}
    for path in set(draft_folders.values()):
        network = load_network(path, probe, device, "draft").network
        network.page = replace(network.page, tokens=max(network.page.tokens, _DRAFT_PAGE))
        drafts[path] = runner(network, budget // 8, Spill(0, 0, exact=True))
    if device.type == "cpu":
        keep_freed_memory()
    spill = Spill(options.cache_ram_bytes, options.cache_disk_bytes, exact=exact)
    return Engine(
        runner(loaded.network, budget, spill),
        vocabulary,
        PinStore(loaded.fingerprint, loaded.network.page.tokens, exact=exact),
        {kind: drafts[path] for kind, path in draft_folders.items()},
        options,
        find_tower(folder, loaded.network) if isinstance(loaded.network, Network) else None,
    )

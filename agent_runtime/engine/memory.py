"""How long a sequence the device's memory can hold."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from agent_runtime.engine.kv_cache.pages import PageShape

_SHARE = 0.6  # The rest is for the weights, a pass's temporaries and other programs.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def tokens_that_fit(page: PageShape) -> int | None:
    """None for a network that keeps its own cache."""
    return int(_SHARE * _memory(page.device)) // page.bytes * page.tokens if page.bytes else None


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(file).read_text()))
    return min(limits)

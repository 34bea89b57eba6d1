"""Sizes the context to the device's memory, and tunes the allocator."""

import ctypes
import os
import platform
from contextlib import suppress
from pathlib import Path

import torch

from agent_runtime.engine.kv_cache.pages import PageShape

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SHARE = 0.6  # The rest is for the weights, a pass's temporaries and other programs.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def keep_freed_memory() -> None:
    """Stop glibc returning each layer's temporaries to the system, for the whole process.

    Faulting them back in otherwise takes a tenth of a turn.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def tokens_that_fit(page: PageShape) -> int | None:
    """The longest context that fits in memory. None for a model that keeps its own cache."""
    return int(_SHARE * _memory(page.device)) // page.bytes * page.tokens if page.bytes else None


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(file).read_text()))
    return min(limits)

"""The slower tiers of the KV cache: packed in RAM, then in files that end with the process."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from safetensors import torch as safetensors

from agent_runtime._utils.home import state_dir
from agent_runtime.engine.kv_cache.pages import PackedPage, Page

_MAX_FILES = 128


@torch.inference_mode()
def pack(page: Page, count: int, *, exact: bool) -> bytes:
    """The first `count` tokens of a page. Unless `exact`, keys and values become int8."""
    assert page.kv is not None
    tensors = {
        f"state/{offset}/{name}": tensor.clone(memory_format=torch.contiguous_format)
        for offset, state in page.states.items()
        for name, tensor in state.items()
        if offset <= count
    }
    for index, layer in enumerate(page.kv[:, :, :count]):
        if not exact:
            scale = (layer.abs().amax(2, keepdim=True).clamp(min=1e-12) / 127).to(layer.dtype)
            tensors[f"scale/{index}"] = scale
            layer = (layer / scale.float()).round_().clamp_(-127, 127).to(torch.int8)
        tensors[f"kv/{index}"] = layer.contiguous()
    return safetensors.save(tensors)


@torch.inference_mode()
def unpack(copy: PackedPage, page: Page) -> None:
    tensors = safetensors.load(copy.read())
    kv = page.kv
    assert kv is not None
    for index, layer in enumerate(kv):
        values = tensors[f"kv/{index}"]
        filled = layer[:, : values.shape[1]].copy_(values)
        if f"scale/{index}" in tensors:
            filled *= tensors[f"scale/{index}"].to(kv.device)
    for key, tensor in tensors.items():
        if key.startswith("state/"):
            _, offset, name = key.split("/")
            page.states.setdefault(int(offset), {})[name] = tensor.to(kv.device)


@dataclass(frozen=True)
class _InMemory:
    data: bytes

    def read(self) -> bytes:
        return self.data


class _OnDisk:
    """A file with no name, so that not even a killed process leaves it behind."""

    def __init__(self, data: bytes) -> None:
        self._file = tempfile.TemporaryFile(dir=state_dir("spill"), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if self._file.write(data) != len(data):
            raise OSError("the disk is full")

    def read(self) -> bytes:
        # A mapping needs no file offset, which threads and forked processes would share.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[:]


class KVOffload:
    """Keeps evicted pages in RAM, and moves the oldest to disk, each within its budget."""

    def __init__(self, ram_bytes: int, disk_bytes: int, *, exact: bool) -> None:
        self._ram_bytes, self._disk_bytes, self._exact = ram_bytes, disk_bytes, exact
        self.enabled = bool(ram_bytes or disk_bytes)
        self.ram: dict[Page, int] = {}
        self.disk: dict[Page, int] = {}

    def add(self, page: Page) -> Iterator[Page]:
        """Give `page` a copy. Yields the pages that lose theirs to make room, oldest first."""
        data = pack(page, len(page.tokens), exact=self._exact)
        page.copy, self.ram[page] = _InMemory(data), len(data)
        while sum(self.ram.values()) > self._ram_bytes:
            oldest = next(iter(self.ram))
            size = self.ram.pop(oldest)
            assert oldest.copy is not None
            try:
                oldest.copy = _OnDisk(oldest.copy.read()) if size <= self._disk_bytes else None
            except OSError:
                oldest.copy = None
            if oldest.copy is None:
                yield oldest
            else:
                self.disk[oldest] = size
        while sum(self.disk.values()) > self._disk_bytes or len(self.disk) > _MAX_FILES:
            oldest = next(iter(self.disk))
            self.forget(oldest)
            yield oldest

    def forget(self, page: Page) -> None:
        if self.ram.pop(page, None) or self.disk.pop(page, None):
            page.copy = None

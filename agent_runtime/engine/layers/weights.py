"""A model's weights as one kernel encodes them, in memory or in a file."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from agent_runtime._utils.home import replacing
from agent_runtime.engine.layers.quantization import Linear, QuantMethod

log = logging.getLogger("agent_runtime")


@dataclass(frozen=True)
class Weights:
    """Hands converted tensors to the layers that are being built."""

    quant_method: QuantMethod
    device: torch.device
    names: Collection[str]
    read: Callable[[str], Tensor]

    def take(self, name: str) -> Tensor:
        """Move a tensor to the device. Each can be taken once, so that no second copy remains."""
        return self.read(name).to(self.device)

    def linear(self, name: str, *, precise: bool = False) -> Linear:
        product = self.quant_method.linear(
            lambda part: self.take(f"{name}.{part}"), precise=precise
        )
        if f"{name}.bias" not in self.names:
            return product
        bias = self.take(f"{name}.bias").to(self.quant_method.dtype)
        return lambda x: product(x).add_(bias)


def encode(tensors: Iterable[tuple[str, Tensor]], kernel: QuantMethod) -> dict[str, Tensor]:
    encoded: dict[str, Tensor] = {}
    for name, tensor in tensors:
        if name.endswith(".matrix"):
            base = name.removesuffix(".matrix")
            encoded |= {f"{base}.{part}": value for part, value in kernel.encode(tensor).items()}
        else:
            encoded[name] = tensor
    return encoded


def store(encoded: dict[str, Tensor], file: Path, fingerprint: str) -> None:
    try:
        with replacing(file) as temporary:
            save_file(encoded, temporary, {"fingerprint": fingerprint})
    except (OSError, SafetensorError) as error:
        log.warning("Cannot keep the quantised weights, so the next start will be slow: %s", error)


def stored(
    file: Path, fingerprint: str, kernel: QuantMethod, device: torch.device
) -> Weights | None:
    """Open what `store` wrote, unless it is missing, damaged or from other weights."""

    def read(name: str) -> Tensor:
        # Map the file once per tensor: a shared mapping would keep all of it in memory.
        with safe_open(file, "pt") as source:
            tensor: Tensor = source.get_tensor(name)
        return tensor

    try:
        with safe_open(file, "pt") as source:
            current = source.metadata() == {"fingerprint": fingerprint}
            return Weights(kernel, device, set(source.keys()), read) if current else None
    except (OSError, SafetensorError):
        return None

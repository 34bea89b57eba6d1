"""Matrix products, which are nearly all of a forward pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from agent_runtime.errors import ConfigError

Linear = Callable[[Tensor], Tensor]
Part = Callable[[str], Tensor]
_FEW_TOKENS = 4


class QuantMethod(Protocol):
    """A way to store weights and multiply by them. Users know it as a kernel."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> torch.dtype:
        """Of activations and of the KV cache."""

    @property
    def tolerance(self) -> float:
        """The mean KL divergence from transformers, in nats, past which it is refused."""

    @property
    def quantised(self) -> bool: ...
    def works(self) -> bool:
        """Whether this machine has the operators, and they compute what they should."""

    def encode(self, weight: Tensor) -> dict[str, Tensor]:
        """The parts of a weight in the form that is stored."""

    def linear(self, part: Part, *, precise: bool = False) -> Linear:
        """The product with an encoded weight. A `precise` one need not round to `dtype`."""


def candidates(device: torch.device, quantize: str | None) -> list[QuantMethod]:
    """The kernels to try, best first. "draft" is "auto" for a draft model."""
    half, full = Unquantized("bf16", torch.bfloat16), Unquantized("fp32", torch.float32)
    if device.type != "cpu":
        if quantize not in ("auto", "draft", None):
            raise ConfigError(f"{quantize} runs on the CPU only. Use device='cpu', or 'auto'.")
        if device.type == "cuda":
            return [Unquantized("bf16-graphs", torch.bfloat16, graphs=True), half, full]
        return [half, full]
    if quantize is None:
        return [full]
    plain: list[QuantMethod] = [half, full] if has_fast_bf16() else [full]
    dtype = plain[0].dtype
    int8: list[QuantMethod] = [Int8("int8", dtype, 127), Int8("int8-narrow", dtype, 63)]
    if quantize == "draft":
        int8.insert(0, DraftInt8("int8-draft", dtype, 127))
    return [Int4(dtype), *int8, *plain] if quantize == "int4" else [*int8, *plain]


def has_fast_bf16() -> bool:
    found = torch.cpu.get_capabilities()
    return any(found.get(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16"))


@dataclass(frozen=True)
class Unquantized:
    """Floating-point weights, multiplied by torch."""

    name: str
    dtype: torch.dtype
    graphs: bool = False
    tolerance = 0.05
    quantised = False

    def works(self) -> bool:
        return True

    def encode(self, weight: Tensor) -> dict[str, Tensor]:
        return {"weight": weight.to(self.dtype)}

    def linear(self, part: Part, *, precise: bool = False) -> Linear:
        weight = part("weight")
        return lambda x: F.linear(x, weight)


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return (matrix / math.sqrt(size)).to(dtype)


def rotate(x: Tensor) -> Tensor:
    """Spread each outlier over a block of 64. Rotating both factors leaves a product unchanged."""
    size = math.gcd(x.shape[-1], 64)
    return (x.reshape(-1, size) @ _hadamard(size, x.dtype)).view(x.shape)


@dataclass(frozen=True)
class Int8:
    """int8 weights scaled per output channel, and uint8 activations scaled per token, on oneDNN.

    Without VNNI, a CPU adds pairs of products in 16 bits. Weights up to 63 cannot overflow that.
    """

    name: str
    dtype: torch.dtype
    largest: int
    tolerance = 0.1
    quantised = True

    def works(self) -> bool:
        weight = torch.full((64, 256), self.largest, dtype=torch.int8)
        try:
            product = _int8_product(weight, torch.ones(64), torch.float32)
            result = product(torch.full((8, 256), 255, dtype=torch.uint8))
        except (AttributeError, RuntimeError):  # The operators are private, and not in all builds.
            return False
        return bool((result == 127 * self.largest * 256).all())

    def encode(self, weight: Tensor) -> dict[str, Tensor]:
        values, scale = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight), 1)
        for start in range(0, len(weight), 256):  # Blocks that stay in the CPU's cache.
            rows = slice(start, start + 256)
            rotated = rotate(weight[rows].float())
            scale[rows] = rotated.abs().amax(1, keepdim=True).clamp_(min=1e-12) / self.largest
            values[rows] = rotated.div_(scale[rows]).round_()
        return {"weight": values, "scale": scale.flatten()}

    def linear(self, part: Part, *, precise: bool = False) -> Linear:
        dtype = torch.float32 if precise else self.dtype
        product = _int8_product(part("weight"), part("scale") / 127, dtype)

        def linear(x: Tensor) -> Tensor:
            x = rotate(x)
            peak = _largest_magnitudes(x).clamp_(min=1e-12)
            # The cast truncates, so the extra half makes it round.
            steps = x.float().mul_(127 / peak.float()).add_(128.5).to(torch.uint8)
            return product(steps).mul_(peak)

        return linear


def _largest_magnitudes(x: Tensor) -> Tensor:
    """Each token's largest magnitude. Floats less their sign compare as integers, 3x as fast."""
    whole = torch.int16 if x.itemsize == 2 else torch.int32
    return (x.view(whole) & torch.iinfo(whole).max).amax(1, keepdim=True).view(x.dtype)


@dataclass(frozen=True)
class DraftInt8(Int8):
    """For a draft model, whose small passes are mostly the cost of calling operators.

    A second, unrotated copy of the weights takes a few tokens in one call, in place of 15. That
    operator is fast only on bf16, whether or not the CPU has instructions for it.
    """

    def works(self) -> bool:
        return hasattr(torch, "_weight_int8pack_mm") and super().works()

    def encode(self, weight: Tensor) -> dict[str, Tensor]:
        scale = (weight.abs().amax(1).clamp_(min=1e-12) / 126).bfloat16()
        values = (weight.float() / scale[:, None]).round_().to(torch.int8)
        return super().encode(weight) | {"plain": values, "plain_scale": scale}

    def linear(self, part: Part, *, precise: bool = False) -> Linear:
        many = super().linear(part, precise=precise)
        # Copies, since the operator needs memory that is aligned.
        values, scale = part("plain").clone(), part("plain_scale").clone()
        if values.shape[1] % 16:
            return many
        few: Callable[..., Tensor] = torch._weight_int8pack_mm

        def linear(x: Tensor) -> Tensor:
            if len(x) > _FEW_TOKENS:
                return many(x)
            return few(x.bfloat16().contiguous(), values, scale).to(self.dtype)

        return linear


def _int8_product(weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Linear:
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    multiply = torch.ops.onednn.qlinear_pointwise.default
    zero = torch.zeros(1, dtype=torch.int64)
    return lambda x: multiply(x, 1.0, 128, packed, scale, zero, None, 1.0, 0, dtype, "none", [], "")


@dataclass(frozen=True)
class Int4:
    """int4 weights with a scale and an offset for each group of inputs: half of int8's memory."""

    dtype: torch.dtype
    name = "int4"
    tolerance = 0.6
    quantised = True

    def works(self) -> bool:
        return hasattr(torch.ops.aten, "_weight_int4pack_mm_for_cpu")

    def encode(self, weight: Tensor) -> dict[str, Tensor]:
        group = math.gcd(weight.shape[1], 64)
        values, scales = [], []
        for rows in weight.split(512):
            groups = rotate(rows.float()).unflatten(1, (-1, group))
            low, high = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
            step = ((high - low) / 15).clamp_(min=1e-12)
            levels = ((groups - low) / step).round_().to(torch.uint8).flatten(1)
            values.append(levels[:, ::2] | levels[:, 1::2] << 4)
            scales.append(torch.cat([step, low + 8 * step], 2).to(torch.bfloat16))
        return {"weight": torch.cat(values), "scale": torch.cat(scales)}

    def linear(self, part: Part, *, precise: bool = False) -> Linear:
        pairs, scale = part("weight"), part("scale")
        width, padding = len(pairs), -len(pairs) % 16  # The operator takes rows by the 16.
        pairs = F.pad(pairs, (0, 0, 0, padding)) if padding else pairs
        scale = F.pad(scale.transpose(0, 1), (0, 0, 0, padding)).contiguous()
        group = 2 * pairs.shape[1] // len(scale)
        # The packed layout depends on the CPU, so it is not the stored one.
        packed = torch.empty_like(pairs)
        for rows, into in zip(pairs.split(512), packed.split(512), strict=True):
            levels = torch.stack([rows & 15, rows >> 4], 2).flatten(1).int()
            into.copy_(torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 1))
        multiply: Callable[..., Tensor] = torch.ops.aten._weight_int4pack_mm_for_cpu
        return lambda x: multiply(rotate(x).bfloat16(), packed, group, scale)[:, :width].to(
            self.dtype
        )

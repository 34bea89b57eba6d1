"""Layers that treat each token alone."""

import torch
from torch import Tensor
from torch.nn import functional as F

from agent_runtime.engine.layers.quantization import Linear
from agent_runtime.engine.layers.weights import Weights


def rms_norm(weights: Weights, name: str, eps: float) -> Linear:
    """An RMS norm that reads the fp32 residual stream, and gives the activations' dtype."""
    weight, dtype = weights.take(name), weights.quant_method.dtype
    return lambda x: torch.rms_norm(x, x.shape[-1:], weight, eps).to(dtype)


def gated_mlp(weights: Weights, name: str) -> Linear:
    """A SwiGLU MLP, whose gate and up projections are fused."""
    gate_up, down = weights.linear(f"{name}.up"), weights.linear(f"{name}.down")

    def mlp(x: Tensor) -> Tensor:
        gate, up = gate_up(x).chunk(2, 1)
        return down(F.silu(gate).mul_(up))

    return mlp

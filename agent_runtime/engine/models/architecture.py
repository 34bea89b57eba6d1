"""The model families that the engine runs, described in the engine's own terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_5_text", "smollm3")
_STATIC_ROPE = ("default", "linear", "llama3", "yarn")


@dataclass(frozen=True)
class LayerSpec:
    recurrent: bool
    window: int | None
    rotary: bool


@dataclass(frozen=True)
class Architecture:
    config: Any
    """The text model's configuration, from transformers."""

    @property
    def is_known(self) -> bool:
        """Whether the engine's own forward pass runs it."""
        config = self.config
        return (
            config.model_type in FAMILIES
            and config.rope_parameters["rope_type"] in _STATIC_ROPE
            and config.hidden_act == "silu"
        )

    @property
    def head_size(self) -> int:
        config = self.config
        return int(
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )

    @property
    def gated(self) -> bool:
        """Qwen3.5 gates attention's output, and stores a norm's weights less one."""
        return bool(self.config.model_type == "qwen3_5_text")

    @property
    def layers(self) -> list[LayerSpec]:
        config, count = self.config, self.config.num_hidden_layers
        window = getattr(config, "sliding_window", None) if config.model_type != "llama" else None
        if config.model_type == "smollm3" and not config.use_sliding_window:
            window = None
        kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * count
        rotary = getattr(config, "no_rope_layers", None) or [True] * count
        return [
            LayerSpec(
                kind == "linear_attention", window if kind == "sliding_attention" else None, bool(r)
            )
            for kind, r in zip(kinds, rotary, strict=False)
        ]

    def rotary_frequencies(self) -> tuple[Tensor, float]:
        """The angle that each pair of a head's dimensions turns by per position, and a gain."""
        rope = self.config.rope_parameters
        if rope["rope_type"] != "default":
            return ROPE_INIT_FUNCTIONS[rope["rope_type"]](self.config)
        size = int(self.head_size * (rope.get("partial_rotary_factor", 1.0) if self.gated else 1))
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size), 1.0

    def rotary_axes(self, pairs: int) -> Tensor | None:
        """Which of time (0), row (1) and column (2) turns each pair, if the model has all three."""
        if not self.gated:
            return None
        sections = self.config.rope_parameters.get("mrope_section", (11, 11, 10))
        return torch.tensor([i % 3 if i // 3 < sections[i % 3] else 0 for i in range(pairs)])

    def tensors(self, stock: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """A stock model's weights under the engine's names, with projections fused.

        A name that ends in `.matrix` is for a kernel to encode.
        """

        def norm(name: str) -> Tensor:
            return stock[f"{name}.weight"].float() + self.gated

        def fused(name: str, module: str, *parts: str) -> Iterator[tuple[str, Tensor]]:
            for kind, ours in (("weight", "matrix"), ("bias", "bias")):
                if f"{module}.{parts[0]}.{kind}" in stock:
                    found = [stock[f"{module}.{part}.{kind}"] for part in parts]
                    if self.gated and parts[0] == "q_proj":
                        # Each head's query and gate alternate. The gates go last.
                        query, gate = found[0].unflatten(0, (-1, 2, self.head_size)).unbind(1)
                        found = [query.flatten(0, 1), *found[1:], gate.flatten(0, 1)]
                    yield f"{name}.{ours}", torch.cat(found)

        yield "embedding", stock["model.embed_tokens.weight"]
        yield "head.matrix", stock["lm_head.weight"]
        yield "norm", norm("model.norm")
        for i, layer in enumerate(self.layers):
            base = f"model.layers.{i}"
            yield f"{i}.mixer_norm", norm(f"{base}.input_layernorm")
            yield f"{i}.mlp_norm", norm(f"{base}.post_attention_layernorm")
            yield from fused(f"{i}.up", f"{base}.mlp", "gate_proj", "up_proj")
            yield from fused(f"{i}.down", f"{base}.mlp", "down_proj")
            if layer.recurrent:
                mixer = f"{base}.linear_attn"
                yield from fused(f"{i}.in", mixer, "in_proj_qkv", "in_proj_z")
                yield from fused(f"{i}.out", mixer, "out_proj")
                # The gates are tiny, and their errors would compound along the sequence.
                gates = [stock[f"{mixer}.in_proj_{gate}.weight"] for gate in "ba"]
                yield f"{i}.gates", torch.cat(gates).float()
                yield f"{i}.conv", stock[f"{mixer}.conv1d.weight"][:, 0].T.float().contiguous()
                yield f"{i}.decay", -stock[f"{mixer}.A_log"].float().exp()
                yield f"{i}.decay_bias", stock[f"{mixer}.dt_bias"].float()
                yield f"{i}.out_norm", stock[f"{mixer}.norm.weight"].float()
            else:
                mixer = f"{base}.self_attn"
                yield from fused(f"{i}.in", mixer, "q_proj", "k_proj", "v_proj")
                yield from fused(f"{i}.out", mixer, "o_proj")
                if f"{mixer}.q_norm.weight" in stock:
                    counts = {
                        "q": self.config.num_attention_heads,
                        "k": self.config.num_key_value_heads,
                    }
                    heads = [norm(f"{mixer}.{x}_norm").expand(n, -1) for x, n in counts.items()]
                    yield f"{i}.head_norm", torch.cat(heads)

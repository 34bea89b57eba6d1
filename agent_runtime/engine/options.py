"""The engine's settings."""

import math
from dataclasses import dataclass
from numbers import Integral

from agent_runtime.errors import ConfigError


@dataclass(frozen=True)
class EngineOptions:
    """The engine's options to `load_model`, checked when they are given."""

    device: str | None = None
    quantize: str | None = "auto"
    temperature: float = 0.0
    seed: int | None = None
    drafts: bool = True
    prefix_cache: bool = True
    cache_bytes: int | None = None
    cache_ram_bytes: int = 1 << 30
    cache_disk_bytes: int = 4 << 30
    first_token_seconds: float = 10.0
    between_tokens_seconds: float = 1.0
    max_queue: int = 256

    def __post_init__(self) -> None:
        if self.quantize not in ("auto", "int8", "int4", None):
            raise ConfigError(f"quantize is 'auto', 'int8', 'int4' or None, not {self.quantize!r}.")
        if not isinstance(self.seed, Integral | None):
            raise ConfigError(f"seed is a whole number or None, not {self.seed!r}.")
        least = {"temperature": 0, "cache_ram_bytes": 0, "cache_disk_bytes": 0, "max_queue": 1}
        least |= {"cache_bytes": 0} if self.cache_bytes is not None else {}
        times = {"first_token_seconds": 0.001, "between_tokens_seconds": 0.001}
        for name, bound in (least | times).items():
            value = getattr(self, name)
            if not isinstance(value, int | float) or not bound <= value < math.inf:
                raise ConfigError(f"{name} must be a number from {bound} up, not {value!r}.")

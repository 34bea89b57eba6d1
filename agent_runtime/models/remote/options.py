"""A served model's settings."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Modality
from agent_runtime.models.prices import FREE, Prices


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """The options of `load_model` that apply to both local and served models."""

    temperature: float = 0.0
    seed: int | None = None
    dialect: str | None = None
    think: bool = False
    prices: Prices = FREE


@dataclass(frozen=True, kw_only=True)
class ServerOptions(SharedOptions):
    """The options of `load_model` for a server's URL."""

    api_key: str | None = field(default=None, repr=False)
    served_name: str | None = None
    context_limit: int | None = None
    takes: Collection[Modality] | None = None
    timeout: float = 600.0
    retries: int = 3

    def __post_init__(self) -> None:
        key, limit = self.api_key, self.context_limit
        if not isinstance(self.prices, Prices):
            raise ConfigError(f"prices is Prices(input=, output=), not {self.prices!r}.")
        if key is not None and not (isinstance(key, str) and re.fullmatch(r"\s*[!-~]*\s*", key)):
            raise ConfigError("The API key must be one word of printable ASCII. Check its copy.")
        if limit is not None and not (isinstance(limit, int) and limit > 0):
            raise ConfigError(f"context_limit must be a whole number of tokens, not {limit!r}.")
        takes = () if self.takes is None else self.takes
        if not isinstance(takes, Collection) or any(k not in ("image", "audio") for k in takes):
            raise ConfigError(f"takes is a list of 'image' and 'audio', not {takes!r}.")
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < math.inf:
            raise ConfigError(f"timeout must be seconds, above 0, not {self.timeout!r}.")
        if not isinstance(self.retries, int) or self.retries < 0:
            raise ConfigError(f"retries must be a whole number, 0 or more, not {self.retries!r}.")

"""What a model's tokens cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Usage


@dataclass(frozen=True)
class Prices:
    """The prices of a million tokens, in any currency.

    Cached input costs the same as `input` unless `cached_input` is given.
    """

    input: float = 0.0
    output: float = 0.0
    cached_input: float | None = None
    above: Mapping[int, "Prices"] = field(default_factory=dict)
    """Tiers by prompt length. A turn with a longer prompt is charged wholly at that tier."""

    def __post_init__(self) -> None:
        for price in (self.input, self.output, self.cached_input or 0):
            if not isinstance(price, int | float) or not 0 <= price < math.inf:
                raise ConfigError(f"A price must be a number, 0 or more, not {price!r}.")
        if not isinstance(self.above, Mapping) or not all(
            isinstance(n, int) and isinstance(p, Prices) for n, p in self.above.items()
        ):
            raise ConfigError("above maps prompt lengths to Prices: {200_000: Prices(6, 22)}.")

    def cost(self, usage: Usage) -> float:
        """The cost of one turn."""
        exceeded = [length for length in self.above if usage.input_tokens > length]
        tier = self.above[max(exceeded)] if exceeded else self
        cached = tier.input if tier.cached_input is None else tier.cached_input
        return (
            (usage.input_tokens - usage.cached_tokens) * tier.input
            + usage.cached_tokens * cached
            + usage.output_tokens * tier.output
        ) / 1e6


FREE = Prices()

"""Limits on what a run may spend."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from agent_runtime.conversation.conversation import RunUsage
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Usage
from agent_runtime.models.model import Model


@dataclass(frozen=True)
class Budget:
    """The most that each run may spend. `tokens` counts input, cached or not, and output."""

    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ConfigError(f"A budget's {name} must be a number, 0 or more, not {limit!r}.")

    def check(self, model: Model) -> None:
        """Refuse a limit that could never be reached on `model`."""
        if self.cost is not None and not model.price(Usage(10**7, output_tokens=10**7)):
            raise ConfigError(
                f"Budget(cost=) needs prices, and {model.name} has none. Load it with "
                "load_model(name, prices=Prices(input, output)), or limit tokens instead."
            )


class BudgetExceeded(Exception):
    """The run has used up its budget. The loop turns this into a result."""


class BudgetTracker:
    """Counts what a run has spent, and works out what it has left.

    A run that a tool starts also keeps to its `parent`'s deadline.
    """

    def __init__(
        self, budget: Budget, model: Model, spent: RunUsage, parent: "BudgetTracker | None" = None
    ) -> None:
        self._parent = parent
        self._budget, self._model, self._spent = budget, model, spent
        self._since = time.monotonic() - spent.seconds

    @property
    def usage(self) -> Usage:
        return self._spent.usage

    @property
    def expired(self) -> bool:
        return self._seconds_left() <= 0

    def add(self, usage: Usage) -> None:
        self._spent.usage += usage
        self._spent.seconds = time.monotonic() - self._since

    def tokens_left(self, prompt_tokens: int) -> float:
        """How many tokens the model may write. The prompt is priced as if none were cached."""
        budget, used = self._budget, self.usage
        if self.expired:
            raise self._out_of_time()
        room = math.inf
        if budget.tokens is not None:
            room = budget.tokens - used.input_tokens - used.output_tokens - prompt_tokens
        if budget.cost is not None:
            reading = self._model.price(Usage(prompt_tokens))
            each = (self._model.price(Usage(prompt_tokens, output_tokens=1000)) - reading) / 1000
            left = budget.cost - used.cost - reading
            room = min(room, left / each if each else math.inf if left >= 0 else 0)
        if room < 1:
            raise BudgetExceeded(
                f"A prompt of {prompt_tokens:,} tokens would pass the run's budget."
            )
        return room

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Cancels the block when the run's time is up, and raises `BudgetExceeded`."""
        limit = asyncio.timeout(None if (left := self._seconds_left()) == math.inf else left)
        try:
            async with limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise self._out_of_time() from None

    def _seconds_left(self) -> float:
        seconds = self._budget.seconds
        own = math.inf if seconds is None else seconds - (time.monotonic() - self._since)
        return min(own, self._parent._seconds_left()) if self._parent else own

    def _out_of_time(self) -> BudgetExceeded:
        if self._parent and self._parent.expired:
            return self._parent._out_of_time()
        return BudgetExceeded(f"The run has had its {self._budget.seconds:g} s.")

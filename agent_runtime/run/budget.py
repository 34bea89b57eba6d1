"""Limits on what a run may spend."""

import math
import time
from dataclasses import dataclass, field, replace

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Prompt, Usage
from agent_runtime.models.model import GenerationParams, Listener, Model, ModelResponse
from agent_runtime.run import tracing
from agent_runtime.run_context import RunContext


@dataclass(frozen=True)
class Budget:
    """For each run. `tokens` counts input, cached or not, and output."""

    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ConfigError(f"A budget's {name} must be a number, 0 or more, not {limit!r}.")


@dataclass
class RunUsage:
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0


class BudgetExceeded(Exception):
    """The next model call would pass the budget. The loop turns this into a result."""


class BudgetTracker:
    """Every model call of a run goes through it, those for summaries too."""

    def __init__(self, model: Model, budget: Budget, spent: RunUsage, run: RunContext) -> None:
        self._run = run
        self.model, self._budget, self.spent = model, budget, spent
        self._since = time.monotonic() - spent.seconds
        self.ran_out = False
        """The budget ended the last turn."""

    async def generate(
        self, prompt: Prompt, size: int, params: GenerationParams, listen: Listener
    ) -> ModelResponse:
        """`size` is the prompt's count of tokens."""
        room = self._room(size)
        limited = room < (params.max_tokens or self.model.context_limit)
        if limited:
            params = replace(params, max_tokens=int(room))
        with tracing.chat(self.model.name, prompt) as ended:
            turn = await self.model.generate(prompt, params, listen, self._run)
            ended(turn.reply, turn.usage, turn.cut_off)
        self.spent.usage += turn.usage
        self.ran_out = limited and turn.cut_off
        return turn

    def tick(self) -> None:
        self.spent.seconds = time.monotonic() - self._since

    def _room(self, size: int) -> float:
        """How many tokens the model may write. The prompt is priced as if none were cached."""
        self.tick()
        budget, used = self._budget, self.spent.usage
        if budget.seconds is not None and self.spent.seconds >= budget.seconds:
            raise BudgetExceeded(f"The run has had its {budget.seconds:g} s.")
        room = math.inf
        if budget.tokens is not None:
            room = budget.tokens - used.input_tokens - used.output_tokens - size
        if budget.cost is not None:
            reading = self.model.price(Usage(size))
            each = (self.model.price(Usage(size, output_tokens=1000)) - reading) / 1000
            left = budget.cost - used.cost - reading
            room = min(room, left / each if each else math.inf if left >= 0 else 0)
        if room < 1:
            raise BudgetExceeded(f"A prompt of {size:,} tokens would pass the run's budget.")
        return room

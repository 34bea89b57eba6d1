"""Makes a run's model calls, each under its budget and its hooks."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from agent_runtime.errors import Refusal
from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import AssistantMessage, Prompt, Timing, ToolCall, Usage
from agent_runtime.models.model import GenerationParams, Listener, Model, ModelResponse
from agent_runtime.run.budget import BudgetExceeded, BudgetTracker
from agent_runtime.run.hooks import HookChain
from agent_runtime.run_context import RunContext

OnCall = Callable[[ToolCall], None]


@dataclass(frozen=True)
class Generation:
    """A model's turn, as the hooks have left it."""

    reply: AssistantMessage
    refusal: Refusal | None = None
    """Why a hook refused the reply."""
    declined: bool = False
    """The model said only that no tool fits."""
    out_of_budget: bool = False
    """The run's budget cut the turn off."""


class TurnGenerator:
    """The one path from a run to its model, for turns and summaries alike."""

    def __init__(
        self, model: Model, run: RunContext, budget: BudgetTracker, hooks: HookChain
    ) -> None:
        self._model, self._run, self._budget, self._hooks = model, run, budget, hooks
        self.has_output = False
        """The latest turn has passed text or a call on, so it cannot be tried again."""

    async def turn(
        self, prompt: Prompt, size: int, params: GenerationParams, on_call: OnCall
    ) -> Generation:
        """Generate from a prompt of `size` tokens. Each call goes to `on_call` once it is whole."""
        self.has_output, started_calls = False, 0

        def listen(update: Prefill | Text | Thought | ToolCall) -> None:
            nonlocal started_calls
            self.has_output |= not isinstance(update, Prefill)
            if isinstance(update, ToolCall):
                started_calls += 1
                on_call(update)
            else:
                self._run.emit(update)

        turn = await self._generate(self._run, prompt, size, params, listen)
        for call in turn.reply.calls[started_calls:]:  # A hook added these.
            on_call(call)
        return turn

    async def summarise(self, prompt: Prompt, size: int, params: GenerationParams) -> str:
        run = replace(self._run, purpose="summary")
        turn = await self._generate(run, prompt, size, params, lambda _: None)
        return "" if turn.refusal else turn.reply.text.strip()

    async def _generate(
        self, run: RunContext, prompt: Prompt, size: int, params: GenerationParams, listen: Listener
    ) -> Generation:
        room = self._budget.tokens_left(size)
        limited = room < (params.max_tokens or self._model.context_limit)
        if limited:
            params = replace(params, max_tokens=int(room))
        with self._hooks.around(run, prompt):
            prompt = await self._hooks.apply("before_turn", run, prompt)
            response = await self._timed(run, prompt, size, params, listen)
            turn = Generation(response.reply, None, response.declined, limited and response.cut_off)
            try:
                reply = await self._hooks.apply("after_turn", run, turn.reply)
            except Refusal as refusal:
                return replace(turn, refusal=refusal)
        if reply.text != turn.reply.text:  # The decoded tokens no longer stand for it.
            reply = replace(reply, tokens=None)
        started = turn.reply.calls
        return replace(
            turn, reply=replace(reply, calls=started + tuple(reply.calls[len(started) :]))
        )

    async def _timed(
        self, run: RunContext, prompt: Prompt, size: int, params: GenerationParams, listen: Listener
    ) -> ModelResponse:
        """Call the model until the deadline, and charge the run for it."""
        started, first_output, characters = time.time(), 0.0, 0

        def watch(update: Prefill | Text | Thought | ToolCall) -> None:
            nonlocal first_output, characters
            if not (isinstance(update, Prefill) and update.done < update.total):
                first_output = first_output or time.time()
            if not isinstance(update, Prefill):
                characters += len(update.signature if isinstance(update, ToolCall) else update.text)
            listen(update)

        try:
            async with self._budget.deadline():
                response = await self._model.generate(prompt, params, watch, run)
        except BudgetExceeded:  # A cancelled model reports nothing, so its usage is estimated.
            usage = Usage(size, output_tokens=characters // 4, peak_prompt_tokens=size)
            self._budget.add(replace(usage, cost=self._model.price(usage)))
            raise
        self._budget.add(response.usage)
        timing = Timing(started, first_output or time.time(), time.time())
        reply = replace(
            response.reply, usage=response.usage, timing=timing, cut_off=response.cut_off
        )
        return replace(response, reply=reply)

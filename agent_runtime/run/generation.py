"""Makes a run's model calls, each under its budget and its hooks."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import Refusal
from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import AssistantMessage, Prompt, Timing, ToolCall, Usage, UserMessage
from agent_runtime.models.model import (
    AnswerFormat,
    GenerationParams,
    Listener,
    Model,
    ModelResponse,
)
from agent_runtime.run.budget import BudgetExceeded, BudgetTracker
from agent_runtime.run.hooks import HookChain
from agent_runtime.run_context import RunContext

OnCall = Callable[[ToolCall], None]


class EndTurn(Exception):
    """Raised by an `OnCall` to stop the model. The turn keeps what came before that call."""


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
                on_call(update)
                started_calls += 1
            else:
                self._run.emit(update)

        turn = await self._generate(self._run, prompt, size, params, listen)
        with suppress(EndTurn):
            for call in turn.reply.calls[started_calls:]:  # A hook added these.
                on_call(call)
        return turn

    async def summarise(self, prompt: Prompt, size: int, params: GenerationParams) -> str:
        run = replace(self._run, purpose="summary")
        turn = await self._generate(run, prompt, size, params, lambda _: None)
        return "" if turn.refusal else turn.reply.text.strip()

    async def ask(self, question: str, yes_bias: float) -> bool:
        """Put a yes-or-no question to the model, in a prompt of its own."""
        prompt = Prompt("Answer yes or no.", (), (UserMessage(question),))
        size = await in_thread(lambda: self._model.count(prompt))
        params = GenerationParams(
            max_tokens=4,
            answer=AnswerFormat("regex", "Yes|No"),
            summarising=True,
            opening_bias={"Yes": yes_bias},
        )
        turn = await self._generate(
            replace(self._run, purpose="check"), prompt, size, params, lambda _: None
        )
        return turn.reply.text.strip().lower().startswith("y")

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
        started, first_output = time.time(), 0.0
        heard: list[Text | Thought | ToolCall] = []

        def watch(update: Prefill | Text | Thought | ToolCall) -> None:
            nonlocal first_output
            if not (isinstance(update, Prefill) and update.done < update.total):
                first_output = first_output or time.time()
            listen(update)
            if not isinstance(update, Prefill):
                heard.append(update)

        try:
            async with self._budget.deadline():
                response = await self._model.generate(prompt, params, watch, run)
        except EndTurn:
            response = self._stopped(size, heard)
        except BudgetExceeded:
            self._budget.add(self._stopped(size, heard).usage)
            raise
        self._budget.add(response.usage)
        timing = Timing(started, first_output or time.time(), time.time())
        reply = replace(
            response.reply, usage=response.usage, timing=timing, cut_off=response.cut_off
        )
        return replace(response, reply=reply)

    def _stopped(self, size: int, heard: list[Text | Thought | ToolCall]) -> ModelResponse:
        """The turn of a model that was stopped. It reports nothing, so its usage is estimated."""
        text = "".join(update.text for update in heard if isinstance(update, Text))
        thought = "".join(update.text for update in heard if isinstance(update, Thought))
        calls = tuple(update for update in heard if isinstance(update, ToolCall))
        characters = len(text) + len(thought) + sum(len(call.signature) for call in calls)
        usage = Usage(size, output_tokens=characters // 4, peak_prompt_tokens=size)
        reply = AssistantMessage(text, calls, thought=thought.strip())
        return ModelResponse(reply, replace(usage, cost=self._model.price(usage)))

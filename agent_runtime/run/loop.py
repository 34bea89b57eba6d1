"""The loop: fit the context, generate, run the calls, append their results, pick tools."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agent_runtime.context.builder import PromptBuilder
from agent_runtime.conversation.conversation import Conversation, RunState
from agent_runtime.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.events import Emit, Notice, Prefill, Text
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Prompt,
    Result,
    StopReason,
    Timing,
    ToolCall,
    ToolResultsMessage,
    UserMessage,
    without_tools,
)
from agent_runtime.models.model import GenerationParams, Listener, ModelResponse
from agent_runtime.run.budget import BudgetExceeded, BudgetTracker
from agent_runtime.run.executor import ToolExecutor
from agent_runtime.run.output import OutputSpec
from agent_runtime.run.recording import RecordingExecutor
from agent_runtime.run_context import Approver
from agent_runtime.tools.toolset import RunToolset

_REPEATED = (
    "You have made these calls before, with the same results. "
    "Do something else, or answer my question now in plain words."
)
_CUT_OFF = (
    "The model ran out of context, or only repeated itself. "
    "A call that it had not finished did not run."
)
_STUCK_AFTER = 3
_OVERFLOW_RETRIES = 3


@dataclass
class Run:
    """One sitting of a run. What must outlast the sitting is in `progress`."""

    conversation: Conversation
    progress: RunState
    meter: BudgetTracker
    window: PromptBuilder
    offer: RunToolset
    params: GenerationParams
    output: OutputSpec
    approve: Approver | None
    max_steps: int
    emit: Emit
    _known: set[int] = field(default_factory=set)
    _repeats: Counter[int] = field(default_factory=Counter)

    async def go(self, decisions: Mapping[str, bool]) -> Result:
        """Go on from where the conversation stands, with `decisions` on its pending calls."""
        try:
            if decisions:
                await self._decide(decisions)
            return self._result("approval") if self.progress.waiting else await self._loop()
        except BudgetExceeded as reason:
            self.emit(Notice(str(reason)))
            return self._result("budget")
        except ModelError as error:
            error.calls = self._calls()
            raise
        finally:
            self.meter.tick()
            await self.conversation.save()

    async def _loop(self) -> Result:
        while self.progress.step < self.max_steps:
            await self.conversation.save()
            turn, calls = await self._step()
            if calls:
                self.window.show(await self.offer.after_step(turn.reply.text, calls))
            if self.progress.waiting:
                return self._result("approval")
            if turn.cut_off:
                self.emit(Notice("The budget ran out." if self.meter.ran_out else _CUT_OFF))
                return self._result("budget" if self.meter.ran_out else "length")
            if not calls:
                try:
                    return self._result("answer", self.output.read(turn.reply.text))
                except ValueError as error:
                    self._correct(f"That answer is not valid: {error}\nAnswer again.")
            elif (times := self._times_seen(calls)) >= _STUCK_AFTER:
                return self._result("stuck")
            elif times > 1:
                self._correct(_REPEATED)
        return self._result("max_steps")

    async def _step(self) -> tuple[ModelResponse, list[Call]]:
        """One model turn. Its calls start while it is being written."""
        position, step = len(self.conversation.messages), self.progress.step + 1
        started = time.time()
        first_output: float | None = None
        turn: ModelResponse | None = None

        def record() -> None:
            """However the turn ends, calls that started stay on record, so none is run again."""
            calls = executor.calls
            so_far = AssistantMessage(
                "", tuple(ToolCall(call.name, call.arguments) for call in calls)
            )
            results = [ToolResultsMessage(tuple(calls))] if calls else []
            self.conversation.rewrite(position, turn.reply if turn else so_far, *results)
            self.progress.step, self.progress.waiting = step, list(executor.waiting)

        def listen(update: Prefill | Text | ToolCall) -> None:
            nonlocal first_output
            if not (isinstance(update, Prefill) and update.done < update.total):
                first_output = first_output or time.time()
            if isinstance(update, ToolCall):
                id = f"call_{uuid.uuid4().hex[:12]}"
                executor.start(
                    Call(update.name, update.arguments, error=update.error, step=step, id=id)
                )
            else:
                self.emit(update)

        executor = self._executor(self.approve, record)
        try:
            turn = await self._generate(listen, lambda: first_output is not None)
            timing = Timing(started, first_output or time.time(), time.time())
            turn = replace(turn, reply=replace(turn.reply, usage=turn.usage, timing=timing))
            record()
            await executor.wait()
        except Exception:
            await executor.wait()
            raise
        finally:
            await executor.cancel()
        if "image" not in self.meter.model.takes and any(c.images for c in executor.calls):
            self.emit(Notice("This model cannot see the images that a tool returned."))
        return turn, executor.calls

    async def _generate(self, listen: Listener, has_begun: Callable[[], bool]) -> ModelResponse:
        """A server may count more tokens than we do. The prompt is then made smaller."""
        must_call, retries = self.params.must_call and not self.progress.step, _OVERFLOW_RETRIES
        while True:
            prompt, size = await self.window.fit()
            tools = self.offer.callable(prompt.all_tools, required=must_call)
            if must_call and not tools:
                raise ConfigError("tool_choice is 'required', but this run has no tool to call.")
            params = replace(
                self.params,
                tools=tools,
                odds=self.offer.odds,
                must_call=must_call,
                struggling=self.progress.struggling,
            )
            try:
                turn = await self.meter.generate(prompt, size, params, listen)
                if not turn.declined:
                    return turn
                bare = Prompt(prompt.instructions, (), tuple(without_tools(prompt.messages)))
                params = replace(params, tools=(), must_call=False)
                second = await self.meter.generate(bare, size, params, listen)
                return replace(second, usage=turn.usage + second.usage)
            except ContextOverflow:
                if has_begun() or not retries:
                    raise
                retries -= 1
                self.window.squeeze(size)

    async def _decide(self, decisions: Mapping[str, bool]) -> None:
        """Run the approved calls of the last step, and put their results in place."""
        conversation, progress = self.conversation, self.progress
        position, last = len(conversation.messages) - 1, conversation.messages[-1]
        assert isinstance(last, ToolResultsMessage)

        def record() -> None:
            begun = {call.id: call for call in executor.calls}
            conversation.rewrite(
                position, ToolResultsMessage(tuple(begun.get(c.id, c) for c in last.calls))
            )
            progress.waiting = [id for id in progress.waiting if id not in begun]

        executor = self._executor(lambda call: decisions[call.id], record)
        try:
            for call in last.calls:
                if call.id in decisions:
                    executor.start(replace(call, error=None))
            await executor.wait()
        finally:
            await executor.cancel()

    def _executor(self, approve: Approver | None, record: Callable[[], None]) -> ToolExecutor:
        return RecordingExecutor(self.conversation, record, self.offer.get, approve, self.emit)

    def _correct(self, text: str) -> None:
        self.conversation.add(UserMessage(text, from_runtime=True))
        self.progress.struggling = True

    def _times_seen(self, calls: list[Call]) -> int:
        """A repeat counts only while nothing new has happened, since that may change its effect."""
        key = hash(
            frozenset(json.dumps([c.name, c.arguments, c.report], sort_keys=True) for c in calls)
        )
        if key not in self._known:
            self._known.add(key)
            self._repeats.clear()
        self._repeats[key] += 1
        return self._repeats[key]

    def _calls(self) -> list[Call]:
        messages = self.conversation.messages[self.progress.request :]
        return [call for m in messages if isinstance(m, ToolResultsMessage) for call in m.calls]

    def _result(self, reason: StopReason, output: Any = None) -> Result:
        conversation = self.conversation
        if reason != "approval":
            conversation.state.progress = conversation.context = None
        usage = self.progress.spent.usage
        return Result(output, self._calls(), usage, reason, conversation.pending, conversation.id)

"""The loop: fit the context, generate, run the calls, append their results, pick tools."""

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agent_runtime.context.window import Window
from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.events import Emit, Notice, Prefill, Text
from agent_runtime.messages import Call, Reply, Result, Results, StopReason, Timing, Usage, User
from agent_runtime.models.model import Model, Rules, Turn
from agent_runtime.output import Output
from agent_runtime.tools.executor import Approver, Executor
from agent_runtime.tools.offer import Offer
from agent_runtime.tools.tool import CallScope

_REPEATED = (
    "You have made these calls before, with the same results. "
    "Do something else, or answer my question now in plain words."
)
_STUCK_AFTER = 3


@dataclass
class Progress:
    """How far a run has come. One that stops for approval goes on from here."""

    step: int = 0
    calls: list[Call] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    waiting: set[str] = field(default_factory=set)
    seen: dict[int, int] = field(default_factory=dict)
    """How often each set of calls and results has come about."""


@dataclass
class Run:
    model: Model
    window: Window
    offer: Offer
    rules: Rules
    output: Output
    scope: CallScope
    approve: Approver | None
    max_steps: int
    emit: Emit
    progress: Progress

    async def start(self, request: str) -> Result:
        await self.window.add_request(request)
        try:
            return await self._loop()
        except BaseException:
            self.window.withdraw_unanswered()
            raise

    async def resume(self, decisions: Mapping[str, bool]) -> Result:
        """Run the approved calls of the last step, put their results in place, and go on."""
        calls = self.progress.calls
        executor = self._executor(lambda call: decisions[call.id])
        for call in calls:
            if call.id in decisions:
                self.progress.waiting.remove(call.id)
                executor.start(replace(call, error=None))
        try:
            await executor.wait()
        finally:
            ended = {call.id: call for call in executor.calls}
            calls[:] = [ended.get(call.id, call) for call in calls]
            self.window.replace_results(
                Results(tuple(c for c in calls if c.step == self.progress.step))
            )
            await executor.cancel()
        return self._result("approval") if self.progress.waiting else await self._loop()

    async def _loop(self) -> Result:
        while self.progress.step < self.max_steps:
            self.progress.step += 1
            turn, calls = await self._step()
            if calls:
                self.window.show(await self.offer.after_step(turn.reply.text, calls))
            if self.progress.waiting:
                return self._result("approval")
            if turn.cut_off:
                self.emit(
                    Notice(
                        "The model ran out of context. A call that it had not finished did not run."
                    )
                )
                return self._result("length")
            if not calls:
                try:
                    return self._result("answer", self.output.read(turn.reply.text))
                except ValueError as error:
                    self.window.add(User(f"That answer is not valid: {error}\nAnswer again."))
                    continue
            if (times := self._times_seen(calls)) >= _STUCK_AFTER:
                return self._result("stuck")
            if times > 1:
                self.window.add(User(_REPEATED))
        return self._result("max_steps")

    async def _step(self) -> tuple[Turn, list[Call]]:
        """One model turn. Its calls start while it is being written."""
        prompt, step = await self.window.fit(), self.progress.step
        tools = {t.name: t for t in prompt.all_tools if self.offer.get(t.name)}
        rules = replace(
            self.rules, tools=tuple(tools.values()), must_call=self.rules.must_call and step == 1
        )
        if rules.must_call and not rules.tools:
            raise ConfigError("tool_choice is 'required', but this run has no tool to call.")
        executor = self._executor(self.approve)

        started, outputs = time.time(), list[float]()

        def listen(update: Prefill | Text | Call) -> None:
            if not outputs and not isinstance(update, Prefill):
                outputs.append(time.time())
            if isinstance(update, Call):
                executor.start(replace(update, step=step, id=f"call_{uuid.uuid4().hex[:12]}"))
            else:
                self.emit(update)

        turn = None
        try:
            turn = await self.model.generate(prompt, rules, listen)
            timing = Timing(started, min(outputs, default=time.time()), time.time())
            turn = replace(turn, reply=replace(turn.reply, usage=turn.usage, timing=timing))
            self.progress.usage += turn.usage
            await executor.wait()
        except Exception as error:
            await executor.wait()
            if isinstance(error, ModelError):
                error.calls = [*self.progress.calls, *executor.calls]
            raise
        finally:
            # However the turn ends, calls that started stay on record, so none is run again.
            if turn or executor.calls:
                asked = tuple(Call(call.name, call.arguments) for call in executor.calls)
                self.window.add(turn.reply if turn else Reply("", asked))
            if executor.calls:
                self.window.add(Results(tuple(executor.calls)))
                self.progress.calls += executor.calls
                self.progress.waiting = executor.waiting
            await executor.cancel()
        return turn, executor.calls

    def _executor(self, approve: Approver | None) -> Executor:
        scope = replace(self.scope, turn=uuid.uuid4().hex)
        return Executor(self.offer.get, scope, approve, self.emit)

    def _times_seen(self, calls: list[Call]) -> int:
        """A repeat counts only while nothing new has happened, since that may change its effect."""
        key = hash(
            frozenset(json.dumps([c.name, c.arguments, c.report], sort_keys=True) for c in calls)
        )
        seen = self.progress.seen
        if key not in seen:
            seen.update(dict.fromkeys(seen, 0))
        seen[key] = seen.get(key, 0) + 1
        return seen[key]

    def _result(self, reason: StopReason, output: Any = None) -> Result:
        self.progress.usage += self.window.usage
        calls, usage = list(self.progress.calls), self.progress.usage
        pending = [call for call in calls if call.id in self.progress.waiting]
        return Result(output, calls, usage, reason, pending, self.scope.session)

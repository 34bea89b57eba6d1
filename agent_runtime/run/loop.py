"""The agent loop: build a prompt, generate a turn, run its calls, and repeat until an answer."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from agent_runtime.context.budget import PromptBudget
from agent_runtime.context.builder import PromptBuilder
from agent_runtime.context.recall import RECALL, Recall
from agent_runtime.context.summary import Summariser
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import ConfigError, ContextOverflow, ModelError, Refusal
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Prompt,
    Result,
    StopReason,
    ToolCall,
    Usage,
    UserMessage,
    without_tools,
)
from agent_runtime.models.model import GenerationParams, Model
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.run.active import ConversationCache
from agent_runtime.run.approval import ApprovalHook
from agent_runtime.run.budget import Budget, BudgetExceeded, BudgetTracker
from agent_runtime.run.executor import ToolExecutor
from agent_runtime.run.generation import EndTurn, Generation, OnCall, TurnGenerator
from agent_runtime.run.guards.answers import AnswerGuard
from agent_runtime.run.guards.arguments import ArgumentGuard
from agent_runtime.run.guards.notes import step_note
from agent_runtime.run.guards.repeats import RepeatDetector
from agent_runtime.run.guards.replies import ReplyGuard
from agent_runtime.run.guards.turn import GuardContext
from agent_runtime.run.guards.writes import DuplicateGuard, WriteGuard, unasked_writes
from agent_runtime.run.hooks import Hook, HookChain
from agent_runtime.run.output import OutputSpec
from agent_runtime.run.saving import SavingHook
from agent_runtime.run.tracing import TracingHook
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool
from agent_runtime.tools.toolset import RunToolset

_CUT_OFF = (
    "The turn reached its limit of tokens, or only repeated itself. "
    "A call that it had not finished did not run."
)
_REPORT = "Make no more calls. Answer me as well as you can, and say plainly what you could not do."
_REPORT_TOKENS = 512
_MAX_SKIPPED = 2
_STUCK_AFTER = 3
_OVERFLOW_RETRIES = 3


@dataclass(frozen=True)
class LoopSettings:
    """The options of an `Agent` that the loop follows."""

    output: OutputSpec
    must_call_first: bool
    max_steps: int
    max_parallel_calls: int
    budget: Budget
    hooks: tuple[Hook, ...]
    embedder: EmbedderSource


class AgentLoop:
    """Runs the conversation's current request until it finishes or pauses.

    It owns the run. The parts that it calls know nothing of one another, and whatever must
    outlast a pause is in `conversation.state.progress`.
    """

    def __init__(
        self,
        settings: LoopSettings,
        conversation: Conversation,
        cache: ConversationCache,
        toolset: RunToolset,
        prompt_budget: PromptBudget,
        run: RunContext,
    ) -> None:
        assert conversation.state.progress
        self._settings, self._conversation, self._cache = settings, conversation, cache
        self._state, self._toolset = conversation.state.progress, toolset
        self._model: Model = prompt_budget.model
        outer = run.parent.budget if run.parent else None
        self._budget = BudgetTracker(settings.budget, self._model, self._state.spent, outer)
        self._run = replace(
            run,
            budget=self._budget,
            render=self._model.render,
            messages=conversation.messages,
            start=self._state.request,
        )
        self._repeats, self._saving = RepeatDetector(), SavingHook(conversation)
        self._tracing = TracingHook(self._model.name, conversation.id)
        self._params = GenerationParams()
        self._guard_context = GuardContext(
            prompt_budget.instructions, self._offered, lambda *asked: self._generator.ask(*asked)
        )
        self._hooks = HookChain(
            [
                *self._guards(),
                *settings.hooks,
                ApprovalHook(toolset.get),
                self._tracing,
                self._saving,
            ]
        )
        self._generator = TurnGenerator(self._model, self._run, self._budget, self._hooks)
        recall = Recall(cache.history, self._run, settings.embedder, prompt_budget)
        if toolset.has_tools or self._model.profile.recall_alone:
            toolset.add_builtin(RECALL, recall.tool())
        summariser = Summariser(self._generator.summarise, self._run)
        self._builder = PromptBuilder(self._run, prompt_budget, toolset, recall, summariser)

    def _guards(self) -> list[Hook]:
        profile, context = self._model.profile, self._guard_context
        optional = {
            DuplicateGuard(): profile.check_duplicates,
            ArgumentGuard(context): profile.check_arguments,
            WriteGuard(context, profile.write_check_bias): profile.check_writes,
            AnswerGuard(context): profile.check_answers,
        }
        always = ReplyGuard(context, self._settings.output.accepts)
        return [always, *(guard for guard, on in optional.items() if on)]

    async def run(self, remarks: list[str], decisions: Mapping[str, bool]) -> Result:
        """`remarks` go before the request, and `decisions` settle calls that await approval."""
        with self._hooks.around(self._run, None):
            try:
                result = await self._until_stopped(remarks, decisions)
            except BudgetExceeded as reason:
                self._run.notify(str(reason))
                result = self._stop("budget")
            except Refusal as reason:
                self._run.notify(str(reason))
                result = self._stop("refused")
            except ModelError as error:
                error.calls = self._run.calls
                raise
            finally:
                self._budget.add(Usage())  # Brings the stored time up to date.
                await self._conversation.save()
            return await self._hooks.apply("after_run", self._run, result)

    async def _until_stopped(self, remarks: list[str], decisions: Mapping[str, bool]) -> Result:
        if decisions:
            await self._settle(decisions)
        if self._conversation.pending:
            return self._stop("approval")
        async with self._budget.deadline():
            self._toolset.limit(await self._builder.room_for_tools())
            tools = await self._toolset.for_request(self._run.request)
            self._cache.view = await self._builder.begin(self._cache.view, tools, remarks)
        while self._state.step < self._settings.max_steps:
            turn, calls = await self._step()
            if calls:
                found = await self._toolset.after_step(turn.reply.text, calls)
                self._cache.view = self._cache.view.offering(found)
            if self._conversation.pending:
                return self._stop("approval")
            if turn.reply.cut_off:
                self._run.notify("The budget ran out." if turn.out_of_budget else _CUT_OFF)
                return self._stop("budget" if turn.out_of_budget else "length")
            result = await (self._after_calls(turn, calls) if calls else self._answer(turn))
            if result:
                return result
        return await self._give_up("max_steps")

    async def _step(self) -> tuple[Generation, list[Call]]:
        """One model turn. Its calls start while it is being written."""
        conversation, step = self._conversation, self._state.step + 1
        position = len(conversation.messages)
        reply: AssistantMessage | None = None

        def record(_: object = None) -> None:
            """However the turn ends, its started calls stay on record, so none is run again."""
            written = tuple(ToolCall(call.name, call.arguments) for call in executor.calls)
            conversation.set_turn(position, reply or AssistantMessage("", written), executor.calls)
            self._state.step = step

        def start(call: ToolCall) -> None:
            if sum(c.status == "skipped" for c in executor.calls) >= _MAX_SKIPPED:
                raise EndTurn
            id, error = f"call_{uuid.uuid4().hex[:12]}", call.error
            if not error and len(executor.calls) >= self._settings.max_parallel_calls:
                error = f"Not run: a turn has at most {self._settings.max_parallel_calls} calls."
                self._run.notify(error)
            executor.start(Call(call.name, call.arguments, error=error, step=step, id=id))

        executor = ToolExecutor(self._toolset.get, self._run, self._hooks, record)
        try:
            turn = await self._generate(start)
            reply = turn.reply
            record()
            await executor.wait()
        except Exception:
            await executor.wait()
            raise
        finally:
            await executor.cancel()
        self._saving.check()
        calls = [call for call in executor.calls if call.status != "skipped"]
        if len(calls) < len(executor.calls):
            kept = tuple(ToolCall(call.name, call.arguments) for call in calls)
            conversation.set_turn(position, replace(reply, calls=kept, tokens=None), calls)
        return turn, calls

    async def _generate(self, start: OnCall) -> Generation:
        """Build the prompt and generate. If a server finds it too long, shrink it and retry."""
        retries = _OVERFLOW_RETRIES
        while True:
            prompt, size = await self._prompt()
            self._params = params = self._params_for(prompt)
            try:
                turn = await self._generator.turn(prompt, size, params, start)
            except ContextOverflow:
                if self._generator.has_output or not retries:
                    raise
                retries -= 1
                self._builder.shrink(size)
                continue
            if not turn.declined:
                return turn
            # The model said only that no tool fits, which is no answer. Without tools it gives one.
            bare = Prompt(prompt.instructions, (), tuple(without_tools(prompt.messages)))
            self._params = params = replace(params, tools=(), must_call=False)
            second = await self._generator.turn(bare, size, params, start)
            usage = turn.reply.usage + second.reply.usage
            return replace(second, reply=replace(second.reply, usage=usage))

    async def _prompt(self) -> tuple[Prompt, int]:
        async with self._budget.deadline():
            view, prompt, size = await self._builder.build(self._cache.view)
        self._cache.view, state = view, self._conversation.state
        state.summary, state.folded, state.kept = (
            view.summary.text,
            view.summary.folded,
            view.summary.kept,
        )
        return prompt, size

    def _params_for(self, prompt: Prompt) -> GenerationParams:
        guards, required = (
            self._guard_context,
            self._settings.must_call_first and not self._state.step,
        )
        tools = self._toolset.callable(prompt.all_tools, required=required)
        if required and not tools:
            raise ConfigError("tool_choice is 'required', but this run has no tool to call.")
        if self._model.profile.check_writes and not self._run.calls:  # Look before changing.
            own = list(filter(None, (self._toolset.own(tool.name) for tool in tools)))
            guards.withheld |= unasked_writes(self._run.request, own)
        tools = tuple(tool for tool in tools if tool.name not in guards.withheld)
        must_call = required or (guards.must_call and bool(tools))
        guards.must_call, guards.withheld = False, set()
        return GenerationParams(
            tools,
            must_call,
            self._settings.max_parallel_calls,
            self._model.profile.max_turn_tokens,
            self._settings.output.format,
            odds=self._toolset.odds,
            struggling=self._state.struggling,
        )

    def _offered(self) -> list[Tool]:
        return list(filter(None, (self._toolset.own(tool.name) for tool in self._params.tools)))

    async def _after_calls(self, turn: Generation, calls: list[Call]) -> Result | None:
        if "image" not in self._model.takes and any(call.images for call in calls):
            self._run.notify("This model cannot see the images that a tool returned.")
        times = self._repeats.calls(calls)
        if times >= _STUCK_AFTER:
            return await self._give_up("stuck")
        if times > 1 and self._model.profile.break_loops:
            self._guard_context.withheld |= {call.name for call in calls}
        if turn.refusal or times > 1:
            self._correct(str(turn.refusal or self._model.profile.repeat_warning))
        elif note := step_note(self._model.profile, self._guard_context, self._run, calls):
            self._conversation.add(UserMessage(note, from_runtime=True))
        return None

    async def _answer(self, turn: Generation) -> Result | None:
        """The result, or None if the answer is refused and the model is to try again."""
        try:
            return self._stop("answer", await self._accepted(turn))
        except Refusal as refusal:
            self._run.notify(f"The model's reply was not accepted. {refusal}")
            if self._repeats.refused_answer(turn.reply.text) >= _STUCK_AFTER:
                return self._stop("stuck")
            self._correct(str(refusal))
            return None

    async def _give_up(self, reason: StopReason) -> Result:
        """Stop. If the profile asks, the output says what was done and what was not."""
        settings = self._settings
        if not self._model.profile.break_loops or settings.output.format or settings.max_steps == 1:
            return self._stop(reason)
        self._conversation.add(UserMessage(_REPORT, from_runtime=True))
        prompt, size = await self._prompt()
        self._params = GenerationParams(max_tokens=_REPORT_TOKENS)
        turn = await self._generator.turn(prompt, size, self._params, lambda _: None)
        self._conversation.add(replace(turn.reply, calls=()))
        try:
            return self._stop(reason, await self._accepted(turn))
        except Refusal:
            return self._stop(reason)

    async def _accepted(self, turn: Generation) -> Any:
        """The turn's text as the run's output. Raises `Refusal` if it does not pass."""
        if turn.refusal:
            raise turn.refusal
        output = self._settings.output.parse(turn.reply.text)
        return await self._hooks.apply("before_answer", self._run, output)

    def _correct(self, text: str) -> None:
        self._conversation.add(UserMessage(text, from_runtime=True))
        self._state.struggling = True

    async def _settle(self, decisions: Mapping[str, bool]) -> None:
        """Run the last turn's approved calls, and those that were held behind them."""
        paused = [
            call for call in self._conversation.last_calls if call.status in ("waiting", "held")
        ]
        passed = {call.id: True for call in paused if call.status == "held"}
        before = HookChain(
            [ApprovalHook(self._toolset.get, passed | dict(decisions)), self._saving]
        )
        executor = ToolExecutor(
            self._toolset.get, self._run, self._hooks, self._conversation.update_call, before
        )
        try:
            for call in paused:
                if call.id in decisions or call.id in passed:
                    executor.start(replace(call, error=None, status="ok"))
                else:
                    executor.keep(call)
            await executor.wait()
        finally:
            await executor.cancel()
        self._saving.check()

    def _stop(self, reason: StopReason, output: Any = None) -> Result:
        conversation, pending = self._conversation, self._conversation.pending
        if reason != "approval":
            conversation.state.progress, self._cache.context, pending = None, None, []
        return Result(output, self._run.calls, self._budget.usage, reason, pending, conversation.id)

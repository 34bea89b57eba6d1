"""`Agent`: a model, tools and settings. Each run goes through `loop.py`."""

import weakref
from collections.abc import AsyncGenerator, Collection, Generator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, Unpack

from agent_runtime._utils.portal import Portal, in_thread
from agent_runtime.context.breakdown import breakdown
from agent_runtime.context.budget import Frame, PromptBudget
from agent_runtime.context.builder import PromptBuilder
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.conversation.store import Conversations
from agent_runtime.errors import ConfigError
from agent_runtime.events import Emit, Event, Notice
from agent_runtime.messages import Prompt, Result, UserMessage
from agent_runtime.models.model import (
    MAX_CALLS,
    GenerationParams,
    Model,
    SupportsPinning,
    max_prompt_tokens,
)
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.run import tracing
from agent_runtime.run.budget import Budget, BudgetTracker
from agent_runtime.run.loop import Run
from agent_runtime.run.output import output_for
from agent_runtime.run.request import (
    Decisions,
    ResumeRequest,
    RunOptions,
    RunRequest,
    checked_start,
)
from agent_runtime.run.resources import ModelSource, Resources
from agent_runtime.run.sessions import Sessions
from agent_runtime.run.streams import blocking, events_of
from agent_runtime.run_context import Approver, RunContext
from agent_runtime.tools.registry import ToolLike, ToolRegistry
from agent_runtime.tools.selector import ToolSelector
from agent_runtime.tools.toolset import RunToolset

_TOOLS_SHARE = 0.4
_SMALL_PROMPT = 8192
Stopped = Result | Conversation | str


class Agent:
    """Use it in `with` or `async with`. It serves concurrent runs, from any threads and loops."""

    def __init__(
        self,
        model: ModelSource = None,
        tools: ToolLike = (),
        *,
        instructions: str = "",
        output_type: Any = None,
        tool_choice: Literal["auto", "required"] = "auto",
        max_steps: int = 20,
        max_parallel_calls: int = MAX_CALLS,
        max_tools: int | None = None,
        embedder: EmbedderSource = None,
        context_tokens: int | None = None,
        budget: Budget | None = None,
        approve: Approver | None = None,
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise ConfigError(f"budget must be a Budget(tokens=, cost=, seconds=), not {budget!r}.")
        if tool_choice not in ("auto", "required"):
            raise ConfigError(f"tool_choice is 'auto' or 'required', not {tool_choice!r}.")
        _check_count("max_steps", max_steps)
        _check_count("max_parallel_calls", max_parallel_calls, MAX_CALLS)
        for name, value in (("max_tools", max_tools), ("context_tokens", context_tokens)):
            if value is not None:
                _check_count(name, value)
        self._output = output_for(output_type)
        self.instructions = "\n\n".join(filter(None, [instructions, self._output.guide]))
        self._params = GenerationParams(
            must_call=tool_choice == "required",
            max_calls=max_parallel_calls,
            answer=self._output.format,
        )
        self._max_steps, self._max_tools = max_steps, max_tools
        self._context_tokens, self._budget = context_tokens, budget or Budget()
        self.embedder, self.approve = embedder, approve
        self.registry = ToolRegistry(tools)
        self._resources = Resources(model, self.registry)
        self._selector: ToolSelector | None = None
        self._sessions = Sessions(self.registry)
        self._portal = Portal("agent-runtime-agent")
        weakref.finalize(self, self._portal.stop).atexit = False

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        return self._portal.run(self.arun(prompt, **options))

    def stream(self, prompt: str, **options: Unpack[RunOptions]) -> Generator[Event]:
        return blocking(self.astream(prompt, **options), self._portal)

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        start = checked_start(prompt, **options)
        return await self._sit(options.get("conversation"), start, _ignore)

    def astream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        start = checked_start(prompt, **options)
        return events_of(partial(self._sit, options.get("conversation"), start))

    def resume(
        self,
        stopped: Stopped,
        decisions: Decisions = None,
        *,
        context: object = None,
        on_event: Emit | None = None,
    ) -> Result:
        return self._portal.run(
            self.aresume(stopped, decisions, context=context, on_event=on_event)
        )

    async def aresume(
        self,
        stopped: Stopped,
        decisions: Decisions = None,
        *,
        context: object = None,
        on_event: Emit | None = None,
    ) -> Result:
        """Go on with a run that was interrupted, or that stopped for approval.

        For the second, give a decision by call id, or one for all.
        """
        result = stopped if isinstance(stopped, Result) else None
        if isinstance(stopped, Result):
            stopped = self._sessions.paused(stopped) or stopped.conversation
        return await self._sit(
            stopped, ResumeRequest(result, decisions, context), on_event or _ignore
        )

    def context_use(self, conversation: Conversation | str) -> dict[str, int]:
        """The tokens in a conversation's prompt by kind, and those of the budget that are free."""
        if isinstance(conversation, str):
            conversation = Conversations().find(conversation)
        model = self._portal.run(self._resources.open())
        return breakdown(
            conversation, PromptBudget(model, self.instructions, self._prompt_tokens(model))
        )

    def pin(self, document: str = "", *, ttl: float = 3600) -> str:
        return self._portal.run(self.apin(document, ttl=ttl))

    async def apin(self, document: str = "", *, ttl: float = 3600) -> str:
        """Keep the instructions and tools on disk for `ttl` seconds, as the model has read them.

        With `document`, also that start of a prompt. Returns a hash of the content.
        """
        async with self._resources.running() as model:
            if not isinstance(model, SupportsPinning) or not 0 < ttl < 1e9:
                raise ConfigError(
                    "pin needs a model from load_model, and a positive ttl in seconds."
                )
            tools = await self._offer(model, None).for_request(document)
            return await model.pin(
                Prompt(self.instructions, tuple(tools), (UserMessage(document),)), ttl
            )

    def close(self) -> None:
        self._portal.run(self.aclose())
        self._portal.stop()

    async def aclose(self) -> None:
        self._sessions.clear()
        await self._resources.close()

    def __enter__(self) -> Self:
        return self._portal.run(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._resources.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _sit(
        self, given: Conversation | str | None, ask: RunRequest | ResumeRequest, emit: Emit
    ) -> Result:
        """Every run and every resumption comes through here."""
        if isinstance(given, str):
            conversation = await in_thread(lambda: Conversations().open(given))
        else:
            conversation = given or self._sessions.passing()
        with conversation.claimed():
            decisions = ask.check(conversation) if isinstance(ask, ResumeRequest) else {}
            async with (
                self._resources.running() as model,
                self._sessions.using(conversation),
                self.registry.in_use(RunContext(conversation.session, emit=emit)),
            ):
                guard = conversation.tentatively() if isinstance(ask, RunRequest) else nullcontext()
                with tracing.run(model.name, conversation.id) as ended:
                    async with guard:
                        remarks = await self._enter(conversation, ask, model, emit)
                        result = await self._run(conversation, model, remarks, emit).go(decisions)
                    ended(result)
                files = await self.registry.take_files(conversation.session)
                return self._sessions.watch(conversation, replace(result, files=files))

    async def _enter(
        self, conversation: Conversation, ask: RunRequest | ResumeRequest, model: Model, emit: Emit
    ) -> list[str]:
        """Add the request, and return what the model must be told beforehand."""
        if isinstance(ask, ResumeRequest):
            return await self._sessions.furnish(conversation, (), emit)
        read = partial(ask.read, model.takes)
        request, remarks, usage = await in_thread(read) if ask.paths else read()
        for remark in remarks:
            emit(Notice(remark))
        remarks += await self._sessions.furnish(conversation, ask.paths, emit)
        ask.enter(conversation, request, usage)
        return remarks

    def _run(self, conversation: Conversation, model: Model, remarks: list[str], emit: Emit) -> Run:
        progress = conversation.state.progress
        assert progress
        offer = self._offer(model, progress.allow)
        meter = BudgetTracker(
            model, self._budget, progress.spent, RunContext(priority=progress.priority, emit=emit)
        )
        tokens = self._prompt_tokens(model)
        frame = Frame(model, self.instructions, tokens, meter, progress.priority, emit)
        return Run(
            conversation,
            progress,
            meter,
            PromptBuilder(conversation, frame, offer, self.embedder, remarks),
            offer,
            self._params,
            self._output,
            self.approve,
            self._max_steps,
            emit,
        )

    def _prompt_tokens(self, model: Model) -> int:
        return min(self._context_tokens or model.context_tokens, max_prompt_tokens(model))

    def _offer(self, model: Model, allow: Collection[str] | None) -> RunToolset:
        if self._selector is None:
            budget = self._prompt_tokens(model)
            most = self._max_tools or min(50, max(8, budget // 800))
            share = int(budget * _TOOLS_SHARE)
            self._selector = ToolSelector(
                model.count_tool,
                share,
                most,
                strict=bool(self._max_tools),
                sparing=not self._max_tools and budget <= _SMALL_PROMPT,
                embedder=self.embedder,
            )
        return RunToolset(self.registry, self._selector, allow)


def _check_count(name: str, value: object, most: float = float("inf")) -> None:
    if not isinstance(value, int) or not 1 <= value <= most:
        bound = "1 or more" if most == float("inf") else f"from 1 to {most}"
        raise ConfigError(f"{name} must be a whole number, {bound}, not {value!r}.")


def _ignore(event: Event) -> None:
    pass

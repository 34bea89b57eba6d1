"""`Agent`, the SDK's entry point. It checks a request, and hands it to `run/loop.py`."""

import weakref
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, Unpack

from agent_runtime._utils.portal import Portal, in_thread
from agent_runtime.context.breakdown import breakdown
from agent_runtime.context.budget import SHARES, PromptBudget
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.conversation.store import Conversations
from agent_runtime.errors import ConfigError
from agent_runtime.events import Emit, Event
from agent_runtime.messages import Result
from agent_runtime.models.load import ModelSource, is_factory, is_model
from agent_runtime.models.model import MAX_CALLS, Model, SupportsPinning, max_prompt_tokens
from agent_runtime.models.profile import NEUTRAL, ProfileOverride, overridden
from agent_runtime.retrieval.embeddings import EmbedderSource
from agent_runtime.run.active import ActiveConversations, tentatively
from agent_runtime.run.budget import Budget
from agent_runtime.run.hooks import Hook, call_sync_or_async, checked_hooks
from agent_runtime.run.loop import AgentLoop, LoopSettings
from agent_runtime.run.output import output_for
from agent_runtime.run.request import (
    Decisions,
    ResumeRequest,
    RunOptions,
    RunRequest,
    checked_request,
)
from agent_runtime.run.resources import AgentResources
from agent_runtime.run.streams import blocking, events_of, from_any_thread
from agent_runtime.run_context import Approver, RunContext, current_run
from agent_runtime.tools.registry import ToolLike, ToolRegistry
from agent_runtime.tools.selector import ToolSelector
from agent_runtime.tools.toolset import RunToolset

Stopped = Result | Conversation | str
Instructions = str | Callable[[Any], str]


class Agent:
    """A model with tools and settings. It serves concurrent runs, from any threads and loops.

    Use it in `with` or `async with`, so that its servers and sandboxes are stopped.
    """

    def __init__(
        self,
        model: ModelSource = None,
        tools: ToolLike = (),
        *,
        instructions: Instructions = "",
        output_type: Any = None,
        tool_choice: Literal["auto", "required"] = "auto",
        max_steps: int = 20,
        max_parallel_calls: int = MAX_CALLS,
        max_tools: int | None = None,
        embedder: EmbedderSource = None,
        context_tokens: int | None = None,
        budget: Budget | None = None,
        approve: Approver | None = None,
        hooks: Iterable[Hook] = (),
        profile: ProfileOverride | None = None,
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
        if not (isinstance(instructions, str | None) or callable(instructions)):
            raise ConfigError(
                f"instructions is text, or a function of a run's context, not {instructions!r:.80}."
            )
        if profile is not None:
            overridden(NEUTRAL, profile)  # A mistake is reported before the model loads.
        self._settings = LoopSettings(
            output_for(output_type),
            tool_choice == "required",
            max_steps,
            max_parallel_calls,
            budget or Budget(),
            checked_hooks(hooks),
            embedder,
        )
        if is_model(model) and not is_factory(model):
            self._settings.budget.check(model)
        self._instructions = instructions
        self._max_tools, self._context_tokens = max_tools, context_tokens
        self.embedder, self.approve, self.hooks = embedder, approve, self._settings.hooks
        self.registry = ToolRegistry(tools)
        self._resources = AgentResources(model, self.registry, profile)
        self._selector: ToolSelector | None = None
        self._active = ActiveConversations(self.registry)
        self._portal = Portal("agent-runtime-agent")
        weakref.finalize(self, self._portal.stop).atexit = False

    @property
    def instructions(self) -> str:
        """The part of the system prompt that is the same for every run."""
        fixed = "" if callable(self._instructions) else self._instructions
        return "\n\n".join(filter(None, [fixed, self._settings.output.instructions]))

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """Work on `prompt` until there is an answer, or another reason to stop."""
        return self._portal.run(self.arun(prompt, **options))

    def stream(self, prompt: str, **options: Unpack[RunOptions]) -> Generator[Event]:
        """As `run`, yielding events as they happen. Closing the stream cancels the run."""
        return blocking(self.astream(prompt, **options), self._portal)

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        request = checked_request(prompt, **options)
        return await self._invoke(options.get("conversation"), request, _ignore)

    def astream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        request = checked_request(prompt, **options)
        return events_of(partial(self._invoke, options.get("conversation"), request))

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
            stopped = self._active.paused(stopped) or stopped.conversation
        return await self._invoke(
            stopped, ResumeRequest(result, decisions, context), on_event or _ignore
        )

    def context_use(self, conversation: Conversation | str) -> dict[str, int]:
        """The tokens in a conversation's prompt by kind, and those of the budget that are free."""
        if isinstance(conversation, str):
            conversation = Conversations().find(conversation)
        model = self._portal.run(self._resources.open())
        view = self._active.current(conversation).view
        return breakdown(view, conversation.messages, self._prompt_budget(model, self.instructions))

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
            tools = await self._toolset(model, None).for_request(document)
            view = PromptView((PromptEntry.note(document),), tuple(tools))
            return await model.pin(self._prompt_budget(model, self.instructions).prompt(view), ttl)

    def close(self) -> None:
        self._portal.run(self.aclose())
        self._portal.stop()

    async def aclose(self) -> None:
        self._active.clear()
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

    async def _invoke(
        self, given: Conversation | str | None, request: RunRequest | ResumeRequest, emit: Emit
    ) -> Result:
        """Claim the conversation, put the request in it, and run the loop."""
        if isinstance(given, str):
            conversation = await in_thread(lambda: Conversations().open(given))
        else:
            conversation = given or self._active.temporary()
        with conversation.claimed():
            decisions: dict[str, bool] = {}
            context = request.context
            if isinstance(request, ResumeRequest):
                known = self._active.current(conversation)
                kept = known.context if known.run is conversation.state.progress else None
                decisions = request.check(conversation, kept is not None)
                context = kept if context is None else context
            run = self._run_context(conversation, request, context, emit)
            instructions = await self._instructions_for(context)
            async with (
                self._resources.running() as model,
                self.registry.in_use(run),  # Outside `using`, which may end the cache.
                self._active.using(conversation) as cache,
            ):
                self._settings.budget.check(model)
                is_new = isinstance(request, RunRequest)
                async with tentatively(conversation, cache) if is_new else nullcontext():
                    remarks = await self._enter(conversation, request, model, run)
                    cache.context, state = context, conversation.state.progress
                    assert state
                    cache.run = state
                    toolset = self._toolset(model, state.allow)
                    budget = self._prompt_budget(model, instructions)
                    if toolset.selects:  # Which tools were chosen would tell of the request.
                        budget = replace(budget, private=True)
                    loop = AgentLoop(self._settings, conversation, cache, toolset, budget, run)
                    result = await loop.run(remarks, decisions)
                result = replace(result, files=await self.registry.take_files(conversation.session))
                self._active.watch(conversation, result)
                return result

    def _run_context(
        self,
        conversation: Conversation,
        request: RunRequest | ResumeRequest,
        context: object,
        emit: Emit,
    ) -> RunContext:
        options = request if isinstance(request, RunRequest) else conversation.state.progress
        assert options
        scope, parent = options.cache_scope, current_run.get(None)
        if scope is None and parent:  # A run that a tool starts works for the same user.
            scope = parent.cache_scope
        return RunContext(
            conversation.session,
            context=context,
            cache_scope=scope,
            priority=options.priority,
            emit=from_any_thread(emit),
            approve=self.approve,
            parent=parent,
        )

    async def _enter(
        self,
        conversation: Conversation,
        request: RunRequest | ResumeRequest,
        model: Model,
        run: RunContext,
    ) -> list[str]:
        """Add the request, and return what the model must be told before it."""
        if isinstance(request, ResumeRequest):
            return await self._active.stage_attachments(conversation, (), run)
        read = partial(request.read, model.takes)
        message, remarks, usage = await in_thread(read) if request.paths else read()
        for remark in remarks:
            run.notify(remark)
        remarks += await self._active.stage_attachments(conversation, request.paths, run)
        request.enter(conversation, message, usage)
        return remarks

    async def _instructions_for(self, context: object) -> str:
        if not callable(self._instructions):
            return self.instructions
        text = await call_sync_or_async(self._instructions, context)
        if not isinstance(text, str):
            raise ConfigError(f"The instructions function must return text, not {text!r:.80}.")
        return "\n\n".join(filter(None, [text, self.instructions]))

    def _prompt_budget(self, model: Model, instructions: str) -> PromptBudget:
        tokens = min(self._context_tokens or model.context_tokens, max_prompt_tokens(model))
        return PromptBudget(model, instructions, tokens, private=callable(self._instructions))

    def _toolset(self, model: Model, allow: Collection[str] | None) -> RunToolset:
        if self._selector is None:
            budget = self._prompt_budget(model, "")
            self._selector = ToolSelector(
                model.count_tool,
                budget.share(SHARES.tools),
                self._max_tools or min(50, max(8, budget.tokens // 800)),
                strict=bool(self._max_tools),
                min_odds=0 if self._max_tools else model.profile.min_tool_odds,
                embedder=self.embedder,
            )
        return RunToolset(self.registry, self._selector, allow)


def _check_count(name: str, value: object, most: float = float("inf")) -> None:
    if not isinstance(value, int) or not 1 <= value <= most:
        bound = "1 or more" if most == float("inf") else f"from 1 to {most}"
        raise ConfigError(f"{name} must be a whole number, {bound}, not {value!r}.")


def _ignore(event: Event) -> None:
    pass

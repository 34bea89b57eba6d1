"""`Agent`: a model, tools and settings. Each run goes through `loop.py`."""

import weakref
from collections.abc import AsyncGenerator, Collection, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from agent_runtime.context.conversation import Conversation
from agent_runtime.context.window import Window, hard_cap
from agent_runtime.errors import ConfigError
from agent_runtime.events import Emit, Event
from agent_runtime.loop import Progress, Run
from agent_runtime.messages import Prompt, Result, User
from agent_runtime.models.model import MAX_CALLS, Model, Pinning, Priority, Rules
from agent_runtime.output import output_for
from agent_runtime.portal import Portal
from agent_runtime.resources import ModelSource, Resources
from agent_runtime.streams import blocking, events_of
from agent_runtime.tools.catalogue import Catalogue, ToolLike
from agent_runtime.tools.executor import Approver
from agent_runtime.tools.offer import Offer
from agent_runtime.tools.picker import Picker
from agent_runtime.tools.tool import CallScope

if TYPE_CHECKING:
    from agent_runtime.tools.embeddings import EmbedderSource

_TOOLS_SHARE = 0.4
MAX_PAUSED = 1024


class RunOptions(TypedDict, total=False):
    conversation: Conversation | None
    context: object
    allow: Collection[str] | None
    priority: Priority


@dataclass
class _Task:
    """One request, which may take several sittings if it stops for approval."""

    conversation: Conversation
    lasting: bool
    context: object = None
    allow: Collection[str] | None = None
    priority: Priority = "interactive"
    progress: Progress = field(default_factory=Progress)
    result: Result | None = None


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
        embedder: "EmbedderSource" = None,
        context_tokens: int | None = None,
        approve: Approver | None = None,
    ) -> None:
        if tool_choice not in ("auto", "required"):
            raise ConfigError(f"tool_choice is 'auto' or 'required', not {tool_choice!r}.")
        _check_count("max_steps", max_steps)
        _check_count("max_parallel_calls", max_parallel_calls, MAX_CALLS)
        for name, value in (("max_tools", max_tools), ("context_tokens", context_tokens)):
            if value is not None:
                _check_count(name, value)
        self._output = output_for(output_type)
        self.instructions = "\n\n".join(filter(None, [instructions, self._output.guide]))
        self._rules = Rules(
            must_call=tool_choice == "required",
            max_calls=max_parallel_calls,
            answer=self._output.format,
        )
        self._max_steps, self._max_tools, self._context_tokens = (
            max_steps,
            max_tools,
            context_tokens,
        )
        self.embedder, self.approve = embedder, approve
        self.catalogue = Catalogue(tools)
        self._resources = Resources(model, self.catalogue)
        self._picker: Picker | None = None
        self._paused: dict[str, _Task] = {}
        self._portal = Portal("agent-runtime-agent")
        weakref.finalize(self, self._portal.stop).atexit = False

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        return self._portal.run(self.arun(prompt, **options))

    def stream(self, prompt: str, **options: Unpack[RunOptions]) -> Generator[Event]:
        return blocking(self.astream(prompt, **options), self._portal)

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        return await self._work(_new_task(prompt, **options), prompt, _ignore)

    def astream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        return events_of(partial(self._work, _new_task(prompt, **options), prompt))

    def resume(
        self, stopped: Result | Conversation, decisions: Mapping[str, bool] | bool
    ) -> Result:
        return self._portal.run(self.aresume(stopped, decisions))

    async def aresume(
        self, stopped: Result | Conversation, decisions: Mapping[str, bool] | bool
    ) -> Result:
        """Go on from a stop for approval, with a decision by call id, or one for all."""
        key = stopped.id if isinstance(stopped, Conversation) else stopped.conversation
        task = self._paused.get(key)
        if (
            not task
            or not task.result
            or (isinstance(stopped, Result) and stopped.pending != task.result.pending)
        ):
            raise ConfigError(
                "That run does not wait for approval here. It may have been resumed already."
            )
        pending = [call.id for call in task.result.pending]
        decided = (
            dict(decisions) if isinstance(decisions, Mapping) else dict.fromkeys(pending, decisions)
        )
        if not all(id in pending and isinstance(value, bool) for id, value in decided.items()):
            raise ConfigError(
                f"Give True or False for the pending calls' ids: {', '.join(pending)}."
            )
        return await self._work(task, decided, _ignore)

    def pin(self, document: str = "", *, ttl: float = 3600) -> str:
        return self._portal.run(self.apin(document, ttl=ttl))

    async def apin(self, document: str = "", *, ttl: float = 3600) -> str:
        """Keep the instructions and tools on disk for `ttl` seconds, as the model has read them.

        With `document`, also that start of a prompt. Returns a hash of the content.
        """
        async with self._resources.running() as model:
            if not isinstance(model, Pinning) or not 0 < ttl < 1e9:
                raise ConfigError(
                    "pin needs a model from load_model, and a positive ttl in seconds."
                )
            tools = await self._offer(model, None).for_request(document)
            return await model.pin(Prompt(self.instructions, tuple(tools), (User(document),)), ttl)

    def close(self) -> None:
        self._portal.run(self.aclose())
        self._portal.stop()

    async def aclose(self) -> None:
        self._paused.clear()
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

    async def _work(self, task: _Task, given: str | dict[str, bool], emit: Emit) -> Result:
        """Run from a prompt, or from decisions on pending calls."""
        session = task.conversation.id
        with task.conversation.claimed():
            if self._paused.pop(session, None) is not task and not isinstance(given, str):
                raise ConfigError("That run has been resumed already.")
            async with self._resources.running() as model:
                try:
                    run = self._new_run(model, task, emit)
                    result = await (
                        run.start(given) if isinstance(given, str) else run.resume(given)
                    )
                    task.result = replace(result, files=await self.catalogue.take_files(session))
                    if result.pending:
                        await self._pause(task)
                    return task.result
                finally:
                    if not task.lasting and session not in self._paused:
                        await self.catalogue.end_session(session)

    async def _pause(self, task: _Task) -> None:
        self._paused[task.conversation.id] = task
        if len(self._paused) > MAX_PAUSED:
            oldest = self._paused.pop(next(iter(self._paused)))
            if not oldest.lasting:
                await self.catalogue.end_session(oldest.conversation.id)

    def _new_run(self, model: Model, task: _Task, emit: Emit) -> Run:
        offer = self._offer(model, task.allow)
        window = Window(
            task.conversation,
            model,
            offer,
            self.instructions,
            self._budget(model),
            task.priority,
            emit,
        )
        rules = replace(self._rules, priority=task.priority)
        scope = CallScope(task.conversation.id, "", task.context)
        return Run(
            model,
            window,
            offer,
            rules,
            self._output,
            scope,
            self.approve,
            self._max_steps,
            emit,
            task.progress,
        )

    def _budget(self, model: Model) -> int:
        return min(self._context_tokens or model.context_tokens, hard_cap(model))

    def _offer(self, model: Model, allow: Collection[str] | None) -> Offer:
        if self._picker is None:
            budget = self._budget(model)
            most = self._max_tools or min(50, max(8, budget // 800))
            share = int(budget * _TOOLS_SHARE)
            self._picker = Picker(
                model.count_tool, share, most, strict=bool(self._max_tools), embedder=self.embedder
            )
        return Offer(self.catalogue, self._picker, allow)


def _new_task(prompt: str, **options: Unpack[RunOptions]) -> _Task:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(
            f"A run has no option {unknown.pop()!r}. "
            f"It has {', '.join(RunOptions.__annotations__)}."
        )
    conversation, priority = options.get("conversation"), options.get("priority", "interactive")
    if not isinstance(prompt, str) or not prompt.strip():
        raise ConfigError(f"The prompt must be text that is not empty, not {prompt!r:.80}.")
    if not isinstance(conversation, Conversation | None):
        raise ConfigError(f"conversation must be a Conversation(), not {conversation!r:.80}.")
    if priority not in ("interactive", "batch"):
        raise ConfigError(f"priority is 'interactive' or 'batch', not {priority!r}.")
    return _Task(
        conversation or Conversation(),
        bool(conversation),
        options.get("context"),
        options.get("allow"),
        priority,
    )


def _check_count(name: str, value: object, most: float = float("inf")) -> None:
    if not isinstance(value, int) or not 1 <= value <= most:
        bound = "1 or more" if most == float("inf") else f"from 1 to {most}"
        raise ConfigError(f"{name} must be a whole number, {bound}, not {value!r}.")


def _ignore(event: Event) -> None:
    pass

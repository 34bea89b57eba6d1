"""Runs the calls of one turn, each as soon as it is known."""

import asyncio
import contextvars
import copy
import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ToolError
from agent_runtime.events import CallEnd, CallStart, Emit
from agent_runtime.messages import Call
from agent_runtime.run import tracing
from agent_runtime.run_context import Approver, RunContext, current_run
from agent_runtime.tools.function import is_async
from agent_runtime.tools.results import call_function
from agent_runtime.tools.schema import argument_fault, coerce_arguments
from agent_runtime.tools.tool import Tool, ToolOutput

WAITING = "Not run: it needs approval, and has none yet."
_REFUSED = "Not run: the user did not approve it."
_INTERRUPTED = "Interrupted, so its outcome is unknown. It may or may not have taken effect."
_STILL_RUNNING = "It may still be running."
_CANCEL_SECONDS = 5.0


class ToolExecutor:
    """Whatever goes wrong in a call becomes that call's result."""

    def __init__(
        self,
        find: Callable[[str], Tool | None],
        scope: RunContext,
        approve: Approver | None,
        emit: Emit,
    ) -> None:
        self._find, self._scope, self._approve, self._emit = find, scope, approve, emit
        self._context = contextvars.copy_context()  # The run's span, and not the model's.
        self._tasks: list[asyncio.Task[None]] = []
        self._latest: dict[str, asyncio.Task[None]] = {}
        self.calls: list[Call] = []
        """In the order started. One that has not ended reads as interrupted."""
        self.waiting: set[str] = set()
        """The ids of the calls that need approval, with no one to ask."""

    def start(self, call: Call) -> None:
        if tool := self._find(call.name):
            call = replace(call, arguments=coerce_arguments(tool.parameters, call.arguments))
        call = replace(call, started=time.time())
        self.calls.append(replace(call, error=_INTERRUPTED))
        self._emit(CallStart(call))
        work = self._run(call, len(self._tasks), self._latest.get(call.name))
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.append(task)
        self._latest[call.name] = task

    async def wait(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        if running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=_CANCEL_SECONDS)
        self._emit = lambda _: None  # A call that ignores its cancellation ends unheard.

    async def _run(self, call: Call, index: int, previous: asyncio.Task[None] | None) -> None:
        """One whole call. A subclass may wrap it, as to record the call first."""
        current_run.set(self._scope)
        with tracing.tool(call) as traced:
            self.calls[index] = ended = await self._outcome(call, index, previous)
            traced(ended)
        self._emit(CallEnd(ended))

    async def _outcome(self, call: Call, index: int, previous: asyncio.Task[None] | None) -> Call:
        started = time.monotonic()
        try:
            tool = await self._admit(call, index, previous)
            started = time.monotonic()
            call = replace(call, started=time.time())
            result = await _invoke(tool, call.arguments)
        except ToolError as error:
            result = ToolOutput("", error=str(error))
        except BaseException as error:  # Even a tool's `sys.exit()` is only its result.
            if isinstance(error, KeyboardInterrupt) or self._tasks[index].cancelling():
                raise
            result = ToolOutput("", error=f"{type(error).__name__}: {error}".removesuffix(": "))
        seconds = time.monotonic() - started
        return replace(
            call, output=result.text, images=result.images, error=result.error, seconds=seconds
        )

    async def _admit(self, call: Call, index: int, previous: asyncio.Task[None] | None) -> Tool:
        if call.error:  # A server wrote it, and it is malformed or was not on offer.
            raise ToolError(call.error)
        tool = self._find(call.name)
        if tool is None:
            raise ToolError(f"There is no tool named {call.name!r}.")
        if tool.sequential and previous:
            await asyncio.wait([previous])
            if any(
                c.name == call.name and str(c.error).endswith(_STILL_RUNNING) for c in self.calls
            ):
                raise ToolError("Not run: an earlier call of this tool may not have ended.")
        if earlier := self._ahead_in_lane(tool, index):
            await asyncio.wait(earlier)
        if fault := argument_fault(tool.parameters, call.arguments):
            raise ToolError(f"Invalid arguments. {fault}")
        if tool.needs_approval or (tool.needs_approval is None and self._approve):
            if self._approve is None:
                self.waiting.add(call.id)
                raise ToolError(WAITING)
            decision = await _call(self._approve, call)
            if not isinstance(decision, bool):
                raise ToolError(f"Not run: approve gave {decision!r:.40}, not True or False.")
            if not decision:
                raise ToolError(_REFUSED)
        return tool

    def _ahead_in_lane(self, tool: Tool, index: int) -> list[asyncio.Task[None]]:
        """The earlier calls that must end before call `index` starts."""
        return [
            task
            for task, call in zip(self._tasks[:index], self.calls, strict=False)
            if tool.lane is not None
            and (other := self._find(call.name))
            and other.lane == tool.lane
            and not (other.read_only and tool.read_only)
        ]


async def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if is_async(function):
        return await function(*args, **kwargs)
    value = await in_thread(lambda: function(*args, **kwargs))
    return await value if inspect.isawaitable(value) else value


async def _invoke(tool: Tool, arguments: dict[str, Any]) -> ToolOutput:
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            # A copy, so that the record of the call does not change.
            return await call_function(tool.function, copy.deepcopy(arguments))
    except TimeoutError:
        if not limit.expired():
            raise
        fate = "It was cancelled." if is_async(tool.function) else _STILL_RUNNING
        raise ToolError(f"Timed out after {tool.timeout:g} s. {fate}") from None

"""Runs the calls of one turn, each as soon as it is known."""

import asyncio
import contextvars
import copy
import time
import uuid
from collections.abc import Callable
from dataclasses import replace

from agent_runtime.errors import Refusal, ToolError
from agent_runtime.events import CallEnd, CallStart
from agent_runtime.messages import Call, CallStatus
from agent_runtime.run.approval import ApprovalNeeded
from agent_runtime.run.guards.turn import Skip
from agent_runtime.run.hooks import HookChain
from agent_runtime.run_context import RunContext, current_run
from agent_runtime.tools.function import is_async
from agent_runtime.tools.results import call_function
from agent_runtime.tools.schema import argument_fault, coerce_arguments
from agent_runtime.tools.tool import Tool

_INTERRUPTED = "Interrupted, so its outcome is unknown. It may or may not have taken effect."
_CANCEL_SECONDS = 5.0


class _Held(Refusal):
    """The call must follow one that waits for approval."""


class ToolExecutor:
    """Runs one turn's calls concurrently. Whatever goes wrong in a call becomes its result.

    `record` hears of each call as it starts and ends, before the caller's event is sent.
    `before` replaces `hooks` ahead of a call, for calls that passed them before a pause.
    """

    def __init__(
        self,
        find: Callable[[str], Tool | None],
        run: RunContext,
        hooks: HookChain,
        record: Callable[[Call], object] = lambda _: None,
        before: HookChain | None = None,
    ) -> None:
        self._find, self._run = find, replace(run, turn=uuid.uuid4().hex)
        self._hooks, self._before, self._record = hooks, before or hooks, record
        self._context = contextvars.copy_context()  # So that spans nest in the run, not the turn.
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._closed = False
        self.calls: list[Call] = []
        """In the order started. One that has not ended reads as interrupted."""

    def start(self, call: Call) -> None:
        if tool := self._find(call.name):
            call = replace(call, arguments=coerce_arguments(tool.parameters, call.arguments))
        call = replace(call, started=time.time())
        self.calls.append(replace(call, error=_INTERRUPTED, status="interrupted"))
        self._record(self.calls[-1])
        self._run.emit(CallStart(call))
        work = self._complete(call, index := len(self.calls) - 1)
        self._tasks[index] = asyncio.create_task(work, context=self._context.copy())

    def keep(self, call: Call) -> None:
        """Give a call that still waits for approval its place, so that its lane waits too."""
        self.calls.append(call)

    async def wait(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def cancel(self) -> None:
        if running := [task for task in self._tasks.values() if task.cancel()]:
            await asyncio.wait(running, timeout=_CANCEL_SECONDS)
        self._closed = True  # A call that ignores its cancellation ends unreported.

    async def _complete(self, call: Call, index: int) -> None:
        current_run.set(self._run)
        with self._hooks.around(self._run, call):
            call = await self._outcome(call, index)
            if self._closed:
                return
            if call.status not in ("waiting", "held", "skipped"):
                call = await self._reviewed(call)
        self.calls[index] = call
        self._record(call)
        self._run.emit(CallEnd(call))

    async def _outcome(self, call: Call, index: int) -> Call:
        started = time.monotonic()
        try:
            tool = self._checked(call)
            async for changed in self._before.changes("before_call", self._run, call):
                self._checked(call := replace(call, arguments=changed.arguments))
            await self._wait_in_lane(tool, index)
            if self._run.budget and self._run.budget.expired:
                raise Refusal("the run's time was up.")
            started = time.monotonic()
            call = await _invoke(tool, replace(call, started=time.time()))
        except Refusal as refusal:
            statuses: dict[type, CallStatus] = {
                ApprovalNeeded: "waiting",
                _Held: "held",
                Skip: "skipped",
            }
            status = statuses.get(type(refusal), "refused")
            call = replace(call, error=f"Not run: {refusal}", status=status)
        except BaseException as error:  # Even a tool's `sys.exit()` is only its result.
            if isinstance(error, KeyboardInterrupt) or self._tasks[index].cancelling():
                raise
            call = replace(call, error=_described(error))
        return replace(call, seconds=time.monotonic() - started)

    async def _reviewed(self, call: Call) -> Call:
        """A result that a hook fails on is withheld, since the hook may be there to redact it."""
        try:
            changed = await self._hooks.apply("after_call", self._run, call)
        except Exception as error:
            reason = f"Its result is withheld: {_described(error)}"
            return replace(call, output="", images=(), error=reason)
        return changed if changed.id == call.id else replace(changed, id=call.id, step=call.step)

    def _checked(self, call: Call) -> Tool:
        if call.error:  # A server's model wrote it badly.
            raise ToolError(call.error)
        tool = self._find(call.name)
        if tool is None:
            raise ToolError(f"There is no tool named {call.name!r}.")
        if fault := argument_fault(tool.parameters, call.arguments):
            raise ToolError(f"Invalid arguments. {fault}")
        return tool

    async def _wait_in_lane(self, tool: Tool, index: int) -> None:
        """Wait for the earlier calls that this one must follow."""
        for n in range(index):
            other = self._find(self.calls[n].name)
            if other and _in_order(other, tool):
                if n in self._tasks:
                    await asyncio.wait([self._tasks[n]])
                if self.calls[n].status in ("waiting", "held"):
                    raise _Held("it follows a call that needs approval.")
                if self.calls[n].status == "timed_out" and not is_async(other.function):
                    raise Refusal("an earlier call of this tool may not have ended.")


def _in_order(first: Tool, second: Tool) -> bool:
    if first.name == second.name and first.sequential:
        return True
    shared = first.lane is not None and first.lane == second.lane
    return shared and not (first.read_only and second.read_only)


async def _invoke(tool: Tool, call: Call) -> Call:
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            # A copy, so that the record of the call does not change.
            result = await call_function(tool.function, copy.deepcopy(call.arguments))
    except TimeoutError:
        if not limit.expired():
            raise
        fate = "It was cancelled." if is_async(tool.function) else "It may still be running."
        return replace(
            call, error=f"Timed out after {tool.timeout:g} s. {fate}", status="timed_out"
        )
    return replace(call, output=result.text, images=result.images, error=result.error)


def _described(error: BaseException) -> str:
    if isinstance(error, ToolError | Refusal):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")

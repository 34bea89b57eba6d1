"""What a model call or a tool call can know about the run that it belongs to."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from agent_runtime.events import Emit, Event, Notice
from agent_runtime.messages import Call

Priority = Literal["interactive", "batch"]
Approver = Callable[[Call], bool | Awaitable[bool]]


def _ignore(event: Event) -> None:
    pass


@dataclass(frozen=True)
class RunContext:
    """Describes a run to its model calls, tool calls and hooks."""

    session: str = ""
    """Names the run's sandbox. The runs of one conversation share it."""
    turn: str = ""
    """Names the model turn. Its calls start in the order written."""
    context: object = None
    """The caller's own object, from `run(context=...)`."""
    cache_scope: str | None = None
    """Runs of different scopes share no KV cache past the instructions, tools and pins."""
    priority: Priority = "interactive"
    emit: Emit = _ignore
    """Sends an event to the caller. Any thread may call it."""

    def notify(self, text: str) -> None:
        """Send the caller a `notice` event."""
        self.emit(Notice(text))


NO_RUN = RunContext()
"""For a model or a tool that is called outside any run."""

current_run: ContextVar[RunContext] = ContextVar("current_run")
"""Set while a tool runs."""

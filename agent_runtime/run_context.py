"""What a model call or a tool call can know about the run that it belongs to."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agent_runtime.events import Emit, Event, Notice
from agent_runtime.messages import Call, Message, Prompt, ToolResultsMessage, UserMessage

if TYPE_CHECKING:
    from agent_runtime.run.budget import BudgetTracker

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
    approve: Approver | None = None
    budget: "BudgetTracker | None" = None
    """What the run has spent, and has left."""
    parent: "RunContext | None" = None
    """The run whose tool started this one."""
    render: Callable[[Prompt], str] = repr
    """Gives the exact text of a prompt, as the run's model reads it."""
    purpose: Literal["turn", "summary", "check"] = "turn"
    """What the model is being asked for."""
    messages: Sequence[Message] = field(default=(), repr=False)
    """The whole conversation so far."""
    start: int = 0
    """The position of the run's request in `messages`."""

    @property
    def request(self) -> str:
        """What the user asked for in this run."""
        asked = self.messages[self.start] if self.messages else None
        return asked.text if isinstance(asked, UserMessage) else ""

    @property
    def calls(self) -> list[Call]:
        """The run's calls so far, in the order written."""
        results = (m for m in self.messages[self.start :] if isinstance(m, ToolResultsMessage))
        return [call for message in results for call in message.calls]

    def notify(self, text: str) -> None:
        """Send the caller a `notice` event."""
        self.emit(Notice(text))


NO_RUN = RunContext()
"""For a model or a tool that is called outside any run."""

current_run: ContextVar[RunContext] = ContextVar("current_run")
"""Set while a tool runs."""

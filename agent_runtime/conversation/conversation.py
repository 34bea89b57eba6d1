"""A conversation: its messages, and the progress of its unfinished run."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent_runtime.errors import ConversationBusy
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Message,
    ToolResultsMessage,
    Usage,
)
from agent_runtime.run_context import Priority


@dataclass
class RunUsage:
    """What a run has spent so far."""

    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0


@dataclass
class RunState:
    """A run's progress, saved so that it can resume after an interruption or an approval."""

    request: int
    """The position of its request among the messages."""
    allow: list[str] | None = None
    priority: Priority = "interactive"
    has_context: bool = False
    step: int = 0
    spent: RunUsage = field(default_factory=RunUsage)
    struggling: bool = False
    cache_scope: str | None = None


@dataclass
class ConversationState:
    """What a conversation stores besides its messages."""

    summary: str = ""
    folded: int = 0
    """The summary replaces the messages before this position, except the one at `kept`."""
    kept: int = 0
    attached: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    """Each attachment's path, for the sandbox, with its size and modification time."""
    progress: RunState | None = None


class Conversation:
    """A history of messages, in memory. Runs that are given it continue it, one at a time."""

    _saved: int
    """How many leading messages are unchanged since the last save."""

    def __init__(self) -> None:
        self.id = self.session = uuid.uuid4().hex
        self.on_delete: list[Callable[[str], object]] = []
        """Called with the session when the conversation is deleted, to release its sandbox."""
        self._busy = threading.Lock()
        self._reset([], ConversationState())

    @property
    def summary(self) -> str:
        return self.state.summary

    @property
    def unfinished(self) -> bool:
        """Whether its last run was interrupted or awaits approval. `agent.resume` continues it."""
        return self.state.progress is not None

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for approval."""
        return [call for call in self.last_calls if call.status == "waiting" and self.unfinished]

    @property
    def last_calls(self) -> tuple[Call, ...]:
        """The calls of the last turn, if nothing has followed them."""
        last = self.messages[-1] if self.messages else None
        return last.calls if isinstance(last, ToolResultsMessage) else ()

    def add(self, message: Message) -> None:
        self.messages.append(message)

    def rewrite(self, position: int, *messages: Message) -> None:
        """Replace the messages from `position` on. No prompt may have shown them yet."""
        self.messages[position:] = messages
        self._saved = min(self._saved, position)

    def set_turn(self, position: int, reply: AssistantMessage, calls: Sequence[Call]) -> None:
        """Put the turn in progress at `position`, with the current state of its calls."""
        self.rewrite(position, reply)
        if calls:
            self.add(ToolResultsMessage(tuple(calls)))

    def update_call(self, call: Call) -> bool:
        """Replace the last turn's call of that id. Returns whether there is one."""
        calls = self.last_calls
        if found := any(known.id == call.id for known in calls):
            updated = tuple(call if known.id == call.id else known for known in calls)
            self.rewrite(len(self.messages) - 1, ToolResultsMessage(updated))
        return found

    async def save(self) -> None:
        """Write what has changed in one transaction. In memory, there is nothing to do."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Reserve the conversation for one run."""
        if not self._busy.acquire(blocking=False):
            raise ConversationBusy
        try:
            yield
        finally:
            self._busy.release()

    def _reset(self, messages: list[Message], state: ConversationState) -> None:
        self.messages = messages
        """Everything said, called and returned, never cut."""
        self.state = state
        self._saved = len(messages)

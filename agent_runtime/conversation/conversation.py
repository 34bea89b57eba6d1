"""A conversation: every message whole, and the shorter view that the model reads."""

import threading
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from agent_runtime.context.history import HistoryIndex
from agent_runtime.context.view import PromptView
from agent_runtime.errors import ConversationBusy
from agent_runtime.messages import Call, Message, ToolResultsMessage, UserMessage
from agent_runtime.run.budget import RunUsage
from agent_runtime.run_context import Priority


@dataclass
class RunState:
    """How far a run has come. One that is interrupted, or stops for approval, goes on from here."""

    request: int
    """The position of its request among the messages."""
    allow: list[str] | None = None
    priority: Priority = "interactive"
    has_context: bool = False
    step: int = 0
    spent: RunUsage = field(default_factory=RunUsage)
    waiting: list[str] = field(default_factory=list)
    struggling: bool = False


@dataclass
class ConversationState:
    """All besides its messages that a stored conversation keeps."""

    summary: str = ""
    folded: int = 0
    """The messages before this position have left the prompt, but for the one at `kept`."""
    kept: int = 0
    attached: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    """The paths of its attachments, for the sandbox, each with its `stamp`."""
    progress: RunState | None = None


class Conversation:
    """Runs that are given the same `Conversation` continue it, one at a time."""

    view: PromptView
    context: object
    """The caller's object for the run in progress, which is never stored."""
    _saved: int

    def __init__(self) -> None:
        self.id = self.session = uuid.uuid4().hex
        self.on_delete: list[Callable[[str], object]] = []
        """Each is given the session, to release what it kept for that."""
        self._busy = threading.Lock()
        self._begin([], ConversationState())

    @property
    def summary(self) -> str:
        return self.state.summary

    @property
    def unfinished(self) -> bool:
        """Its last run was interrupted or waits for approval. `agent.resume` goes on with it."""
        return self.state.progress is not None

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for approval."""
        progress, last = self.state.progress, self.messages[-1:]
        calls = last[0].calls if progress and isinstance(last[0], ToolResultsMessage) else ()
        return [call for call in calls if progress and call.id in progress.waiting]

    @property
    def request(self) -> UserMessage:
        """Of the run in progress."""
        assert self.state.progress
        request = self.messages[self.state.progress.request]
        assert isinstance(request, UserMessage)
        return request

    def add(self, message: Message) -> None:
        self.messages.append(message)

    def rewrite(self, position: int, *messages: Message) -> None:
        """Replace the messages from `position` on, which no prompt has shown."""
        self.messages[position:] = messages
        self._saved = min(self._saved, position)

    @asynccontextmanager
    async def tentatively(self) -> AsyncIterator[None]:
        """A request added here that gets no turn is forgotten, so a retry repeats nothing."""
        position, attached = len(self.messages), dict(self.state.attached)
        try:
            yield
        finally:
            if len(self.messages) == position + 1:
                self.rewrite(position)
                self.state.progress, self.state.attached, self.context = None, attached, None
                self.view, self.memory = self.view.before(position), HistoryIndex()
                await self.save()

    async def save(self) -> None:
        """Write what has changed, all or nothing, if the conversation is a stored one."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise ConversationBusy
        try:
            yield
        finally:
            self._busy.release()

    def _begin(self, messages: list[Message], state: ConversationState) -> None:
        self.messages = messages
        """Everything said, called and returned, never cut."""
        self.state, self.memory = state, HistoryIndex()
        self.view = PromptView()
        self.context = None
        self._saved = len(messages)

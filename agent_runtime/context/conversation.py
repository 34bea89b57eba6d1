"""A conversation: every message whole, and the shorter view that the model reads."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.messages import Message, ToolSpec, User

_RECAP = "Summary of our conversation so far:\n"


class Conversation:
    """Runs that are given the same `Conversation` continue it, one at a time."""

    def __init__(self) -> None:
        self.id = self.session = uuid.uuid4().hex
        self.messages: list[Message] = []
        """Everything said, called and returned, never cut."""
        self.recap: User | None = None
        """Stands in the prompt for the messages that have left `view`."""
        self.view: list[Message] = []
        self.tools: tuple[ToolSpec, ...] = ()
        """Those at the head of the prompt."""
        self.request = User("")
        self._busy = threading.Lock()

    @property
    def summary(self) -> str:
        return self.recap.text.removeprefix(_RECAP) if self.recap else ""

    @summary.setter
    def summary(self, text: str) -> None:
        self.recap = User(_RECAP + text)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise AgentRuntimeError(
                "This conversation is in use by another run. Wait for it to end."
            )
        try:
            yield
        finally:
            self._busy.release()

"""Orders the sandbox calls of one model turn."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from agent_runtime.sandbox.tools.shell import ShellState

_tickets = itertools.count(1)


@dataclass
class CallGroup:
    """Calls with no exclusive one between them. They start from the same shell state."""

    start: ShellState | None = None


class CallOrder:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self._calls: list[asyncio.Event] = []
        self._exclusive: list[asyncio.Event] = []
        self._batch = CallGroup()

    @asynccontextmanager
    async def place(self, exclusive: bool) -> AsyncIterator[tuple[int, CallGroup]]:
        """An exclusive call waits for all earlier calls, and holds back all later ones."""
        ticket, batch, done = next(_tickets), self._batch, asyncio.Event()
        earlier = list(self._calls if exclusive else self._exclusive)
        self._calls.append(done)
        if exclusive:
            self._exclusive.append(done)
            batch, self._batch = CallGroup(), CallGroup()
        try:
            for call in earlier:
                await call.wait()
            yield ticket, batch
        finally:
            done.set()

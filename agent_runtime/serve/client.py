"""One client's own: its requests in progress, its conversations and their sandboxes."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from agent_runtime._utils.portal import CLEANUP_SECONDS, in_thread
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import AgentRuntimeError, Overloaded
from agent_runtime.serve import limits
from agent_runtime.serve.service import SharedAgent

T = TypeVar("T")

STOPPING = "The server is stopping. Calls that had started may or may not have taken effect."


class ClientState:
    """One of `clients`. With `open_stored` its conversations are on disk, and else in memory."""

    def __init__(
        self,
        service: SharedAgent,
        clients: int = 1,
        open_stored: Callable[[str], Conversation] | None = None,
    ) -> None:
        self.service, self._open_stored = service, open_stored
        self._share = limits.running(clients)
        self.turn = asyncio.Semaphore(self._share)
        self._most_kept = limits.kept_sandboxes(clients)
        self._requests: dict[asyncio.Task[Any], int] = {}
        self._closed = False
        self._conversations: dict[str, Conversation] = {}
        self._kept = Counter[str]()
        """The requests now in each conversation that keeps its sandbox, least recent first."""
        self._unnamed = 0
        self._one_ended = asyncio.Event()
        self._lost = deque[str](maxlen=limits.CONVERSATIONS_IN_MEMORY)

    def start(self, work: Coroutine[Any, Any, T], size: int) -> asyncio.Task[T]:
        """Take on a request of `size` bytes, or refuse it at once."""
        if self._closed:
            work.close()
            raise AgentRuntimeError(STOPPING)
        count, held = len(self._requests), sum(self._requests.values())
        if count >= limits.QUEUE_REQUESTS or held + size > limits.QUEUE_BYTES:
            work.close()
            raise Overloaded(
                f"Nothing ran: this client's queue is full, with {count:,} requests of "
                f"{held:,} bytes in all. Try again when some have ended."
            )
        task = asyncio.create_task(work)
        self._requests[task] = size
        task.add_done_callback(self._requests.pop)
        return task

    async def close(self) -> None:
        self._closed = True
        if running := [task for task in self._requests if task.cancel()]:
            await asyncio.wait(running, timeout=CLEANUP_SECONDS)

    @asynccontextmanager
    async def conversation(self, name: str | None) -> AsyncIterator[Conversation]:
        """Wait for a turn. With no `name`, the conversation and its sandbox end with the block."""
        async with self.turn:
            try:
                async with self._keeping(name) if name else self._passing() as conversation:
                    yield conversation
            finally:
                self._one_ended.set()

    def take_notice(self, name: str | None) -> str | None:
        """Say once that a conversation has lost its sandbox."""
        if not name or name not in self._lost:
            return None
        self._lost.remove(name)
        return (
            f"Only the {self._most_kept} latest conversations keep a sandbox. "
            "If this one had one before this request, its files and variables are gone."
        )

    @asynccontextmanager
    async def _passing(self) -> AsyncIterator[Conversation]:
        await self._await_room(1)
        conversation = Conversation()
        self._unnamed += 1
        try:
            yield conversation
        finally:
            self._unnamed -= 1
            await self.service.agent.registry.end_session(conversation.session)

    @asynccontextmanager
    async def _keeping(self, name: str) -> AsyncIterator[Conversation]:
        conversation = await self._named(name)
        self._kept[name] = self._kept.pop(name, 0) + 1
        try:
            await self._await_room(0)
            yield conversation
        finally:
            self._kept[name] -= 1

    async def _await_room(self, more: int) -> None:
        """Idle conversations hold containers too. A burst waits, so that it costs them no files."""
        await self._release_oldest()
        while self.service.has_sandbox and len(self._kept) + self._unnamed + more > self._share:
            self._one_ended.clear()
            await self._one_ended.wait()
            await self._release_oldest()

    async def _named(self, name: str) -> Conversation:
        if name not in self._conversations:
            if len(self._conversations) >= limits.CONVERSATIONS_IN_MEMORY:
                raise Overloaded(
                    f"This client has {len(self._conversations):,} conversations in memory, which "
                    "is the limit. Continue one of them, give none, or restart the server."
                )
            stored = self._open_stored
            opened = await in_thread(lambda: stored(name)) if stored else Conversation()
            self._conversations.setdefault(name, opened)
        return self._conversations[name]

    async def _release_oldest(self) -> None:
        while len(self._kept) > self._most_kept:
            name = next((name for name, users in self._kept.items() if not users), None)
            if name is None:
                return
            conversation = self._conversations[name]
            del self._kept[name]
            if name not in self._lost:
                self._lost.append(name)
            if self._open_stored or not conversation.messages:
                del self._conversations[name]
            await self.service.agent.registry.end_session(conversation.session)

"""The state of one client: its requests in progress and its conversations."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from agent_runtime._utils.portal import CLEANUP_SECONDS, in_thread
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import AgentRuntimeError, Overloaded
from agent_runtime.run_context import RunContext
from agent_runtime.serve import limits
from agent_runtime.serve.service import SharedAgent

T = TypeVar("T")

STOPPING = "The server is stopping. Calls that had started may or may not have taken effect."


class ClientState:
    """Limits one client's requests, and keeps its conversations apart from other clients'.

    `scope` names the client as a cache scope, for the model's KV cache and for the sandbox. With
    `open_stored` its conversations are on disk, and otherwise in memory.
    """

    def __init__(
        self,
        service: SharedAgent,
        scope: str,
        open_stored: Callable[[str], Conversation] | None = None,
    ) -> None:
        self.service, self.scope, self._open_stored = service, scope, open_stored
        self.slots = asyncio.Semaphore(limits.running(len(service.scopes)))
        self._requests: dict[asyncio.Task[Any], int] = {}
        self._closed = False
        self._in_memory: dict[str, Conversation] = {}
        self._users = Counter[str]()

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
        """Wait for a slot. With no `name`, the conversation and its sandbox end with the block."""
        registry = self.service.agent.registry
        async with (
            self.slots,
            self._named(name) if name else nullcontext(Conversation()) as conversation,
            registry.in_use(RunContext(conversation.session, cache_scope=self.scope)),
        ):
            try:
                yield conversation
            finally:
                if not name:
                    await registry.end_session(conversation.session)

    @asynccontextmanager
    async def _named(self, name: str) -> AsyncIterator[Conversation]:
        if self._open_stored:
            conversation = await in_thread(partial(self._open_stored, name))
        elif name in self._in_memory or len(self._in_memory) < limits.CONVERSATIONS_IN_MEMORY:
            conversation = self._in_memory.setdefault(name, Conversation())
        else:
            raise Overloaded(
                f"This client has {len(self._in_memory):,} conversations in memory, which is the "
                "limit. Continue one of them, give none, or restart the server."
            )
        # By name, so that the sandbox is found again after this object has been dropped.
        conversation.session = f"{self.scope}/{name}"
        self._users[name] += 1
        try:
            yield conversation
        finally:
            self._users -= Counter([name])
            if name not in self._users and not conversation.messages:
                self._in_memory.pop(name, None)

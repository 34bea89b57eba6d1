"""The conversations that an agent keeps in memory, and their places in its sandbox."""

import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from weakref import WeakSet, ref

from agent_runtime._utils.files import stamp
from agent_runtime._utils.portal import services
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.conversation.stored import StoredConversation
from agent_runtime.errors import SandboxError
from agent_runtime.events import Emit, Notice
from agent_runtime.messages import Result, ToolResultsMessage
from agent_runtime.tools.registry import ToolRegistry

MAX_PAUSED = 1024
MAX_RECENT = 128
ABANDONED_SECONDS = 3600
_NAMED = 20


class Sessions:
    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry
        self._passing, self._met = WeakSet[Conversation](), WeakSet[Conversation]()
        self._paused: dict[Conversation, None] = {}
        self._stops: dict[Conversation, tuple[float, ref[Result]]] = {}
        """When each paused one stopped, and the result that would resume it."""
        self._recent: dict[Conversation, None] = {}
        """Stored ones that would otherwise be read again, and lose their KV cache, for each run."""
        self._lock = threading.Lock()

    def passing(self) -> Conversation:
        """One for a run that was given none. Its sandbox ends with the run."""
        self._passing.add(conversation := Conversation())
        return conversation

    def paused(self, stopped: Result) -> Conversation | None:
        """Several stores may use one id, but no two calls do."""
        ids = [call.id for call in stopped.pending]
        with self._lock:
            named = (c for c in self._paused if c.id == stopped.conversation)
            return next((c for c in named if [call.id for call in c.pending] == ids), None)

    def watch(self, conversation: Conversation, result: Result) -> Result:
        if result.pending:
            with self._lock:
                self._stops[conversation] = time.monotonic(), ref(result)
        return result

    def clear(self) -> None:
        with self._lock:
            self._paused.clear()
            self._stops.clear()
            self._recent.clear()
            self._met.clear()

    @asynccontextmanager
    async def using(self, conversation: Conversation) -> AsyncIterator[None]:
        with self._lock:
            self._stops.pop(conversation, None)
        try:
            yield
        finally:
            with self._lock:
                _keep(
                    self._recent,
                    conversation,
                    isinstance(conversation, StoredConversation),
                    MAX_RECENT,
                )
                left = _keep(self._paused, conversation, bool(conversation.pending), MAX_PAUSED)
                left += self._abandoned()
                for one in left:
                    self._paused.pop(one, None)
                    self._stops.pop(one, None)
            for one in left:
                if one in self._passing:
                    await self._registry.end_session(one.session)

    async def furnish(
        self, conversation: Conversation, paths: Sequence[Path], emit: Emit
    ) -> list[str]:
        """Put new and earlier attachments in the sandbox. Returns what the model must know."""
        if conversation not in self._met:  # Its earlier calls ran in another sandbox.
            self._met.add(conversation)
            if isinstance(conversation, StoredConversation):
                conversation.on_delete.append(partial(_end_soon, self._registry))
            results = (m for m in conversation.messages if isinstance(m, ToolResultsMessage))
            used = {call.name for message in results for call in message.calls}
            await self._registry.rejoin(conversation.session, used)
        earlier = [
            Path(p) for p, was in conversation.state.attached.items() if stamp(Path(p)) == was
        ]
        inside: list[str] = []
        for path in dict.fromkeys([*earlier, *paths]):
            try:
                inside += await self._registry.put_files(conversation.session, [path])
            except SandboxError as error:
                if path in paths:
                    emit(Notice(f"{path.name} is not in the sandbox. {error}"))
        more = f" and {len(inside) - _NAMED} more" * (len(inside) > _NAMED)
        return [f"Read-only in the sandbox: {', '.join(inside[:_NAMED])}{more}"] * bool(inside)

    def _abandoned(self) -> list[Conversation]:
        """Those whose result no one holds. The wait is for a caller who kept only a copy."""
        old = time.monotonic() - ABANDONED_SECONDS
        return [c for c, (since, result) in self._stops.items() if since < old and not result()]


def _end_soon(registry: ToolRegistry, session: str) -> None:
    services.submit(registry.end_session(session))


def _keep(
    kept: dict[Conversation, None], conversation: Conversation, wanted: bool, most: int
) -> list[Conversation]:
    """Keep `conversation` as the newest, or not at all. Returns any that is no longer kept."""
    kept.pop(conversation, None)
    if not wanted:
        return [conversation]
    kept[conversation] = None
    if len(kept) <= most:
        return []
    del kept[oldest := next(iter(kept))]
    return [oldest]

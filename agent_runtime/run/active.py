"""What an agent keeps in memory for each conversation, and when it lets go of it."""

import copy
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet, ref

from agent_runtime._utils.files import stamp
from agent_runtime._utils.portal import services
from agent_runtime.context.history import HistoryIndex
from agent_runtime.context.view import PromptView, Summary
from agent_runtime.conversation.conversation import Conversation, RunState
from agent_runtime.conversation.stored import StoredConversation
from agent_runtime.errors import SandboxError
from agent_runtime.messages import Message, Result, ToolResultsMessage
from agent_runtime.run_context import RunContext
from agent_runtime.tools.registry import ToolRegistry

MAX_PAUSED = 1024
MAX_RECENT = 128
ABANDONED_SECONDS = 3600
_MAX_NAMED = 20


@dataclass
class ConversationCache:
    """The parts of a conversation that are never stored."""

    messages: list[Message]
    """The list that `view` and `history` were made from."""
    view: PromptView
    history: HistoryIndex = field(default_factory=HistoryIndex)
    context: object = None
    """The caller's object for the unfinished run."""
    run: RunState | None = None
    """The run that `context` belongs to. Another agent may have begun a new one since."""


class ActiveConversations:
    """Holds each conversation's cache, keeps paused runs alive, and ends the others' sandboxes."""

    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry
        self._caches = WeakKeyDictionary[Conversation, ConversationCache]()
        self._temporary = WeakSet[Conversation]()
        self._paused: dict[Conversation, None] = {}
        self._stops: dict[Conversation, tuple[float, ref[Result]]] = {}
        """When each paused run stopped, and the result that would resume it."""
        self._recent: dict[Conversation, None] = {}
        """Stored conversations, kept so that each run need not read and encode them again."""
        self._lock = threading.Lock()

    def temporary(self) -> Conversation:
        """A conversation for a run that was given none. Its sandbox ends with the run."""
        self._temporary.add(conversation := Conversation())
        return conversation

    def paused(self, stopped: Result) -> Conversation | None:
        """Match by pending call ids, since conversation ids can repeat across stores."""
        ids = [call.id for call in stopped.pending]
        with self._lock:
            named = (c for c in self._paused if c.id == stopped.conversation)
            return next((c for c in named if [call.id for call in c.pending] == ids), None)

    def watch(self, conversation: Conversation, result: Result) -> None:
        """Keep a paused run for as long as someone holds its result."""
        if result.pending:
            with self._lock:
                self._stops[conversation] = time.monotonic(), ref(result)

    def clear(self) -> None:
        with self._lock:
            for kept in (self._paused, self._stops, self._recent, self._caches):
                kept.clear()

    def current(self, conversation: Conversation) -> ConversationCache:
        """Its cache, made anew if another agent or process has rewritten its prompt."""
        state, known = conversation.state, self._caches.get(conversation)
        summary = Summary(state.summary, state.folded, state.kept)
        if known and known.messages is conversation.messages and known.view.summary == summary:
            return known
        return ConversationCache(conversation.messages, PromptView(summary=summary))

    @asynccontextmanager
    async def using(self, conversation: Conversation) -> AsyncIterator[ConversationCache]:
        with self._lock:
            self._stops.pop(conversation, None)
            is_new = conversation not in self._caches
            self._caches[conversation] = cache = self.current(conversation)
        try:
            if is_new:
                await self._introduce(conversation)
            yield cache
        finally:
            for done in self._release(conversation):
                if done in self._temporary:
                    await self._registry.end_session(done.session)

    async def stage_attachments(
        self, conversation: Conversation, paths: Sequence[Path], run: RunContext
    ) -> list[str]:
        """Put new and earlier attachments in the sandbox. Returns what the model must know."""
        attached = conversation.state.attached
        unchanged = [Path(p) for p, was in attached.items() if stamp(Path(p)) == was]
        inside: list[str] = []
        for path in dict.fromkeys([*unchanged, *paths]):
            try:
                inside += await self._registry.put_files(conversation.session, [path])
            except SandboxError as error:
                if path in paths:
                    run.notify(f"{path.name} is not in the sandbox. {error}")
        if not inside:
            return []
        more = f" and {len(inside) - _MAX_NAMED} more" if len(inside) > _MAX_NAMED else ""
        return [f"Read-only in the sandbox: {', '.join(inside[:_MAX_NAMED])}{more}"]

    async def _introduce(self, conversation: Conversation) -> None:
        """Tell the tool sources that its earlier calls, if any, ran somewhere else."""
        if isinstance(conversation, StoredConversation):
            conversation.on_delete.append(partial(_end_soon, self._registry))
        results = (m for m in conversation.messages if isinstance(m, ToolResultsMessage))
        used = {call.name for message in results for call in message.calls}
        await self._registry.rejoin(conversation.session, used)

    def _release(self, conversation: Conversation) -> list[Conversation]:
        """Returns the conversations that no run will resume from memory."""
        with self._lock:
            is_stored = isinstance(conversation, StoredConversation)
            _keep(self._recent, conversation, is_stored, MAX_RECENT)
            done = _keep(self._paused, conversation, bool(conversation.pending), MAX_PAUSED)
            # The wait is for a caller who kept only a copy of the result.
            old = time.monotonic() - ABANDONED_SECONDS
            done += [
                c for c, (since, result) in self._stops.items() if since < old and not result()
            ]
            for one in done:
                self._paused.pop(one, None)
                self._stops.pop(one, None)
        return done


@asynccontextmanager
async def tentatively(conversation: Conversation, cache: ConversationCache) -> AsyncIterator[None]:
    """Undo a request that is added here and gets no turn, so that it changes nothing."""
    position, state = len(conversation.messages), copy.deepcopy(conversation.state)
    state.progress = conversation.state.progress  # The cache knows it by identity.
    view, context, run = cache.view, cache.context, cache.run
    try:
        yield
    finally:
        if len(conversation.messages) == position + 1:
            conversation.rewrite(position)
            conversation.state, cache.run = state, run
            cache.view, cache.context, cache.history = view, context, HistoryIndex()
            await conversation.save()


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

"""Gives each session a container, and decides which one gives way when all are taken."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.backends.backend import SandboxBackend
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.settings import SandboxSettings
from agent_runtime.sandbox.tools.files import ContainerFiles
from agent_runtime.sandbox.tools.python import PythonKernel
from agent_runtime.sandbox.tools.shell import Shell
from agent_runtime.sandbox.tools.terminal import InteractiveShell

BURST_SHARE = 0.25
"""With this share of the containers busy, a session waits for one in place of evicting more."""
STALLED_SECONDS = 10.0
"""It evicts an idle one after all, if none has come free for this long."""
_MAX_LOST = 100_000


class SandboxState:
    """A container, and the state that calls keep in it."""

    def __init__(self, container: Container, settings: SandboxSettings, scope: str | None) -> None:
        self.container, self.scope = container, scope
        self.shell = Shell(container)
        self.python = PythonKernel(container)
        self.terminal = InteractiveShell(container)
        tracked = not (settings.workspace or container.launch.borrowed)
        self.files = ContainerFiles(container, tracked)
        self.attached: set[str] = set()
        self.attaching = asyncio.Lock()
        self.remarks: list[str] = []
        """What the next result must tell the model."""
        self.calls = 0
        self.idle_timer: asyncio.TimerHandle | None = None


class ContainerPool:
    """Keeps up to `max_containers` for sessions, and one more started ahead of need.

    A session is idle when it has no run and no call. The oldest idle one loses its container to a
    session that needs one, but never to a cache scope that would then hold more than its own.
    """

    def __init__(self, backend: SandboxBackend, settings: SandboxSettings) -> None:
        self._backend, self._settings = backend, settings
        self._boxes: dict[str, SandboxState] = {}
        """By session, the least recently used first."""
        self._busy = Counter[str]()
        self._quotas: dict[str | None, int] = {}
        self._lost: dict[str, None] = {}
        """Sessions that have lost a container, and have not been told."""
        self._freed = asyncio.Event()
        self._freed_at: dict[str | None, float] = {}
        self._closes = 0
        self._spare: Container | None = None
        self._closing: set[asyncio.Task[None]] = set()

    def reserve(self, scopes: Collection[str]) -> None:
        """Split the containers evenly. Each scope then waits for, and evicts, only its own."""
        quota = max(1, self._settings.max_containers // len(scopes))
        self._quotas |= dict.fromkeys(scopes, quota)

    def start_spare(self) -> None:
        self._spare = self._spare or self._start()

    def holds(self, session: str) -> bool:
        return session in self._boxes and self._boxes[session].container.alive

    @contextmanager
    def busy(self, session: str) -> Iterator[None]:
        """Keep the session's container from being evicted."""
        self._busy[session] += 1
        try:
            yield
        finally:
            self._busy[session] -= 1
            if not self._busy[session]:
                del self._busy[session]
                if box := self._boxes.pop(session, None):
                    self._boxes[session] = box
                    self._wake(box)

    @asynccontextmanager
    async def lease(
        self, session: str, scope: str | None, *, shared: bool
    ) -> AsyncIterator[SandboxState]:
        """The session's container, which may still be starting. A `shared` one is never closed."""
        with self.busy(session):
            if not self.holds(session):
                await self._acquire(session, scope, shared)
            box = self._boxes[session]
            if box.idle_timer:
                box.idle_timer.cancel()
            box.calls += 1
            try:
                yield box
            finally:
                box.calls -= 1
                if not box.calls and not shared and self._boxes.get(session) is box:
                    later = asyncio.get_running_loop().call_later
                    box.idle_timer = later(self._settings.idle_timeout, self._drop, session)

    def mark_lost(self, session: str) -> None:
        """If the session has no container now, its next one says that the earlier one is gone."""
        if session not in self._boxes:
            self._lost[session] = None
            if len(self._lost) > _MAX_LOST:
                del self._lost[next(iter(self._lost))]

    def end(self, session: str) -> None:
        """Close the session's container in the background, as a run should not wait for that."""
        self._drop(session)
        self._lost.pop(session, None)

    async def close(self) -> None:
        for session in [*self._boxes, *self._lost]:
            self.end(session)
        self._quotas.clear()
        self._closes += 1
        if self._spare:
            self._retire(self._spare)
            self._spare = None
        if self._closing:
            await asyncio.wait(self._closing)

    async def _acquire(self, session: str, scope: str | None, shared: bool) -> None:
        began, closes = time.monotonic(), self._closes
        while not self.holds(session):
            if closes != self._closes:
                raise SandboxError("The sandbox was closed.")
            for dead in [name for name in self._boxes if not self.holds(name)]:
                self._drop(dead)
            waited = time.monotonic() - max(began, self._freed_at.get(self._group(scope), 0))
            if shared or self._make_room(scope, stalled=waited >= STALLED_SECONDS):
                self._boxes[session] = self._claim(session, scope)
                if not shared:
                    self.start_spare()
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(STALLED_SECONDS - waited % STALLED_SECONDS):
                    await self._freed.wait()

    def _group(self, scope: str | None) -> str | None:
        """Scopes with no quota of their own share the limit, as the group None."""
        return scope if scope in self._quotas else None

    def _make_room(self, scope: str | None, *, stalled: bool) -> bool:
        """Whether `scope` may start a container now, after an eviction if need be."""
        group = self._group(scope)
        limit = self._quotas.get(group, self._settings.max_containers)
        rivals = {name: box for name, box in self._boxes.items() if self._group(box.scope) == group}
        if len(rivals) < limit:
            return True
        idle = [name for name in rivals if name not in self._busy]
        if not stalled and len(rivals) - len(idle) >= limit * BURST_SHARE:
            return False
        held = Counter([scope, *(box.scope for box in rivals.values())])
        # Of equals, `max` takes the first, which is the oldest.
        victim = max(idle, key=lambda name: held[rivals[name].scope], default=None)
        if victim is None or held[rivals[victim].scope] < held[scope]:
            return False
        self._drop(victim, wake=False)
        if stalled:
            self._freed_at[group] = time.monotonic()
        return True

    def _claim(self, session: str, scope: str | None) -> SandboxState:
        spare, self._spare = self._spare, None
        if spare and not spare.alive:
            self._retire(spare)
        box = SandboxState(spare if spare and spare.alive else self._start(), self._settings, scope)
        if session in self._lost:
            del self._lost[session]
            box.remarks.append(self._what_is_gone(box.container))
        return box

    def _what_is_gone(self, container: Container) -> str:
        if container.launch.borrowed:
            return "The shell restarted: its directory and variables are reset. Files remain."
        files = "files outside /workspace" if self._settings.workspace else "files"
        return f"The sandbox restarted: its variables, processes and {files} are gone."

    def _start(self) -> Container:
        return self._backend.start(self._settings, f"agent-runtime-{uuid.uuid4().hex[:12]}")

    def _drop(self, session: str, *, wake: bool = True) -> None:
        if box := self._boxes.pop(session, None):
            if box.idle_timer:
                box.idle_timer.cancel()
            if box.container.started or box.remarks:
                self.mark_lost(session)
            self._retire(box.container)
            if wake:
                self._wake(box)

    def _wake(self, freed: SandboxState) -> None:
        """Let the sessions that wait try again, in the order in which they came."""
        self._freed_at[self._group(freed.scope)] = time.monotonic()
        self._freed.set()
        self._freed.clear()

    def _retire(self, container: Container) -> None:
        task = asyncio.create_task(container.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

"""Gives each call its container and its place in the turn. All of this runs on `services`."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.files import Files
from agent_runtime._utils.portal import in_thread_shielded
from agent_runtime.errors import SandboxError
from agent_runtime.run_context import RunContext
from agent_runtime.sandbox.attachments import SessionAttachments
from agent_runtime.sandbox.backends.backend import SandboxBackend
from agent_runtime.sandbox.host import log
from agent_runtime.sandbox.pool import ContainerPool, SandboxState
from agent_runtime.sandbox.settings import SandboxSettings
from agent_runtime.sandbox.tools.definitions import CallContext
from agent_runtime.sandbox.tools.shell import ShellState
from agent_runtime.sandbox.workspace import shared_with_sandbox

_SHARED = "\0shared"
_NAMED_FILES = 10
_call_numbers = itertools.count(1)


@dataclass
class _CallGroup:
    """Calls with no exclusive one between them. They start from the same shell state."""

    start: ShellState | None = None


class _CallOrder:
    """Orders the sandbox calls of one model turn."""

    def __init__(self, turn: str) -> None:
        self.turn = turn
        self._calls: list[asyncio.Event] = []
        self._exclusive: list[asyncio.Event] = []
        self._group = _CallGroup()

    @asynccontextmanager
    async def place(self, exclusive: bool) -> AsyncIterator[tuple[int, _CallGroup]]:
        """An exclusive call waits for all earlier calls, and holds back all later ones."""
        number, group, done = next(_call_numbers), self._group, asyncio.Event()
        earlier = list(self._calls if exclusive else self._exclusive)
        self._calls.append(done)
        if exclusive:
            self._exclusive.append(done)
            group, self._group = _CallGroup(), _CallGroup()
        try:
            for call in earlier:
                await call.wait()
            yield number, group
        finally:
            done.set()


class SandboxSessions:
    """Runs the calls of sessions, which have a container each, or share one after `enter`."""

    def __init__(self, backend: SandboxBackend, settings: SandboxSettings) -> None:
        self._backend, self._settings = backend, settings
        self._pool = ContainerPool(backend, settings)
        self._runs: dict[str, list[RunContext]] = {}
        self._orders: dict[str, _CallOrder] = {}
        """For each session that has made a call since its files were last taken."""
        self._attachments: dict[str, SessionAttachments] = {}
        self._workspace_access = ExitStack()
        self._lifetime = asyncio.Lock()
        self._tracks_files = False
        self._opened = 0
        self._entered = 0

    async def open(self) -> None:
        async with self._lifetime:
            if not self._opened:
                await self._backend.prepare(self._settings)
                if self._settings.workspace:
                    access = shared_with_sandbox(self._settings.workspace, self._settings.read_only)
                    await in_thread_shielded(lambda: self._workspace_access.enter_context(access))
                self._pool.start_spare()
            self._opened += 1

    async def close(self) -> None:
        async with self._lifetime:
            self._opened = max(0, self._opened - 1)
            if not self._opened:
                self._orders.clear()
                self._attachments.clear()
                await self._pool.close()
                if self._settings.workspace:
                    await in_thread_shielded(self._workspace_access.close)

    async def enter(self) -> None:
        await self.open()
        self._entered += 1
        try:
            async with self.call(None):
                pass
        except BaseException:
            await self.exit()
            raise

    async def exit(self) -> None:
        self._entered -= 1
        if not self._entered:
            await self.end_session(_SHARED)
        await self.close()

    async def reserve(self, scopes: Collection[str]) -> None:
        self._pool.reserve(scopes)

    async def begin_run(self, run: RunContext, cleanup: ExitStack) -> None:
        """Keep the run's session busy, until `cleanup` is closed on this loop."""
        cleanup.enter_context(self._pool.busy(run.session))
        self._runs.setdefault(run.session, []).append(run)
        cleanup.callback(self._end_run, run)

    @asynccontextmanager
    async def call(
        self, run: RunContext | None, exclusive: bool = False
    ) -> AsyncIterator[CallContext]:
        """Take a place in the turn. Nothing waits before that, so the calls' order holds."""
        self._check_open(run)
        order = _CallOrder(run.turn if run else "")
        if run:
            if run.session not in self._orders or self._orders[run.session].turn != run.turn:
                self._orders[run.session] = order
            order = self._orders[run.session]
        async with order.place(exclusive) as (number, group), self._lease(run) as box:
            group.start = group.start or box.shell.state
            yield CallContext(box, group.start, number, self._settings.timeout)

    async def end_session(self, session: str) -> None:
        self._orders.pop(session, None)
        self._attachments.pop(session, None)
        self._pool.end(session)

    async def mark_lost(self, session: str) -> None:
        self._pool.mark_lost(self._key(session))

    async def put_files(self, session: str, paths: Sequence[Path]) -> list[str]:
        async with self._lease(self._run_of(session)) as box:
            attachments = self._attachments.setdefault(self._key(session), SessionAttachments())
            return await attachments.add(box, paths)

    async def take_files(self, session: str) -> Files:
        """Files that are lost or left out get a notice, since the run's answer still stands."""
        if not self._orders.pop(session, None) or not self._tracks_files:
            return Files()
        run = self._run_of(session)
        try:
            if not self._pool.holds(self._key(session)):
                raise SandboxError("Its container is gone.")
            async with self._lease(run) as box:
                files = await box.files.made()
        except SandboxError as error:
            log.warning(notice := f"The files that the run made in the sandbox are lost. {error}")
            run.notify(notice)
            return Files()
        if left := files.left_out:
            names = ", ".join(map(repr, left[:_NAMED_FILES]))
            more = f" and {len(left) - _NAMED_FILES:,} more" if len(left) > _NAMED_FILES else ""
            notice = f"Too large or too many, so not among the run's files: {names}{more}."
            box.remarks.append(notice)
            run.notify(notice)
        return files

    @asynccontextmanager
    async def _lease(self, run: RunContext | None) -> AsyncIterator[SandboxState]:
        self._check_open(run)
        key, scope = (self._key(run.session), run.cache_scope) if run else (_SHARED, None)
        async with self._pool.lease(key, scope, shared=key == _SHARED) as box:
            await box.container.ready()
            self._tracks_files = box.files.tracked
            if key in self._attachments:
                await self._attachments[key].restore(box)
            yield box

    def _check_open(self, run: RunContext | None) -> None:
        if not (self._opened if run else self._entered):
            raise SandboxError("The sandbox is not open. Use it inside `with Sandbox() as box:`.")

    def _run_of(self, session: str) -> RunContext:
        return self._runs[session][-1] if session in self._runs else RunContext(session)

    def _end_run(self, run: RunContext) -> None:
        runs = self._runs[run.session]
        runs[:] = [other for other in runs if other is not run]
        if not runs:
            del self._runs[run.session]
            self._orders.pop(run.session, None)

    def _key(self, session: str) -> str:
        return _SHARED if self._entered else session

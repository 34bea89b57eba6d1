"""Gives each call its container and its place in the turn. All of this runs on `services`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from agent_runtime._utils.files import Files
from agent_runtime.errors import SandboxError
from agent_runtime.run_context import RunContext
from agent_runtime.sandbox.attachments import SessionAttachments
from agent_runtime.sandbox.backends.choose import SandboxBackend
from agent_runtime.sandbox.order import CallOrder
from agent_runtime.sandbox.pool import ContainerPool
from agent_runtime.sandbox.settings import SandboxSettings
from agent_runtime.sandbox.tools.definitions import CallContext

_SHARED = "\0shared"


class SessionManager:
    """Sessions have a container each, but share one between `enter` and `exit`."""

    def __init__(self, backend: SandboxBackend, settings: SandboxSettings) -> None:
        self._backend, self._settings = backend, settings
        self._pool = ContainerPool(backend, settings)
        self._turns: dict[str, CallOrder] = {}
        self._given: dict[str, SessionAttachments] = {}
        self._lifetime = asyncio.Lock()
        self._opened = 0
        self._entered = 0

    async def open(self) -> None:
        async with self._lifetime:
            if not self._opened:
                await self._backend.prepare(self._settings)
                self._pool.start_spare()
            self._opened += 1

    async def close(self) -> None:
        async with self._lifetime:
            self._opened = max(0, self._opened - 1)
            if not self._opened:
                self._turns.clear()
                self._given.clear()
                await self._pool.close()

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
            self._pool.end(_SHARED)
            self._given.pop(_SHARED, None)
        await self.close()

    @asynccontextmanager
    async def call(
        self, scope: RunContext | None, exclusive: bool = False
    ) -> AsyncIterator[CallContext]:
        """Take a place in the turn. Nothing waits before that, so the calls' order holds."""
        if not (self._opened if scope else self._entered):
            raise SandboxError("The sandbox is not open. Use it inside `with Sandbox() as box:`.")
        turn = CallOrder(scope.turn if scope else "")
        if scope:
            if scope.session not in self._turns or self._turns[scope.session].name != scope.turn:
                self._turns[scope.session] = turn
            turn = self._turns[scope.session]
        key = self._key(scope.session) if scope else _SHARED
        with self._pool.lease(key, shared=key == _SHARED) as box:
            async with turn.place(exclusive) as (ticket, batch):
                await box.container.ready()
                if key in self._given:
                    await self._given[key].restore(box)
                batch.start = batch.start or box.shell.state
                yield CallContext(box, batch.start, ticket, self._settings.timeout)

    async def end_session(self, session: str) -> None:
        self._turns.pop(session, None)
        self._given.pop(session, None)
        self._pool.end(session)

    async def lose(self, session: str) -> None:
        self._pool.lose(self._key(session))

    async def put_files(self, session: str, paths: Sequence[Path]) -> list[str]:
        async with self.call(RunContext(session, "")) as call:
            given = self._given.setdefault(self._key(session), SessionAttachments())
            return await given.add(call.box, paths)

    async def take_files(self, session: str) -> Files:
        used = session in self._turns
        if self._settings.workspace or not used or not self._pool.holds(self._key(session)):
            return Files()
        async with self.call(RunContext(session, "")) as call:
            return await call.box.disk.made() if call.box.disk.tracked else Files()

    def _key(self, session: str) -> str:
        return _SHARED if self._entered else session

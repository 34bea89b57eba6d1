"""Gives each session a container, keeps one started ahead of need, and closes idle ones."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.backends.choose import SandboxBackend
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.settings import SandboxSettings
from agent_runtime.sandbox.tools.files import ContainerFiles
from agent_runtime.sandbox.tools.python import PythonKernel
from agent_runtime.sandbox.tools.shell import Shell
from agent_runtime.sandbox.tools.terminal import InteractiveShell


class SandboxState:
    """A container, and the state that calls keep in it."""

    def __init__(self, container: Container, settings: SandboxSettings) -> None:
        self.container = container
        self.shell = Shell(container)
        self.python = PythonKernel(container)
        self.terminal = InteractiveShell(container)
        self.disk = ContainerFiles(
            container, tracked=not (settings.workspace or container.launch.borrowed)
        )
        self.attached: set[str] = set()
        self.attaching = asyncio.Lock()
        self.untold: list[str] = []
        self.users = 0
        self.idle: asyncio.TimerHandle | None = None


class ContainerPool:
    def __init__(self, backend: SandboxBackend, settings: SandboxSettings) -> None:
        self._backend = backend
        self._settings = settings
        self._boxes: dict[str, SandboxState] = {}
        self._lost: set[str] = set()
        self._spare: Container | None = None
        self._closing: set[asyncio.Task[None]] = set()

    def start_spare(self) -> None:
        self._spare = self._spare or self._start()

    def holds(self, session: str) -> bool:
        return session in self._boxes and self._boxes[session].container.alive

    @contextmanager
    def lease(self, session: str, *, shared: bool) -> Iterator[SandboxState]:
        """The session's box, which may still be starting. A `shared` one is never idle."""
        if not self.holds(session):
            self._drop(session)
            self._boxes[session] = self._claim(session)
            if not shared:
                self.start_spare()
        box = self._boxes[session]
        if box.idle:
            box.idle.cancel()
        box.users += 1
        try:
            yield box
        finally:
            box.users -= 1
            if not box.users and not shared and self._boxes.get(session) is box:
                loop = asyncio.get_running_loop()
                box.idle = loop.call_later(self._settings.idle_timeout, self._drop, session)

    def lose(self, session: str) -> None:
        """Its container, if it has none here, was another process's. Its next one says so."""
        if session not in self._boxes:
            self._lost.add(session)

    def end(self, session: str) -> None:
        """Close the session's container in the background, as a run should not wait for that."""
        self._drop(session)
        self._lost.discard(session)

    async def close(self) -> None:
        for session in [*self._boxes, *self._lost]:
            self.end(session)
        if self._spare:
            self._retire(self._spare)
            self._spare = None
        if self._closing:
            await asyncio.wait(self._closing)

    def _claim(self, session: str) -> SandboxState:
        if len(self._boxes) >= self._settings.max_containers:
            raise SandboxError(
                f"All {len(self._boxes)} sandboxes are in use. Try later, or raise max_containers."
            )
        spare, self._spare = self._spare, None
        if spare and not spare.alive:
            self._retire(spare)
        box = SandboxState(spare if spare and spare.alive else self._start(), self._settings)
        if session in self._lost:
            self._lost.remove(session)
            box.untold.append(self._what_is_gone(box.container))
        return box

    def _what_is_gone(self, container: Container) -> str:
        if container.launch.borrowed:
            return "The shell restarted: its directory and variables are reset. Files remain."
        files = "files outside /workspace" if self._settings.workspace else "files"
        return f"The sandbox restarted: its variables, processes and {files} are gone."

    def _start(self) -> Container:
        return self._backend.start(self._settings, f"agent-runtime-{uuid.uuid4().hex[:12]}")

    def _drop(self, session: str) -> None:
        if box := self._boxes.pop(session, None):
            if box.idle:
                box.idle.cancel()
            if box.container.started or box.untold:
                self._lost.add(session)
            self._retire(box.container)

    def _retire(self, container: Container) -> None:
        task = asyncio.create_task(container.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

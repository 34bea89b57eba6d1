"""One container, from start to removal, whichever back end starts it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.process import KILLED, Input, Process, Sink, Stdio
from agent_runtime.sandbox.backends.worker import WorkerConnection, WorkerProcess
from agent_runtime.sandbox.output import Capture
from agent_runtime.sandbox.settings import WORKSPACE

START_SECONDS = 60
STOPPED = "The sandbox stopped."

Exec = Callable[[Sequence[str], Input, Sink, Sink], Awaitable[int]]
"""Runs a command in a container, given its stdin, stdout and stderr. Returns its exit code."""


@dataclass(frozen=True)
class Launch:
    """How a back end starts and reaches one container."""

    connect: Callable[[], AbstractAsyncContextManager[Stdio]] | None
    """Runs `boot.sh` in a container, and cleans up when its block ends."""
    exec: Exec | None = None
    rlimits: dict[str, int] = field(default_factory=dict)
    attach: Callable[[bytes], Awaitable[None]] | None = None
    """Unpacks an archive in the folder of attachments, which the container's user cannot write."""
    directory: str = WORKSPACE
    borrowed: bool = False
    """Someone else owns the container, so its files outlast our connection."""


class Container:
    """Runs processes in one container, which starts in the background when this is made."""

    def __init__(self, launch: Launch, processes: int) -> None:
        self.shell = "sh"
        self.started = False
        self.launch = launch
        self._processes = processes
        self._greeting = b""
        self._worker: WorkerConnection | None = None
        self._numbers = itertools.count(1)
        self._running: dict[int, Process] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._errors = Capture(2048)
        self._settled = asyncio.Event()
        self._stopping = asyncio.Event()
        self._lifetime = asyncio.create_task(self._run())

    @property
    def alive(self) -> bool:
        return not self._stopping.is_set()

    async def ready(self) -> None:
        await self._settled.wait()
        if not self.started:
            cause = self._errors.text().strip() or "It gave no answer."
            raise SandboxError(f"The sandbox did not start. {cause}")

    @property
    def can_prestart(self) -> bool:
        """Not in a borrowed container, where a waiting process would look like a leftover."""
        return self._worker is not None and not self.launch.borrowed

    def spawn(
        self, argv: Sequence[str], *, terminal: bool = False, prestart: bool = False
    ) -> Process:
        """With `prestart`, the worker also starts the same command for the calls to come."""
        if self._worker:
            return self._worker.spawn(self._next_number(), argv, terminal, prestart)
        number = self._next_number()
        process = self._running[number] = _ExecProcess(self, number, argv)
        return process

    def spawn_kernel(self) -> WorkerProcess:
        if not self._worker:
            raise SandboxError("This image has no Python 3.9 or later. Use bash.")
        return self._worker.spawn(self._next_number(), (), False, False)

    def stop(self) -> None:
        self._stopping.set()

    async def close(self) -> None:
        self.stop()
        await asyncio.shield(self._lifetime)

    def background(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` until it ends or the container stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _next_number(self) -> int:
        if not self.alive:
            raise SandboxError(f"{STOPPED} Try again.")
        return next(self._numbers)

    async def _run(self) -> None:
        assert self.launch.connect
        try:
            async with self.launch.connect() as stdio:
                self.background(self._read(stdio))
                self.background(self._limit_start())
                try:
                    await self._stopping.wait()
                finally:
                    await self._abort_processes()
        except (OSError, SandboxError) as error:
            self._errors.add(str(error).encode())
        finally:
            self.stop()
            self._settled.set()

    async def _abort_processes(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for process in self._running.values():
            process.explain(STOPPED)
            process.on_exit(KILLED)

    async def _limit_start(self) -> None:
        await asyncio.sleep(START_SECONDS)
        if not self.started:
            self.stop()

    async def _read(self, stdio: Stdio) -> None:
        def receive(data: bytes) -> None:
            if self._worker:
                self._worker.receive(data)
            elif not self.started and self.alive:
                self._greeting += data
                if b"\n" in self._greeting:
                    self._boot(stdio)

        try:
            await stdio.pump(receive, self._errors.add)
        finally:
            self.stop()

    def _boot(self, stdio: Stdio) -> None:
        """`boot.sh` has said whether the image has Python, and named its shell."""
        mode, _, self.shell = self._greeting.decode(errors="replace").strip().partition(" ")
        if mode == "python":
            self._worker = WorkerConnection(stdio, self._running, self._on_started, self.stop)
            self._worker.boot(self._processes, self.launch.rlimits)
        elif mode == "shell" and self.launch.exec:
            self._on_started()
        else:
            self._errors.add(b"Python does not run in it." if mode == "shell" else self._greeting)
            self.stop()

    def _on_started(self) -> None:
        self.started = True
        self._settled.set()


class _ExecProcess(Process):
    """A process that the engine starts, in an image that has no Python for the worker."""

    def __init__(self, container: Container, number: int, argv: Sequence[str]) -> None:
        super().__init__(container.stop)
        self._container, self._number = container, number
        self._input = Input()
        container.background(self._run(argv))

    def write(self, data: bytes) -> None:
        self._input.put_nowait(data)

    def end_input(self) -> None:
        self._input.put_nowait(None)

    def kill(self) -> None:
        async def send() -> None:
            with suppress(SandboxError):
                await self._script("kill.sh", (), Input(), Capture(1).add, Capture(1).add)

        self._container.background(send())

    async def _run(self, argv: Sequence[str]) -> None:
        try:
            code = await self._script("exec.sh", argv, self._input, self.on_output, self.on_reply)
        except SandboxError as error:
            self.explain(str(error))
            code = 126
        del self._container._running[self._number]
        self.on_exit(code)

    async def _script(
        self, name: str, argv: Sequence[str], stdin: Input, stdout: Sink, stderr: Sink
    ) -> int:
        assert self._container.launch.exec
        command = ["sh", "-c", guest.script(name), str(self._number), *argv]
        return await self._container.launch.exec(command, stdin, stdout, stderr)

"""One container, from start to removal. It lives for as long as the host holds its stdin."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.backends.exec_process import ExecProcess
from agent_runtime.sandbox.backends.process import KILLED, Process
from agent_runtime.sandbox.backends.worker import WorkerConnection, WorkerProcess
from agent_runtime.sandbox.host import pump, run_quietly, start_piped
from agent_runtime.sandbox.output import Capture
from agent_runtime.sandbox.settings import WORKSPACE

START_SECONDS = 60
STOP_SECONDS = 3
STOPPED = "The sandbox stopped."


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    """Runs `boot.sh` as the container's first process."""
    enter: Sequence[str] = ()
    """Runs a further command in the container."""
    remove: Sequence[str] = ()
    """Removes a container that does not stop by itself."""
    rlimits: dict[str, int] = field(default_factory=dict)
    attach: Callable[[bytes], Awaitable[None]] | None = None
    """Unpacks an archive in the folder of attachments, which the container's user cannot write."""
    release: Callable[[], None] = lambda: None
    """Frees what the host kept for the container."""
    directory: str = WORKSPACE
    borrowed: bool = False
    """The container is another's: `argv` only joins it, and its files outlast that."""


class Container:
    """Starts in the background when it is made."""

    def __init__(self, launch: Launch, processes: int) -> None:
        self.shell = "sh"
        self.started = False
        self.launch = launch
        self._link: WorkerConnection | None = None
        self._numbers = itertools.count(1)
        self._running: dict[int, Process] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._errors = Capture(2048)
        self._settled = asyncio.Event()
        self._stopping = asyncio.Event()
        self._life = asyncio.create_task(self._live(processes))

    @property
    def alive(self) -> bool:
        return not self._stopping.is_set()

    async def ready(self) -> None:
        await self._settled.wait()
        if not self.started:
            cause = self._errors.text().strip() or "It gave no answer."
            raise SandboxError(f"The sandbox did not start. {cause}")

    def spawn(self, argv: Sequence[str], *, terminal: bool = False) -> Process:
        if self._link:
            return self._through_worker(self._link, argv, terminal)
        number = self._next_number()
        process = ExecProcess(self.launch.enter, number, self._background, self.stop)
        self._running[number] = process
        self._background(self._exec(number, process, argv))
        return process

    def spawn_kernel(self) -> WorkerProcess:
        if not self._link:
            raise SandboxError("This image has no Python 3.9 or later. Use bash.")
        return self._through_worker(self._link, (), False)

    def stop(self) -> None:
        self._stopping.set()

    async def close(self) -> None:
        self.stop()
        await asyncio.shield(self._life)

    def _next_number(self) -> int:
        if not self.alive:
            raise SandboxError(f"{STOPPED} Try again.")
        return next(self._numbers)

    def _through_worker(
        self, link: WorkerConnection, argv: Sequence[str], tty: bool
    ) -> WorkerProcess:
        number = self._next_number()
        process = self._running[number] = WorkerProcess(link, number, argv, tty, self.stop)
        return process

    async def _exec(self, number: int, process: ExecProcess, argv: Sequence[str]) -> None:
        process.on_exit(await process.run(argv))
        del self._running[number]

    def _background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _live(self, processes: int) -> None:
        try:
            client = await start_piped(self.launch.argv)
            assert client.stderr
            errors = asyncio.create_task(pump(client.stderr, self._errors.add))
            self._background(self._serve(client, processes))
            await self._stopping.wait()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for process in self._running.values():
                process.explain(STOPPED)
                process.on_exit(KILLED)
            await self._remove(client)
            await errors
        except OSError as error:
            self._errors.add(str(error).encode())
        finally:
            self.stop()
            self._settled.set()
            self.launch.release()

    async def _serve(self, client: asyncio.subprocess.Process, processes: int) -> None:
        assert client.stdin and client.stdout
        try:
            async with asyncio.timeout(START_SECONDS):
                mode, self.shell = (await client.stdout.readline()).decode().split()
                if mode == "python":
                    self._link = WorkerConnection(client.stdout, client.stdin)
                    await self._link.boot(processes, self.launch.rlimits)
                elif not self.launch.enter:
                    self._errors.add(b"Python does not run in it.")
                    return
            self.started = True
            self._settled.set()
            await (self._link.relay(self._running) if self._link else _discard(client.stdout))
        except (OSError, EOFError, ValueError):
            pass  # `ready` reports it, in the words of the back end.
        finally:
            self.stop()

    async def _remove(self, client: asyncio.subprocess.Process) -> None:
        assert client.stdin and client.stdout
        client.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await _discard(client.stdout)
                await client.wait()
        if client.returncode != 0 and self.launch.remove:
            await run_quietly(self.launch.remove)
        if client.returncode is None:
            with suppress(ProcessLookupError):
                client.kill()
            await _discard(client.stdout)
            await client.wait()


async def _discard(stream: asyncio.StreamReader) -> None:
    while await stream.read(1 << 16):
        pass

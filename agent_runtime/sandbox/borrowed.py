"""Back ends for a container that someone else starts and removes, such as a benchmark task's."""

import base64
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.container import Container, Launch
from agent_runtime.sandbox.backends.docker_client import DockerClient, DockerStream
from agent_runtime.sandbox.backends.process import Process
from agent_runtime.sandbox.output import KEPT_BYTES
from agent_runtime.sandbox.settings import SandboxSettings

Execute = Callable[[str], Awaitable[str]]
"""Runs a shell command to its end, and returns what it printed."""

_NO_LIMIT = 1 << 30  # Or the worker would make room by killing the owner's processes.
_ANSWER = re.compile(r"<call (\d+) (\d+) (\S*) (\S*) (\S*)>")


class _Borrowed:
    unenforced: tuple[str, ...] = ()

    async def prepare(self, settings: SandboxSettings) -> None:
        """The container runs already."""


class Joined(_Borrowed):
    """Joins a Docker container. Its own user, limits and network apply."""

    name = version = "docker"

    def __init__(
        self,
        container: str,
        directory: str,
        user: str | None,
        variables: Mapping[str, str],
        client: DockerClient | None = None,
    ) -> None:
        self._container, self._directory = container, directory
        self._client = client or DockerClient()
        environment = {"TERM": "dumb", "PAGER": "cat", **variables}
        self._options: dict[str, Any] = {
            "workdir": directory,
            "user": user or "",
            "environment": environment,
        }

    def start(self, settings: SandboxSettings, name: str) -> Container:
        execute = partial(self._client.exec, self._container, **self._options)
        launch = Launch(self._connect, execute, directory=self._directory, borrowed=True)
        return Container(launch, _NO_LIMIT)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[DockerStream]:
        boot = ["sh", "-c", guest.script("boot.sh")]
        stream = await self._client.open_exec(self._container, boot, **self._options)
        with closing(stream):
            yield stream


class Relayed(_Borrowed):
    """Reaches a container through a function that runs one command. It serves only `bash`."""

    name = version = "relayed"

    def __init__(self, execute: Execute, directory: str) -> None:
        self._execute, self._directory = execute, directory

    def start(self, settings: SandboxSettings, name: str) -> Container:
        return _RelayedContainer(self._execute, self._directory)


class _RelayedContainer(Container):
    def __init__(self, execute: Execute, directory: str) -> None:
        self._execute = execute
        super().__init__(Launch(None, directory=directory, borrowed=True), _NO_LIMIT)

    def spawn(
        self, argv: Sequence[str], *, terminal: bool = False, prestart: bool = False
    ) -> Process:
        return _RelayedProcess(self._execute, self._next_number(), argv, self.background, self.stop)

    async def _run(self) -> None:
        try:
            found = await self._execute('echo "<$(command -v bash || command -v sh)>"')
            if not (shell := re.search(r"<(\S*sh)>", found)):
                return self._errors.add(found.encode())
            self.shell = shell[1]
            self._on_started()
            await self._stopping.wait()
        except Exception as error:  # The caller's function may raise anything.
            self._errors.add(repr(error).encode())
        finally:
            self.stop()
            self._settled.set()
            for task in self._tasks:
                task.cancel()


class _RelayedProcess(Process):
    def __init__(
        self,
        execute: Execute,
        number: int,
        argv: Sequence[str],
        background: Callable[[Coroutine[Any, Any, None]], object],
        abandon: Callable[[], None],
    ) -> None:
        super().__init__(abandon)
        self._execute, self._number, self._background = execute, str(number), background
        background(self._run(argv))

    async def _run(self, argv: Sequence[str]) -> None:
        said = await self._script("relay.sh", str(KEPT_BYTES), *argv)
        if not (answer := _ANSWER.search(said)):
            self.explain(f"The command could not be run: {said[-300:].strip()}")
            return self.on_exit(126)
        head, tail, reply = map(base64.b64decode, answer.groups()[2:])
        self.on_output(head + tail)
        self.output.total = int(answer[2])  # So that the part left behind is counted.
        self.on_reply(reply)
        self.on_exit(int(answer[1]))

    async def _script(self, name: str, *arguments: str) -> str:
        try:
            argv = ["sh", "-c", guest.script(name), self._number, *arguments]
            return await self._execute(shlex.join(argv))
        except Exception as error:
            return repr(error)

    def write(self, data: bytes) -> None:
        if data:
            raise SandboxError("This container takes no input. Use bash.")

    def end_input(self) -> None:
        """It never had any."""

    def kill(self) -> None:
        async def send() -> None:
            await self._script("kill.sh")

        self._background(send())

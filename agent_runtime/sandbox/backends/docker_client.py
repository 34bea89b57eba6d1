"""The Docker SDK for asyncio. The sandbox and the terminal evaluations both go through it."""

import asyncio
import io
import os
import re
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound

from agent_runtime._utils.portal import in_thread, in_thread_shielded
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import host
from agent_runtime.sandbox.archive import MAX_COPY, TOO_LARGE
from agent_runtime.sandbox.backends.process import Input, Sink

T = TypeVar("T")

LABEL = "agent-runtime.owner"
_CLIENT_LABEL = "agent-runtime.client"
_REQUEST_SECONDS = 120
_FRAME = struct.Struct("!BxxxI")  # The engine's header for output: 1 for stdout, and a length.
_CHUNK = 1 << 18
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_NEEDS_BUILDKIT = re.compile(
    r"^#\s*syntax\s*=|<<-?['\"]?\w|\s--(mount|chmod|link)\b|\b(TARGET|BUILD)(ARCH|OS|PLATFORM)\b",
    re.MULTILINE,
)
# It looks twice, as the engine may still have been creating a container when the owner died.
_REMOVE_LABELLED = """
import contextlib, sys, time, docker
api = docker.from_env(version=sys.argv[2], use_ssh_client=True).api
api.trust_env = False
for pause in (2, 0):
    for container in api.containers(all=True, filters={"label": sys.argv[1]}):
        with contextlib.suppress(docker.errors.APIError):
            api.remove_container(container, v=True, force=True)
    time.sleep(pause)
"""


class DockerClient:
    """Connects to the engine that DOCKER_HOST or the current context names. Errors are ours."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._api_version = MINIMUM_DOCKER_API_VERSION
        self._label = uuid.uuid4().hex
        self._containers = 0
        try:
            with self._connect(host.PROBE_SECONDS) as client:
                self._api_version = client.api.version(api_version=False)["ApiVersion"]
            with self._connect(host.PROBE_SECONDS) as client:
                self.info: dict[str, Any] = client.info()
        except SandboxError as error:
            if "permission denied" in str(error).lower():
                advice = "You may not use the Docker engine: join the `docker` group."
            elif address := os.environ.get("DOCKER_HOST"):
                advice = f"No Docker engine answers at {address}: start it, or correct DOCKER_HOST."
            else:
                advice = "No Docker engine answers: start one (https://docs.docker.com/get-docker)."
            raise SandboxError(advice) from error

    async def call(self, request: Callable[[docker.DockerClient], T]) -> T:
        """Make a blocking request of the SDK on a thread."""
        return await in_thread(partial(self._request, request))

    async def inspect_image(self, name: str) -> dict[str, Any] | None:
        """None if the engine does not have it."""

        def inspect(client: docker.DockerClient) -> dict[str, Any] | None:
            with suppress(NotFound):
                return client.images.get(name).attrs
            return None

        return await self.call(inspect)

    async def pull(self, name: str, report: Callable[[str], object]) -> None:
        """Fetch an image. `report` gets lines of progress."""
        await self._follow(lambda api: api.pull(name, stream=True, decode=True), report)

    async def build(
        self,
        tag: str,
        dockerfile: str,
        context: Path | None,
        report: Callable[[str], object],
        *,
        arguments: Mapping[str, str] | None = None,
        target: str | None = None,
        network: str | None = None,
    ) -> None:
        """Build from a Dockerfile's text. BuildKit, which the SDK lacks, needs the command."""
        arguments = dict(arguments or {})
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "Dockerfile")).write_text(dockerfile, encoding="utf-8")
            path = str(context or folder)
            if _NEEDS_BUILDKIT.search(dockerfile) and shutil.which("docker"):
                flags = {"tag": tag, "file": file, "target": target, "network": network}
                argv = [f"--{name}={value}" for name, value in flags.items() if value]
                argv += [f"--build-arg={name}={value}" for name, value in arguments.items()]
                return await host.run(["docker", "build", "--force-rm", *argv, path], report)
            options = {"buildargs": arguments, "target": target, "network_mode": network}
            options |= {"dockerfile": str(file)}
            await self._follow(
                lambda api: api.build(path, tag, rm=True, forcerm=True, decode=True, **options),
                report,
            )

    @asynccontextmanager
    async def container(
        self, name: str, image: str, command: Sequence[str], **options: Any
    ) -> AsyncIterator[None]:
        """Create a container, with the SDK's options. It goes with the block, or the process."""
        labels = {LABEL: str(os.getpid()), _CLIENT_LABEL: self._label}

        def create(client: docker.DockerClient) -> None:
            client.containers.create(image, list(command), name=name, labels=labels, **options)

        with self._reaped():
            try:
                await in_thread_shielded(partial(self._request, create))
                yield
            finally:
                with suppress(SandboxError):  # It is gone already, or the engine is.
                    await in_thread_shielded(partial(self._request, partial(_remove, name)))

    async def start(self, name: str) -> None:
        await self.call(lambda client: client.api.start(name))

    async def attach(self, name: str) -> "DockerStream":
        """The streams of a container's first process."""
        streams = dict.fromkeys(["stdin", "stdout", "stderr", "stream"], 1)
        return DockerStream(await self.call(lambda client: client.api.attach_socket(name, streams)))

    async def open_exec(self, name: str, argv: Sequence[str], **options: Any) -> "DockerStream":
        """Start a further process in a container. The options are those of `exec_create`."""

        def start(client: docker.DockerClient) -> DockerStream:
            id = client.api.exec_create(name, list(argv), stdin=True, **options)["Id"]
            return DockerStream(client.api.exec_start(id, socket=True), id)

        return await self.call(start)

    async def exec(
        self,
        name: str,
        argv: Sequence[str],
        stdin: bytes | Input,
        stdout: Sink,
        stderr: Sink,
        **options: Any,
    ) -> int:
        """Run a process in a container to its end, and return its exit code."""

        async def feed() -> None:
            if isinstance(stdin, bytes):
                stream.write(stdin)
            else:
                while (data := await stdin.get()) is not None:
                    stream.write(data)
            stream.close_input()

        with closing(stream := await self.open_exec(name, argv, **options)):
            feeding = asyncio.create_task(feed())
            try:
                await stream.pump(stdout, stderr)
            finally:
                feeding.cancel()
        while True:
            state = await self.call(lambda client: client.api.exec_inspect(stream.exec_id))
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            await asyncio.sleep(0.02)

    async def download(self, name: str, path: str) -> bytes:
        """A tar archive of a path in a container."""

        def read(client: docker.DockerClient) -> bytes:
            archive = io.BytesIO()
            for chunk in client.api.get_archive(name, path)[0]:
                if archive.tell() + archive.write(chunk) > MAX_COPY:
                    raise SandboxError(TOO_LARGE)
            return archive.getvalue()

        return await self.call(read)

    @contextmanager
    def _connect(self, seconds: int = _REQUEST_SECONDS) -> Iterator[docker.DockerClient]:
        """A connection for each request, as the SDK's pool is not safe across threads or forks."""
        try:
            client = docker.from_env(
                environment=self._environment,
                version=self._api_version,
                timeout=seconds,
                use_ssh_client=True,
            )
            client.api.trust_env = False  # Or REQUESTS_CA_BUNDLE would replace the engine's CA.
            with closing(client):
                yield client
        except (DockerException, OSError) as error:
            cause = error.explanation if isinstance(error, APIError) else None
            raise SandboxError(f"Docker: {cause or error}") from error

    def _request(self, request: Callable[[docker.DockerClient], T]) -> T:
        with self._connect() as client:
            return request(client)

    async def _follow(self, start: Callable[[Any], Any], report: Callable[[str], object]) -> None:
        """Report a pull's or a build's progress. Cancelling hangs up, which stops the engine's."""
        responses: list[Any] = []
        cancelled = False

        def follow(client: docker.DockerClient) -> None:
            client.api.hooks["response"].append(lambda response, **_: responses.append(response))
            for event in start(client.api):
                if cancelled:
                    return
                if "error" in event:
                    raise SandboxError(event["error"].strip())
                if not event.get("progressDetail"):
                    for line in (event.get("stream") or event.get("status") or "").splitlines():
                        report(line)

        try:
            await self.call(follow)
        finally:
            cancelled = True
            for response in responses:
                with suppress(OSError, ValueError, RuntimeError):  # It has ended.
                    response.raw.shutdown()

    @contextmanager
    def _reaped(self) -> Iterator[None]:
        """While containers exist, a process waits to remove them if this one dies."""
        if not self._containers:
            script = 'read -r dismissed || exec "$@"'
            label = f"{_CLIENT_LABEL}={self._label}"
            remove = [sys.executable, "-P", "-c", _REMOVE_LABELLED, label, self._api_version]
            self._reaper = subprocess.Popen(
                ["/bin/sh", "-c", script, "sh", *remove],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,
            )
            _reaper_pipes.add(self._reaper.stdin)
        self._containers += 1
        try:
            yield
        finally:
            self._containers -= 1
            if not self._containers:
                self._reaper.communicate(b"\n")


class DockerStream:
    """The standard streams of a process in a container, on a connection that the SDK opened.

    The event loop reads the connection itself, since a thread would add to every call's latency.
    """

    def __init__(self, opened: Any, exec_id: str = "") -> None:
        self.exec_id = exec_id
        self._response = opened._response
        self._socket = getattr(opened, "_sock", opened)
        self._ssh = getattr(opened, "proc", None)
        ends = (self._ssh.stdout, self._ssh.stdin) if self._ssh else (self._socket, self._socket)
        self._read_fd, self._write_fd = (end.fileno() for end in ends)
        if self._ssh:
            os.set_blocking(self._read_fd, False)
            os.set_blocking(self._write_fd, False)
            self._receive = partial(os.read, self._read_fd)
            self._send = partial(os.write, self._write_fd)
        else:
            self._socket.setblocking(False)
            self._receive, self._send = self._socket.recv, self._socket.send
        self._received, self._unsent = bytearray(), bytearray()
        self._input_closed = self._waiting = False
        with suppress(*_WOULD_BLOCK):  # Output may have arrived along with the HTTP headers.
            self._received += self._response.raw._fp.fp.read1() or b""

    def write(self, data: bytes) -> None:
        if not self._input_closed:
            self._unsent += data
            self._flush()

    def close_input(self) -> None:
        if not self._input_closed:
            self._input_closed = True
            self._flush()

    async def pump(self, stdout: Sink, stderr: Sink) -> None:
        """Deliver output until it ends."""
        loop, ended, received = asyncio.get_running_loop(), asyncio.Event(), self._received

        def read() -> None:
            try:
                received.extend(data := self._receive(_CHUNK))
                if not data:
                    ended.set()
            except _WOULD_BLOCK:
                pass
            except OSError:
                ended.set()
            while len(received) >= _FRAME.size:
                kind, length = _FRAME.unpack_from(received)
                if len(received) < (end := _FRAME.size + length):
                    return
                (stdout if kind == 1 else stderr)(bytes(received[_FRAME.size : end]))
                del received[:end]

        loop.add_reader(self._read_fd, read)
        try:
            read()
            await ended.wait()
        finally:
            loop.remove_reader(self._read_fd)

    def close(self) -> None:
        self._unsent.clear()
        self._input_closed = True
        self._flush()
        self._response.close()
        if self._ssh:
            self._ssh.terminate()
            self._ssh.wait()

    def _flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._send(self._unsent[:_CHUNK])]
        except _WOULD_BLOCK:
            pass
        except OSError:  # The process has ended, which `pump` reports.
            self._unsent.clear()
        if self._waiting != bool(self._unsent):
            self._waiting, loop = not self._waiting, asyncio.get_running_loop()
            if self._waiting:
                loop.add_writer(self._write_fd, self._flush)
            else:
                loop.remove_writer(self._write_fd)
        if self._input_closed and not self._unsent:
            with suppress(OSError):
                if self._ssh:
                    self._ssh.stdin.close()
                else:  # Not the socket's own method, which would also end TLS for reading.
                    socket.socket.shutdown(self._socket, socket.SHUT_WR)


def _remove(name: str, client: docker.DockerClient) -> None:
    try:
        client.api.remove_container(name, v=True, force=True)
    except APIError as error:
        if error.status_code != 409:
            raise
        client.api.wait(name, timeout=30, condition="removed")  # The engine is removing it.


def _close_reaper_pipes() -> None:
    """A forked child that held one open would keep a dead owner's containers alive."""
    for pipe in list(_reaper_pipes):
        pipe.close()


_reaper_pipes = weakref.WeakSet[Any]()
os.register_at_fork(after_in_child=_close_reaper_pipes)

"""The containers of one trial. They share a network namespace, and go when their owner does."""

import asyncio
import io
import shlex
import tarfile
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.evals.terminal.engine import TaskEngine, TaskImage
from agent_runtime.evals.terminal.task import (
    KEEP_ALIVE,
    Healthcheck,
    Phase,
    Service,
    Task,
    TaskError,
)
from agent_runtime.sandbox import Execution, Sandbox
from agent_runtime.sandbox.archive import unpack
from agent_runtime.sandbox.backends.docker import NO_PROXIES
from agent_runtime.sandbox.backends.docker_client import DockerClient
from agent_runtime.sandbox.borrowed import Joined
from agent_runtime.sandbox.output import Capture

ROOT = Phase(120, "0")
SETTLE_SECONDS = 1
MAX_PROCESSES = 8192
KEPT_OUTPUT = 4 << 20
_IN_BEST_SHELL = 'exec "$(command -v bash || command -v sh)" -c "$0" 2>&1'
_LOGS = "/logs/agent /logs/verifier /logs/artifacts /agent-logs"


@dataclass(frozen=True)
class Environment:
    """A task's main container: runs its commands and moves its files."""

    client: DockerClient
    container: str
    directory: str

    def sandbox(self, phase: Phase, timeout: float) -> Sandbox:
        joined = Joined(self.container, self.directory, phase.user, phase.variables, self.client)
        return Sandbox(backend=joined, timeout=timeout)

    async def run(self, command: str, phase: Phase, what: str) -> Execution:
        """Run one of the task's own commands, through no process that the agent has touched."""
        output = Capture(KEPT_OUTPUT)
        try:
            async with asyncio.timeout(phase.seconds):
                code = await self.client.exec(
                    self.container,
                    ["sh", "-c", _IN_BEST_SHELL, command],
                    b"",
                    output.add,
                    output.add,
                    workdir=self.directory or None,
                    user=phase.user or "",
                    environment=dict(phase.variables),
                )
        except TimeoutError:
            said = output.text()[-500:]
            raise TaskError(f"{what} timed out after {phase.seconds:g} s. {said}".strip()) from None
        except SandboxError as error:  # The container has stopped, for example.
            return Execution(str(error), 1)
        return Execution(output.text(), code)

    async def check(self, command: str, phase: Phase, what: str) -> str:
        done = await self.run(command, phase, what)
        if done.exit_code:
            raise TaskError(f"{what} failed with code {done.exit_code}: {done.text[-500:].strip()}")
        return done.text

    async def upload(self, sources: Iterable[Path], folder: str) -> None:
        """Copy files, and the contents of folders, into `folder`."""
        archive = await in_thread(lambda: _archive(sources, folder))
        await self.client.call(lambda sdk: sdk.api.put_archive(self.container, "/", archive))

    async def download(self, folder: str) -> dict[str, bytes]:
        return unpack(await self.client.download(self.container, f"{folder}/."))

    async def await_health(self, check: Healthcheck | None, user: str | None) -> None:
        if not check:
            return
        grace, failures = time.monotonic() + check.start_period_sec, 0
        while True:
            try:
                await self.check(check.command, Phase(check.timeout_sec, user), "The health check")
                return
            except TaskError:
                starting = time.monotonic() < grace
                failures += not starting
                if not starting and failures >= check.retries:
                    raise
            await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)


@asynccontextmanager
async def started(
    engine: TaskEngine, task: Task, images: Sequence[TaskImage]
) -> AsyncIterator[Environment]:
    """`images` are those of the sidecars, then that of the main service."""
    client, services = engine.client, [*task.sidecars, task.main]
    prefix = f"agent-runtime-task-{uuid.uuid4().hex[:12]}"
    network = None if engine.gives_network(task) else "none"
    proxies = NO_PROXIES if network else {}
    async with AsyncExitStack() as containers:

        async def start(name: str, image: str, command: Sequence[str], **options: Any) -> None:
            options |= {"detach": True, "pids_limit": MAX_PROCESSES, "network_mode": network}
            options["environment"] = proxies | options.get("environment", {})
            if "nano_cpus" in options:  # Docker refuses a limit above the machine's cores.
                options["nano_cpus"] = min(options["nano_cpus"], client.info["NCPU"] * 10**9)
            await containers.enter_async_context(client.container(name, image, command, **options))
            await client.start(name)

        if task.sidecars:  # One more container holds the network namespace that all share.
            hosts = {host: "127.0.0.1" for s in services for host in (s.name, *s.aliases)}
            idle = {"entrypoint": [""], "healthcheck": {"test": ["NONE"]}, "extra_hosts": hosts}
            await start(prefix, images[-1].id, KEEP_ALIVE, **idle)
            network = f"container:{prefix}"
        for number, (service, image) in enumerate(zip(services, images, strict=True)):
            await start(name := f"{prefix}-{number}", image.id, service.command, **service.options)
            await _await_start(client, name, service, image, task.build_seconds)
        folders = f"mkdir -p -m 1777 /tmp && mkdir -p {_LOGS} && chmod 777 {_LOGS}"
        workdir = shlex.quote(task.workdir or ".")
        script = f"{folders} && mkdir -p {workdir} && cd {workdir} && pwd"
        said = await Environment(client, name, "").check(script, ROOT, "Making the log folders")
        yield Environment(client, name, said.splitlines()[-1])


async def _await_start(
    client: DockerClient, name: str, service: Service, image: TaskImage, seconds: float
) -> None:
    checked = service.checked or image.has_healthcheck
    plain = service.command == KEEP_ALIVE and not image.has_entrypoint
    if plain and not checked:
        return
    # With no health check, tasks count on the official harnesses' being slow to reach the agent.
    await asyncio.sleep(0 if checked or service.one_shot else SETTLE_SECONDS)
    deadline = time.monotonic() + seconds
    while True:
        state = (await client.call(lambda sdk: sdk.api.inspect_container(name)))["State"]
        health = (state.get("Health") or {}).get("Status") or "healthy"
        if not state["Running"]:
            if not state["ExitCode"] and service.command != KEEP_ALIVE:
                return
            problem = f"ended with code {state['ExitCode']}"
        elif health == "healthy" and not service.one_shot:
            return
        elif health == "unhealthy" or time.monotonic() > deadline:
            problem = "did not become ready"
        else:
            await asyncio.sleep(0.25)
            continue
        (said := Capture(500)).add(await client.call(lambda sdk: sdk.api.logs(name, tail=10)))
        raise TaskError(f"The service {service.name} {problem}. {said.text()}".strip())


def _archive(sources: Iterable[Path], folder: str) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for source in sources:
            base = source if source.is_dir() else source.parent
            for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
                name = f"{folder}/{path.relative_to(base)}".lstrip("/")
                _add(tar, path.resolve() if path == source else path, name)
    return archive.getvalue()


def _add(tar: tarfile.TarFile, path: Path, name: str) -> None:
    member = tar.gettarinfo(path, name)
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    runs = path.suffix == ".sh" or member.isdir() or member.mode & 0o100
    member.mode = 0o755 if runs else 0o644
    data = path.read_bytes() if member.isreg() else b""
    if path.suffix == ".sh":  # As a checkout or an editor on Windows leaves it.
        data = data.removeprefix(b"\xef\xbb\xbf")
        data = data.replace(b"\r\n", b"\n") if data.partition(b"\n")[0].endswith(b"\r") else data
    member.size = len(data)
    tar.addfile(member, io.BytesIO(data))

"""The containers of one trial. They share a network namespace, and go when their owner does."""

import asyncio
import io
import json
import os
import subprocess
import tarfile
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.portal import in_thread
from agent_runtime.evals.terminal.engine import Engine, Image, docker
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
from agent_runtime.sandbox.backends.docker import LABEL, NO_PROXIES
from agent_runtime.sandbox.borrowed import Joined, exec_command
from agent_runtime.sandbox.host import run
from agent_runtime.sandbox.output import Capture

ROOT = Phase(120, "0")
SETTLE_SECONDS = 1
MAX_PROCESSES = 8192
KEPT_OUTPUT = 4 << 20
_IN_BEST_SHELL = 'exec "$(command -v bash || command -v sh)" -c "$0" 2>&1'
_LOGS = "/logs/agent /logs/verifier /logs/artifacts /agent-logs"


@dataclass(frozen=True)
class Environment:
    container: str
    directory: str

    def sandbox(self, phase: Phase, timeout: float) -> Sandbox:
        joined = Joined(self.container, self.directory, phase.user, phase.variables)
        return Sandbox(backend=joined, timeout=timeout)

    async def run(self, command: str, phase: Phase, what: str) -> Execution:
        """Run one of the task's own commands, through no process that the agent has touched."""
        enter = exec_command(self.container, self.directory, phase.user, phase.variables)
        output = Capture(KEPT_OUTPUT)
        try:
            async with asyncio.timeout(phase.seconds):
                code = await run([*enter, "sh", "-c", _IN_BEST_SHELL, command], output)
        except TimeoutError:
            said = output.text()[-500:]
            raise TaskError(f"{what} timed out after {phase.seconds:g} s. {said}".strip()) from None
        return Execution(output.text(), code)

    async def check(self, command: str, phase: Phase, what: str) -> str:
        done = await self.run(command, phase, what)
        if done.exit_code:
            raise TaskError(f"{what} failed with code {done.exit_code}: {done.text[-500:].strip()}")
        return done.text

    async def upload(self, sources: Iterable[Path], folder: str) -> None:
        """Copy files, and the contents of folders, into `folder`."""
        archive = await in_thread(lambda: _archive(sources, folder))
        await docker("cp", "-", f"{self.container}:/", stdin=archive)

    async def download(self, folder: str) -> dict[str, bytes]:
        return unpack(await docker("cp", f"{self.container}:{folder}/.", "-"))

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
    engine: Engine, task: Task, images: Sequence[Image]
) -> AsyncIterator[Environment]:
    """`images` are those of the sidecars, then that of the main service."""
    services, prefix = [*task.sidecars, task.main], f"agent-runtime-task-{uuid.uuid4().hex[:12]}"
    names = [f"{prefix}-{number}" for number in range(len(services))]
    shared = [] if engine.gives_network(task) else ["--network=none"]
    variables = [f"--env={key}=" for key in NO_PROXIES] if shared else []
    async with _removal([*names, prefix]) as leash:
        if task.sidecars:
            hosts = [f"--add-host={h}:127.0.0.1" for s in services for h in (s.name, *s.aliases)]
            holder = [*shared, *hosts, "--no-healthcheck", "--entrypoint=", "--", images[-1].id]
            await _start(prefix, [*holder, *KEEP_ALIVE], leash)
            shared = [f"--network=container:{prefix}"]
        for name, service, image in zip(names, services, images, strict=True):
            options = [*shared, *variables, *(_capped(o, engine.cpus) for o in service.options)]
            await _start(name, [*options, "--", image.id, *service.command], leash)
            await _await_start(name, service, image, task.build_seconds)
        yield await _furnish(names[-1], task.workdir)


@asynccontextmanager
async def _removal(names: Sequence[str]) -> AsyncIterator[int]:
    """A descriptor. The containers are removed once every holder has closed it, or has died."""
    theirs, ours = os.pipe()
    try:
        reaper = await asyncio.create_subprocess_exec(
            *("sh", "-c", 'cat; exec docker rm --force --volumes "$@"', "sh", *names),
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    try:
        yield ours
    finally:
        os.close(ours)
        await reaper.wait()


async def _start(name: str, argv: Sequence[str], leash: int) -> None:
    options = ["--detach", f"--name={name}", f"--label={LABEL}={os.getpid()}"]
    options.append(f"--pids-limit={MAX_PROCESSES}")
    starting = asyncio.create_task(docker("run", *options, *argv, pass_fds=[leash]))
    try:
        await asyncio.shield(starting)
    except asyncio.CancelledError:
        with suppress(TaskError):  # The engine would make the container anyway, after its removal.
            await starting
        raise


def _capped(option: str, cpus: int) -> str:
    """Docker refuses a limit above the machine's cores."""
    key, _, value = option.partition("=")
    return f"--cpus={min(float(value), cpus)}" if key == "--cpus" else option


async def _await_start(name: str, service: Service, image: Image, seconds: float) -> None:
    checked = service.checked or image.has_healthcheck
    plain = service.command == KEEP_ALIVE and not image.has_entrypoint
    if plain and not checked:
        return
    # With no health check, tasks count on the official harnesses' being slow to reach the agent.
    await asyncio.sleep(0 if checked or service.one_shot else SETTLE_SECONDS)
    deadline = time.monotonic() + seconds
    while True:
        state = json.loads(await docker("inspect", "--format={{json .State}}", name))
        health = (state.get("Health") or {}).get("Status", "healthy")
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
        await run(["docker", "logs", "--tail=10", name], said := Capture(500))
        raise TaskError(f"The service {service.name} {problem}. {said.text()}".strip())


async def _furnish(name: str, workdir: str | None) -> Environment:
    folders = f"mkdir -p -m 1777 /tmp && mkdir -p {_LOGS} && chmod 777 {_LOGS}"
    script = f'{folders} && mkdir -p "$0" && cd "$0" && pwd'
    said = await docker("exec", "--user=0", name, "sh", "-c", script, workdir or ".")
    return Environment(name, said.decode().removesuffix("\n"))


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

"""The bubblewrap back end: the host's programs, read-only, in namespaces of their own."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from agent_runtime._utils.files import extract_own
from agent_runtime._utils.home import state_dir
from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.container import Container, Launch
from agent_runtime.sandbox.backends.process import Sink
from agent_runtime.sandbox.host import digest, probe, progress, run, warn_once
from agent_runtime.sandbox.settings import ATTACHMENTS, NOBODY, WORKSPACE, SandboxSettings
from agent_runtime.sandbox.workspace import workspace_user

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
_CONFIGURATION = ["/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"]
_NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/pki/ca-trust/extracted"]
_SHARED_MEMORY = 64 << 20
_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


_STOP_SECONDS = 3
_Mount = tuple[str, str, str]
"""An option of bwrap, a path on the host, and the path in the sandbox."""


class Bubblewrap:
    """Runs each sandbox in Linux namespaces, with no engine and no image."""

    name = "bubblewrap"

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxError("bubblewrap needs Linux.")
        if not (program := shutil.which("bwrap")):
            raise SandboxError("bubblewrap is not installed: `sudo apt-get install bubblewrap`.")
        self._program = program
        self._options = probe(program, "--help")[1]
        self._is_root = os.geteuid() == 0
        self._drops_root = (
            self._is_root and probe(*self._without_root([], None), *self._isolation(), "true")[0]
        )
        ok, text = (True, "") if self._drops_root else probe(*self._isolation(), "true")
        if not ok:
            raise SandboxError(f"bubblewrap cannot run ({text}): allow it to make user namespaces.")
        self.version = probe(program, "--version")[1].strip()
        self.unenforced: tuple[str, ...] = (
            "CPU",
            "total memory (each process is limited)",
            *(["processes"] if self._is_root and not self._drops_root else []),
            *([] if "--size" in self._options else ["scratch space"]),
            "system calls",
        )
        self._venv = Path()

    async def prepare(self, settings: SandboxSettings) -> None:
        """Make a virtual environment with what the default image has."""
        if settings.workspace and self._is_root and not self._drops_root:
            raise SandboxError(
                "Sandboxed code never runs as root on a workspace, and bubblewrap cannot drop root "
                "here, which takes setpriv and CAP_SYS_ADMIN. Run as another user, or use Docker."
            )
        warn_once(f"The sandbox uses bubblewrap, which cannot limit: {', '.join(self.unenforced)}.")
        wanted = [*guest.source("requirements.txt").split(), *settings.packages]
        self._venv = state_dir("sandbox").resolve() / digest(str(_PYTHON), sys.version, *wanted)
        with self._venv.with_suffix(".lock").open("w") as lock:
            while not _try_lock(lock.fileno()):  # noqa: ASYNC110 (another process holds it)
                await asyncio.sleep(0.2)
            if not (self._venv / "complete").exists():
                venv = ("-I", "-m", "venv", "--clear", str(self._venv))
                # Wheels only: a source package would run its build script outside the sandbox.
                pip = ("-I", "-m", "pip", "install", "--only-binary=:all:", "--progress-bar=off")
                with progress("Installing the sandbox's Python packages") as report:
                    await run([str(_PYTHON), *venv], report)
                    await run([str(self._venv / "bin/python"), *pip, *wanted], report)
                (self._venv / "complete").touch()

    def start(self, settings: SandboxSettings, name: str) -> Container:
        private = tempfile.TemporaryDirectory(prefix=f"{name}-", ignore_cleanup_errors=True)
        attachments = Path(private.name, "attachments")
        attachments.mkdir()
        attachments.chmod(0o755)

        @asynccontextmanager
        async def connect() -> AsyncIterator[_HostStdio]:
            with private:
                # In a session of its own, so that Ctrl-C stops a call and not the container.
                process = await asyncio.create_subprocess_exec(
                    *self._command(settings, attachments),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
                try:
                    yield (stdio := _HostStdio(process))
                finally:
                    await stdio.close()

        launch = Launch(
            connect,
            rlimits={
                "RLIMIT_DATA": settings.memory,
                "RLIMIT_NPROC": settings.processes,
                "RLIMIT_CORE": 0,
            },
            attach=lambda archive: in_thread(lambda: _extract(archive, attachments)),
        )
        return Container(launch, settings.processes)

    def _command(self, settings: SandboxSettings, attachments: Path) -> list[str]:
        mounts = [("--ro-bind", str(attachments), ATTACHMENTS)]
        mounts += _shared([str(self._venv), *_interpreter()])
        options = [*self._tmpfs("/tmp", settings.scratch), *self._tmpfs("/dev/shm", _SHARED_MEMORY)]
        if settings.workspace:
            bind = "--ro-bind" if settings.read_only else "--bind"
            mounts.append((bind, str(settings.workspace), WORKSPACE))
        else:
            options += self._tmpfs(WORKSPACE, settings.scratch)
        if settings.network:
            options.append("--share-net")
            mounts += _shared(_NETWORK)
        outer = []
        if self._drops_root:
            outer = self._without_root(mounts, settings.workspace)
            mounts = [(bind, target, target) for bind, _, target in mounts]
        options += _flags(mounts)
        path = f"{self._venv}/bin:/usr/local/bin:/usr/bin:/bin"
        for key, value in {"PATH": path, **settings.environment}.items():
            options += ["--setenv", key, value]
        options += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKSPACE]
        return [*outer, *self._isolation(), *options, "sh", "-c", guest.script("boot.sh")]

    def _without_root(self, mounts: list[_Mount], workspace: Path | None) -> list[str]:
        """Runs the rest of a command as an ordinary user, who can reach `mounts`.

        A user namespace only renames its owner: started by root, it is root on the host's files.
        """
        uid, gid = workspace_user(workspace)
        mounts = [*_shared([*_SYSTEM, *_CONFIGURATION]), *mounts]
        if not any(map(Path(self._program).is_relative_to, _SYSTEM)):
            mounts += _shared([self._program])
        # Or bwrap would make them private to root.
        parents = sorted({parent for *_, target in mounts for parent in Path(target).parents[:-1]})
        return [
            *(self._program, "--die-with-parent", "--dir", "/tmp"),
            *(word for parent in parents for word in ("--dir", str(parent))),
            *_flags(mounts),
            *("--bind", "/proc", "/proc", "--dev", "/dev"),
            *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--inh-caps=-all"),
        ]

    def _isolation(self) -> list[str]:
        return [
            *(self._program, "--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
            *(["--disable-userns"] if "--disable-userns" in self._options else []),
            *("--uid", str(NOBODY), "--gid", str(NOBODY), "--hostname", "sandbox"),
            *("--as-pid-1", "--die-with-parent", "--new-session", "--clearenv"),
            *_flags(_shared([*_SYSTEM, *_CONFIGURATION])),
            *("--proc", "/proc", "--dev", "/dev"),
        ]

    def _tmpfs(self, path: str, size: int) -> list[str]:
        return [*(["--size", str(size)] if "--size" in self._options else []), "--tmpfs", path]


class _HostStdio:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._stdin = process, process.stdin
        self._outputs = process.stdout, process.stderr

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def pump(self, stdout: Sink, stderr: Sink) -> None:
        async def copy(stream: asyncio.StreamReader, deliver: Sink) -> None:
            while data := await stream.read(1 << 16):
                deliver(data)

        await asyncio.gather(*map(copy, self._outputs, (stdout, stderr)))

    async def close(self) -> None:
        self._stdin.close()
        try:
            await asyncio.wait_for(self._process.communicate(), _STOP_SECONDS)
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()


def _extract(archive: bytes, folder: Path) -> None:
    try:
        extract_own(archive, str(folder))
        for numbered in filter(Path.is_dir, folder.glob("[0-9]*")):  # Made under our umask.
            numbered.chmod(0o755)
    except (OSError, tarfile.TarError) as error:
        raise SandboxError(f"An attachment could not be copied to the sandbox: {error}") from None


def _shared(paths: list[str]) -> list[_Mount]:
    return [("--ro-bind-try", path, path) for path in paths]


def _flags(mounts: list[_Mount]) -> list[str]:
    return [word for mount in mounts for word in mount]


def _interpreter() -> list[str]:
    """This Python's program and libraries, and no more: its prefix may be a home folder."""
    paths = [_PYTHON, _PYTHON.parent.with_name("lib"), _PYTHON.parent.with_name("lib64")]
    return [str(path) for path in paths if not any(map(path.is_relative_to, _SYSTEM))]


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

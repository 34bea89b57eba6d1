"""The bubblewrap back end: the host's programs, read-only, in namespaces of their own."""

import asyncio
import fcntl
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from agent_runtime._utils.files import extract_own
from agent_runtime._utils.home import state_dir
from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.container import Container, Launch
from agent_runtime.sandbox.host import BackendUnavailable, build, digest, probe, warn_once
from agent_runtime.sandbox.settings import ATTACHMENTS, NOBODY, WORKSPACE, SandboxSettings

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
_CONFIGURATION = ["/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"]
_NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/pki/ca-trust/extracted"]
_SHARED_MEMORY = 64 << 20
_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise BackendUnavailable("bubblewrap needs Linux.")
        if not (program := shutil.which("bwrap")):
            raise BackendUnavailable(
                "bubblewrap is not installed: `sudo apt-get install bubblewrap`."
            )
        self._program = program
        self._options = probe(program, "--help")[1]
        ok, text = probe(*self._isolation(), "true")
        if not ok:
            raise BackendUnavailable(
                f"bubblewrap cannot run ({text}): allow it to make user namespaces."
            )
        self.version = probe(program, "--version")[1].strip()
        self.unenforced: tuple[str, ...] = (
            "CPU",
            "total memory (each process is limited)",
            *(["processes (when run as root)"] if os.getuid() == 0 else []),
            *([] if "--size" in self._options else ["scratch space"]),
            "system calls",
        )
        self._venv = Path()

    async def prepare(self, settings: SandboxSettings) -> None:
        """Make a virtual environment with what the default image has."""
        warn_once(f"The sandbox uses bubblewrap, which cannot limit: {', '.join(self.unenforced)}.")
        wanted = [*guest.source("requirements.txt").split(), *settings.packages]
        self._venv = state_dir("sandbox").resolve() / digest(str(_PYTHON), sys.version, *wanted)
        with self._venv.with_suffix(".lock").open("w") as lock:
            while not _try_lock(lock.fileno()):  # noqa: ASYNC110 (another process holds it)
                await asyncio.sleep(0.2)
            if not (self._venv / "complete").exists():
                venv = ("-I", "-m", "venv", "--clear", str(self._venv))
                await build("Making the sandbox's Python", str(_PYTHON), *venv)
                # Wheels only: a source package would run its build script outside the sandbox.
                pip = ("-I", "-m", "pip", "install", "--only-binary=:all:", "--progress-bar=off")
                python = str(self._venv / "bin/python")
                await build("Installing the sandbox's packages", python, *pip, *wanted)
                (self._venv / "complete").touch()

    def start(self, settings: SandboxSettings, name: str) -> Container:
        given = tempfile.TemporaryDirectory(prefix=f"{name}-", ignore_cleanup_errors=True)
        argv = [*self._isolation(), "--ro-bind", given.name, ATTACHMENTS]
        argv += [*self._tmpfs("/tmp", settings.scratch), *self._tmpfs("/dev/shm", _SHARED_MEMORY)]
        if settings.workspace:
            bind = "--ro-bind" if settings.read_only else "--bind"
            argv += [bind, str(settings.workspace), WORKSPACE]
        else:
            argv += self._tmpfs(WORKSPACE, settings.scratch)
        argv += _shared([str(self._venv), *_interpreter()])
        if settings.network:
            argv += ["--share-net", *_shared(_NETWORK)]
        path = f"{self._venv}/bin:/usr/local/bin:/usr/bin:/bin"
        for key, value in {"PATH": path, **settings.environment}.items():
            argv += ["--setenv", key, value]
        argv += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKSPACE]
        launch = Launch(
            [*argv, "sh", "-c", guest.script("boot.sh")],
            rlimits={
                "RLIMIT_DATA": settings.memory,
                "RLIMIT_NPROC": settings.processes,
                "RLIMIT_CORE": 0,
            },
            attach=lambda archive: in_thread(lambda: _extract(archive, given.name)),
            release=given.cleanup,
        )
        return Container(launch, settings.processes)

    def _isolation(self) -> list[str]:
        return [
            *(self._program, "--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
            *(["--disable-userns"] if "--disable-userns" in self._options else []),
            *("--uid", str(NOBODY), "--gid", str(NOBODY), "--hostname", "sandbox"),
            *("--as-pid-1", "--die-with-parent", "--new-session", "--clearenv"),
            *_shared([*_SYSTEM, *_CONFIGURATION]),
            *("--proc", "/proc", "--dev", "/dev"),
        ]

    def _tmpfs(self, path: str, size: int) -> list[str]:
        return [*(["--size", str(size)] if "--size" in self._options else []), "--tmpfs", path]


def _extract(archive: bytes, folder: str) -> None:
    try:
        extract_own(archive, folder)
    except (OSError, tarfile.TarError) as error:
        raise SandboxError(f"An attachment could not be copied to the sandbox: {error}") from None


def _shared(paths: list[str]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", path, path)]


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

"""Where state is stored."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_runtime.errors import AgentRuntimeError


class HomeError(AgentRuntimeError, OSError):
    """The state folder cannot be made. It is an `OSError`, which optional caches ignore."""


def state_dir(name: str) -> Path:
    """The folder `name` under `AGENT_RUNTIME_HOME`, created private to the user."""
    home = Path(os.environ.get("AGENT_RUNTIME_HOME") or "~/.agent-runtime").expanduser()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise HomeError(
            f"Cannot make {home / name}: {error.strerror}. "
            "Set AGENT_RUNTIME_HOME to a folder that you can write."
        ) from None
    return home / name


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `file` if the block succeeds."""
    for abandoned in file.parent.glob("*.partial"):
        with suppress(OSError):
            if abandoned.stat().st_mtime < time.time() - 3600:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(suffix=".partial", dir=file.parent) as folder:
        temporary = Path(folder, file.name)
        yield temporary
        temporary.chmod(0o600)
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(file)

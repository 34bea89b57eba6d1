"""A suite's folder: its tasks, and if it has them, its servers and the script for its files."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_runtime.errors import ConfigError
from agent_runtime.evals.atlas.tasks import SUFFIXES
from agent_runtime.tools.mcp import MCP

_SETUP_SECONDS = 600


def task_file(path: Path) -> Path:
    if not path.exists():
        raise ConfigError(f"There is no {path}. Give a task file or a suite's folder.")
    if not path.is_dir():
        return path
    names = [f"tasks{suffix}" for suffix in SUFFIXES]
    found = [file for file in path.iterdir() if file.name.lower() in names]
    if len(found) != 1:
        raise ConfigError(f"{path} needs exactly one of {', '.join(names)}, and has {len(found)}.")
    return found[0]


@contextmanager
def suite_servers(path: Path) -> Iterator[list[MCP]]:
    """The servers of `mcp.json`, on a temporary `${input:workspace}` that `setup.sh` fills."""
    with tempfile.TemporaryDirectory(prefix="agent-runtime-eval-") as workspace:
        if (script := path / "setup.sh").is_file():
            _set_up(script.absolute(), workspace)
        config = path / "mcp.json"
        yield MCP.from_config(config, inputs={"workspace": workspace}) if config.is_file() else []


def _set_up(script: Path, workspace: str) -> None:
    try:
        # As text, or with CRLF `sh` would end each file name and value in a carriage return.
        text = script.read_text(encoding="utf-8-sig", errors="surrogateescape")
        subprocess.run(
            ["sh", "-ec", 'eval "$(cat)"', script],
            cwd=workspace,
            input=text.encode(errors="surrogateescape"),
            capture_output=True,
            timeout=_SETUP_SECONDS,
            check=True,
        )
    except OSError as error:
        raise ConfigError(f"Cannot run {script}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{script} did not end in {_SETUP_SECONDS} s.") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-1000:]
        raise ConfigError(f"{script} failed with status {error.returncode}. {said}") from None

"""What a sandbox may use, checked once for both back ends."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from agent_runtime.errors import ConfigError

WORKSPACE = "/workspace"
ATTACHMENTS = "/attachments"
NOBODY = 65534
MIN_MEMORY = 64 << 20
MIN_PROCESSES = 32


@dataclass(frozen=True)
class SandboxSettings:
    """The options of a `Sandbox` that its back end and its pool need."""

    image: str | None
    base_image: str | None
    runtime: str | None
    packages: tuple[str, ...]
    network: bool
    memory: int
    scratch: int
    cpus: float
    processes: int
    workspace: Path | None
    read_only: bool
    timeout: float
    idle_timeout: float
    max_containers: int

    def __post_init__(self) -> None:
        for name in ("cpus", "scratch", "timeout", "idle_timeout", "max_containers"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise ConfigError(f"{name} must be a number above 0, not {value!r}.")
        if self.memory < MIN_MEMORY:
            raise ConfigError(f"memory must be at least 64m, not {self.memory} bytes.")
        if not isinstance(self.processes, int) or self.processes < MIN_PROCESSES:
            raise ConfigError(f"processes must be {MIN_PROCESSES} or more, not {self.processes!r}.")
        if self.workspace and not self.workspace.is_dir():
            raise ConfigError(f"The workspace {self.workspace} is not a folder. Create it first.")
        if self.read_only and not self.workspace:
            raise ConfigError("read_only applies to a workspace. Pass workspace= too.")
        if self.image and self.base_image:
            raise ConfigError("base_image is for building the default image. Drop it or image.")
        for image in (self.image, self.base_image):
            if image is not None and not re.fullmatch(r"\w[\w.:/@-]*", image):
                raise ConfigError(f"{image!r} is not an image name, such as 'python:3.13-slim'.")
        for package in self.packages:
            if not re.fullmatch(r"\w[ -~]*", package):
                raise ConfigError(f"{package!r} is not a pip requirement, such as 'scipy>=1.14'.")

    @property
    def environment(self) -> dict[str, str]:
        # Numeric libraries start a thread for each of the host's cores, whatever the CPU limit.
        threads = str(math.ceil(self.cpus))
        return {
            "HOME": "/tmp",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "PAGER": "cat",
            "COLUMNS": "200",  # pandas hides the columns that do not fit.
            "MPLBACKEND": "Agg",
            "PYTHONUNBUFFERED": "1",  # So that a script that is killed has shown what it printed.
            "OMP_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": threads,
        }


def parse_size(name: str, size: int | str) -> int:
    """Bytes from a count or from text such as "512m" or "2GiB"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])i?)?b?", str(size).lower())
    if not match:
        raise ConfigError(f"{name} must be a size such as '512m' or '2g', not {size!r}.")
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))

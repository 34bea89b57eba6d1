"""A task, whichever format it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.sandbox.host import warn_once

KEEP_ALIVE = ("sh", "-c", "sleep infinity")


class TaskError(AgentRuntimeError):
    """A task cannot be read, built, started or graded."""


class Unsupported(TaskError):
    """Its message names the features that a task needs and this runner lacks."""


def find(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case, as macOS and Windows would find it."""
    if (folder / name).is_file():
        return folder / name
    files = {file.name.lower(): file for file in sorted(folder.glob("*")) if file.is_file()}
    # The official harnesses skip a .yml file too, and it may be there for the agent to work on.
    if name not in files and (near := files.get(name.replace(".yaml", ".yml"))):
        warn_once(f"{near} is not read. If it is meant to be, rename it to {name}.")
    return files.get(name)


def require(file: Path) -> Path:
    if not file.is_file():
        raise TaskError(f"The task has no {file}.")
    return file


def refuse(features: Mapping[str, object]) -> None:
    """Raise `Unsupported` if a task uses any of these features."""
    if needed := [name for name, used in features.items() if used]:
        raise Unsupported(f"Not supported: {'; '.join(needed)}.")


@dataclass(frozen=True)
class Build:
    """The inputs of an image build."""

    context: Path
    dockerfile: Path
    arguments: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None


@dataclass(frozen=True)
class Service:
    """One container."""

    name: str
    source: Build | str
    """How to build its image, or the image's name."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For the Docker SDK's `containers.create`."""
    command: tuple[str, ...] = KEEP_ALIVE
    aliases: tuple[str, ...] = ()
    one_shot: bool = False
    """Other services wait for it to exit with status 0."""
    checked: bool = False
    """The compose file gives it a health check."""


@dataclass(frozen=True)
class Healthcheck:
    """A command that must succeed in the container before the agent starts."""

    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


@dataclass(frozen=True)
class Phase:
    """The time limit, user and environment variables of the agent or the verifier."""

    seconds: float | None
    user: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """One instruction, with its tests and its solution. Most tasks have one step."""

    instruction: str
    agent: Phase
    verifier: Phase
    tests: tuple[Path, ...]
    """Files, and folders whose contents, go to /tests."""
    solution: Path
    """A folder with solve.sh, or solution.sh, or solution.yaml. It may be missing."""
    name: str = ""
    files: Path | None = None
    """Its contents go to the working directory first. In a named step, its setup.sh is run."""
    healthcheck: Healthcheck | None = None
    min_rewards: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """The containers and steps of a Terminal-Bench task."""

    folder: Path
    format: Literal["harbor", "v1"]
    main: Service
    steps: tuple[Step, ...]
    sidecars: tuple[Service, ...] = ()
    """In the order in which they start, before `main`."""
    network: bool = True
    workdir: str | None = None
    build_seconds: float = 600
    healthcheck: Healthcheck | None = None
    solution_variables: Mapping[str, str] = field(default_factory=dict)
    same_shell: bool = False
    last_step_counts: bool = False
    """Otherwise the steps' rewards are averaged."""
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TaskOptions:
    """The command's settings that apply to every task."""

    base_images: Mapping[str, str] = field(default_factory=dict)
    """The local image to use for each image that a task names."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The only variables that a task's `${NAME}` can read."""
    no_network: bool = False
    force_build: bool = False
    timeout_multiplier: float = 1
    command_timeout: float = 120

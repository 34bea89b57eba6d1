"""Tasks with a `task.toml`: Terminal-Bench 2, which is Harbor's format."""

# pydantic copies a default for each instance.
# ruff: noqa: RUF012

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_runtime.errors import ConfigError
from agent_runtime.evals.reading import Positive, Table, read_data, read_text
from agent_runtime.evals.terminal.compose import read_compose
from agent_runtime.evals.terminal.task import (
    Build,
    Healthcheck,
    Phase,
    Service,
    Step,
    Task,
    TaskError,
    TaskOptions,
    find,
    refuse,
    require,
)
from agent_runtime.sandbox.settings import parse_size

_CANARY = re.compile(r"(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|$))*", re.IGNORECASE)
_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_Network = Literal["public", "no-network", "allowlist"]


class _Phase(Table):
    timeout_sec: Positive | None = None
    user: str | None = None
    env: dict[str, str] = {}
    network_mode: _Network | None = None
    environment_mode: str | None = None
    environment: dict[str, Any] | None = None
    collect: list[Any] = []


class _Environment(Table):
    build_timeout_sec: Positive = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: Positive | None = None
    memory_mb: Positive | None = None
    memory: str | None = None
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = None
    network_mode: _Network | None = None
    allow_internet: bool = True

    @property
    def network(self) -> _Network:
        return self.network_mode or ("public" if self.allow_internet else "no-network")


class _Step(Table):
    name: Annotated[str, Field(pattern=r"^[^./][^/]*$")]
    agent: _Phase = _Phase()
    verifier: _Phase = _Phase()
    min_reward: float | dict[str, float] = {}
    healthcheck: Healthcheck | None = None


class _File(Table):
    metadata: dict[str, Any] = {}
    agent: _Phase = _Phase()
    verifier: _Phase = _Phase()
    solution: _Phase = _Phase()
    environment: _Environment = _Environment()
    steps: list[_Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"


def read_task(file: Path, options: TaskOptions) -> Task:
    folder, spec = file.parent, read_data(file, _File)
    refuse(_lacking(spec))
    setting, files = spec.environment, folder / "environment"
    main, network = _main(folder, setting, options), True
    sidecars: tuple[Service, ...] = ()
    steps = [
        _step(folder, spec, s, options) for s in spec.steps or [_Step.model_construct(name="")]
    ]
    if compose := find(files, "docker-compose.yaml"):
        main, sidecars, network = read_compose(compose, main, options.variables)
    elif files.is_dir() and not (files / "Dockerfile").exists():
        refuse({"steps with loose files in environment/": spec.steps and any(files.iterdir())})
        steps[0] = steps[0] if spec.steps else replace(steps[0], files=files)
    return Task(
        folder,
        "harbor",
        main,
        tuple(steps),
        sidecars,
        network=network and setting.network == "public",
        workdir=setting.workdir,
        build_seconds=setting.build_timeout_sec,
        healthcheck=setting.healthcheck,
        solution_variables=_filled(spec.solution.env, options.variables, needed=False),
        last_step_counts=spec.multi_step_reward_strategy == "final",
        tags=_tags(spec.metadata),
    )


def skills_hint(folder: str | None) -> str:
    return f"\n\nEach skill is described in a file {folder}/NAME/SKILL.md." if folder else ""


def _lacking(spec: _File) -> dict[str, object]:
    setting = spec.environment
    phases = [spec.agent, spec.verifier]
    phases += [phase for step in spec.steps for phase in (step.agent, step.verifier)]
    return {
        f"os = {setting.os}": setting.os.lower() != "linux",
        "gpus": setting.gpus,
        "tpu": setting.tpu,
        "mcp_servers": setting.mcp_servers,
        "network_mode = allowlist": setting.network == "allowlist",
        "a network_mode for one phase": any(
            phase.network_mode not in (None, setting.network) for phase in phases
        ),
        "a separate verifier environment": any(
            phase.environment is not None or phase.environment_mode == "separate"
            for phase in phases
        ),
        "verifier.collect": any(phase.collect for phase in phases),
    }


def _main(folder: Path, setting: _Environment, options: TaskOptions) -> Service:
    build = Build(folder / "environment", folder / "environment/Dockerfile")
    forced = options.force_build and build.dockerfile.exists()
    limits: dict[str, object] = {"environment": _filled(setting.env, options.variables)}
    if setting.cpus:
        limits["nano_cpus"] = int(setting.cpus * 1e9)
    if size := f"{setting.memory_mb:f}m" if setting.memory_mb else setting.memory:
        try:
            limits["mem_limit"] = parse_size("memory", size)
        except ConfigError as error:
            raise TaskError(f"In {folder / 'task.toml'}, {error}") from None
    return Service("main", build if forced else setting.docker_image or build, limits)


def _step(root: Path, spec: _File, own: _Step, options: TaskOptions) -> Step:
    """A task without steps is one step with no name."""
    folder = root / "steps" / own.name if own.name else root
    tests = tuple(t for t in dict.fromkeys([root / "tests", folder / "tests"]) if t.is_dir())
    if not any((place / "test.sh").is_file() for place in tests):
        require(folder / "tests/test.sh")
    text = read_text(folder / "instruction.md")
    least = own.min_reward
    return Step(
        _CANARY.sub("", text, count=1).strip() + skills_hint(spec.environment.skills_dir),
        Phase(own.agent.timeout_sec or spec.agent.timeout_sec, own.agent.user or spec.agent.user),
        Phase(
            own.verifier.timeout_sec or spec.verifier.timeout_sec or 600,
            own.verifier.user or spec.verifier.user,
            _filled(spec.verifier.env | own.verifier.env, options.variables),
        ),
        tests,
        (folder if (folder / "solution").is_dir() else root) / "solution",
        own.name,
        folder / "workdir" if own.name and (folder / "workdir").is_dir() else None,
        own.healthcheck,
        least if isinstance(least, dict) else {"reward": least},
    )


def _filled(
    table: Mapping[str, str], variables: Mapping[str, str], *, needed: bool = True
) -> dict[str, str]:
    filled = {}
    for key, value in table.items():
        if not (match := _TEMPLATE.fullmatch(value)):
            filled[key] = value
        elif (found := variables.get(match[1], match[2])) is not None:
            filled[key] = found
        elif needed:
            raise TaskError(f"The task reads {match[1]}. To let it, add --env {match[1]}.")
    return filled


def _tags(metadata: Mapping[str, Any]) -> frozenset[str]:
    tags = metadata.get("tags")
    values = [metadata.get("difficulty"), metadata.get("category")]
    values += tags if isinstance(tags, list) else [tags]
    return frozenset(value for value in values if isinstance(value, str))

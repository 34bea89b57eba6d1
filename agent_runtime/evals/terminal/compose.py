"""The part of a compose file that tasks use, as options for the Docker SDK.

Other keys are refused by name. So a task gets no privileges, and no folder or port of the host.
"""

# pydantic copies a default for each instance.
# ruff: noqa: RUF012

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, ValidationInfo

from agent_runtime.evals.reading import Table, read_data
from agent_runtime.evals.terminal.task import Build, Service, TaskError, refuse
from agent_runtime.sandbox.settings import parse_size

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?)([-?])([^}]*))?\})")
_UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}
_DURATION = re.compile(rf"(\d*\.?\d+)({'|'.join(_UNITS)})")
_HARMLESS = {"expose", "ports", "restart", "labels", "pull_policy", "stop_grace_period"}
# The official harnesses mount these to get at the logs, which are copied out here.
_LOG_MOUNT = re.compile(r"\$\{?(T_BENCH_TASK_(AGENT_)?LOGS|HOST_\w+)_PATH")


def _fill(text: str, info: ValidationInfo) -> str:
    def value(match: re.Match[str]) -> str:
        found = (info.context or {}).get(match[1] or match[2])
        unset = not found if match[3] else found is None
        if unset and match[4] == "?":
            raise TaskError(f"The task reads {match[2]}. To let it, add --env {match[2]}.")
        return "$" if match[0] == "$$" else (match[5] if unset else found) or ""

    return _VARIABLE.sub(value, text)


Text = Annotated[str, AfterValidator(_fill)]
Pairs = list[Text] | dict[str, Text | bool | None]


class _Open(Table):
    model_config = ConfigDict(extra="allow")


class _Build(_Open):
    context: Text = "."
    dockerfile: Text = "Dockerfile"
    args: Pairs = []
    target: Text | None = None


class _Health(Table):
    test: Text | list[Text] = []
    interval: str | None = None
    timeout: str | None = None
    retries: str | None = None
    start_period: str | None = None


class _Limits(Table):
    cpus: Text | None = None
    memory: Text | None = None


class _Resources(Table):
    limits: _Limits = _Limits()
    reservations: dict[str, Any] = {}


class _Deploy(Table):
    resources: _Resources = _Resources()


class _Service(_Open):
    build: Text | _Build | None = None
    image: Text | None = None
    command: Text | list[Text] | None = None
    entrypoint: Text | list[Text] | None = None
    environment: Pairs = []
    depends_on: list[str] | dict[str, dict[str, str | bool]] = []
    healthcheck: _Health | None = None
    volumes: list[Any] = []
    networks: list[str] | dict[str, Any] = ["default"]
    network_mode: Text | None = None
    deploy: _Deploy = _Deploy()
    container_name: Text | None = None
    hostname: Text | None = None
    working_dir: Text | None = None
    user: Text | None = None
    platform: Text | None = None
    shm_size: Text | None = None
    mem_limit: Text | None = None
    cpus: Text | None = None
    init: bool = False
    tty: bool = False
    stdin_open: bool = False


class _File(Table):
    services: dict[str, _Service]
    networks: dict[str, dict[str, Any] | None] = {}
    include: list[Any] = []


def read_compose(
    file: Path, main: Service, variables: Mapping[str, str]
) -> tuple[Service, tuple[Service, ...], bool]:
    """`main` with the file's changes, the other services in order, and if there is a network."""
    compose = read_data(file, _File, variables)
    refuse({"`include` in the compose file": compose.include})
    specs = {main.name: _Service()} | compose.services
    for name, spec in specs.items():
        refuse(_lacking(name, spec, main.name))
    conditions = [s.depends_on for s in specs.values() if isinstance(s.depends_on, dict)]
    sidecars = []
    for name in _in_order(file, specs):
        if name != main.name:
            waits = [needs.get(name, {}).get("condition") for needs in conditions]
            bare = Service(name, "", command=(), one_shot="service_completed_successfully" in waits)
            sidecars.append(_apply(specs[name], bare, file, variables))
    own = specs[main.name]
    closed = all((compose.networks.get(name) or {}).get("internal") for name in own.networks)
    network = own.network_mode != "none" and not closed
    return _apply(own, main, file, variables), tuple(sidecars), network


def _lacking(name: str, spec: _Service, main: str) -> dict[str, object]:
    keys = [*(spec.model_extra or ())]
    if isinstance(spec.build, _Build):
        keys += [f"build.{key}" for key in spec.build.model_extra or ()]
    used: dict[str, object] = {key: key not in _HARMLESS and key[:2] != "x-" for key in keys}
    used["volumes"] = not all(isinstance(v, str) and _LOG_MOUNT.match(v) for v in spec.volumes)
    used[f"network_mode: {spec.network_mode}"] = spec.network_mode not in (None, "none", "bridge")
    used["devices"] = "devices" in spec.deploy.resources.reservations
    used[f"depends_on: {main}"] = main in spec.depends_on
    return {f"`{key}` in the compose service {name}": value for key, value in used.items()}


def _in_order(file: Path, specs: Mapping[str, _Service]) -> list[str]:
    try:
        order = list(TopologicalSorter({n: s.depends_on for n, s in specs.items()}).static_order())
    except CycleError as error:
        raise TaskError(f"In {file}, depends_on runs in a circle: {error.args[1]}.") from None
    if unknown := set(order) - specs.keys():
        raise TaskError(f"In {file}, depends_on names {unknown.pop()}, which is no service.")
    return order


def _apply(spec: _Service, base: Service, file: Path, variables: Mapping[str, str]) -> Service:
    source = _build(spec.build, file.parent, variables) if spec.build else spec.image or base.source
    if not source:
        raise TaskError(f"In {file}, the service {base.name} has neither build nor image.")
    limits = spec.deploy.resources.limits
    memory, cpus = spec.mem_limit or limits.memory, spec.cpus or limits.cpus
    try:
        options = {
            "working_dir": spec.working_dir,
            "user": spec.user,
            "platform": spec.platform,
            "shm_size": spec.shm_size and parse_size("shm_size", spec.shm_size),
            "mem_limit": memory and parse_size("memory", memory),  # An unset ${NAME} is no limit.
            "nano_cpus": cpus and int(float(cpus) * 1e9),
            "entrypoint": None if spec.entrypoint is None else [*_words(spec.entrypoint)] or [""],
            "init": spec.init,
            "tty": spec.tty,
            "stdin_open": spec.stdin_open,
            "healthcheck": spec.healthcheck and _health(spec.healthcheck),
        }
    except (ValueError, OverflowError) as error:
        raise TaskError(f"In {file}, the service {base.name}: {error}") from None
    # The task's own settings win.
    environment = _pairs(spec.environment, variables) | base.options.get("environment", {})
    given = {key: value for key, value in options.items() if value}
    return replace(
        base,
        source=source,
        options={**given, **base.options, "environment": environment},
        command=base.command if spec.command is None else _words(spec.command),
        aliases=tuple(filter(None, [spec.hostname, spec.container_name])),
        checked=spec.healthcheck is not None,
    )


def _build(given: str | _Build, folder: Path, variables: Mapping[str, str]) -> Build:
    spec = _Build.model_construct(context=given) if isinstance(given, str) else given
    context = (folder / spec.context).resolve()
    return Build(context, context / spec.dockerfile, _pairs(spec.args, variables), spec.target)


def _health(health: _Health) -> dict[str, object]:
    times = health.model_dump(exclude={"test", "retries"}, exclude_none=True)
    options = {key: _nanoseconds(duration) for key, duration in times.items()}
    return {**options, "test": health.test, "retries": int(health.retries or 0)}


def _nanoseconds(duration: str) -> int:
    """From compose's form, such as 1m30s."""
    if _DURATION.sub("", duration) not in ("", "0"):
        raise ValueError(f"{duration!r} is not a duration, such as 1m30s.")
    return int(sum(float(count) * _UNITS[unit] for count, unit in _DURATION.findall(duration)))


def _words(command: str | list[str] | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command) if isinstance(command, str) else command or ())
    except ValueError as error:
        raise TaskError(f"Cannot split the compose command {command!r}: {error}.") from None


def _pairs(given: Pairs, variables: Mapping[str, str]) -> dict[str, str]:
    """A name with no value takes one from `variables`, and never from the host."""
    if isinstance(given, dict):
        texts = {k: str(v).lower() if isinstance(v, bool) else v for k, v in given.items()}
        given = [key if value is None else f"{key}={value}" for key, value in texts.items()]
    parts = (pair.partition("=") for pair in given)
    return {
        name: value if equals else variables[name]
        for name, equals, value in parts
        if equals or name in variables
    }

"""The part of a compose file that tasks use, as `docker run` options.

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

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?)([-?])([^}]*))?\})")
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
    limits, entrypoint = spec.deploy.resources.limits, _words(spec.entrypoint)
    valued = {
        "workdir": spec.working_dir,
        "user": spec.user,
        "platform": spec.platform,
        "shm-size": spec.shm_size,
        "memory": spec.mem_limit or limits.memory or None,  # An unset ${NAME} is no limit.
        "cpus": spec.cpus or limits.cpus or None,
        "entrypoint": None if spec.entrypoint is None else "".join(entrypoint[:1]),
        "init": spec.init or None,
        "tty": spec.tty or None,
        "interactive": spec.stdin_open or None,
        **(_health(spec.healthcheck) if spec.healthcheck else {}),
    }
    options = [f"--{key}={value}" for key, value in valued.items() if value is not None]
    options += [f"--env={pair}" for pair in _pairs(spec.environment, variables)]
    command = base.command if spec.command is None else _words(spec.command)
    return replace(
        base,
        source=source,
        options=(*options, *base.options),  # The task's own settings win.
        command=(*entrypoint[1:], *command),
        aliases=tuple(filter(None, [spec.hostname, spec.container_name])),
        checked=spec.healthcheck is not None,
    )


def _build(given: str | _Build, folder: Path, variables: Mapping[str, str]) -> Build:
    spec = _Build.model_construct(context=given) if isinstance(given, str) else given
    options = [f"--build-arg={pair}" for pair in _pairs(spec.args, variables)]
    options += [f"--target={spec.target}"] * bool(spec.target)
    context = (folder / spec.context).resolve()
    return Build(context, context / spec.dockerfile, tuple(options))


def _health(health: _Health) -> dict[str, object]:
    kind, *words = (
        ["CMD-SHELL", health.test] if isinstance(health.test, str) else health.test or [""]
    )
    if kind == "NONE":
        return {"no-healthcheck": True}
    times = health.model_dump(exclude={"test"})
    options = {f"health-{key.replace('_', '-')}": value for key, value in times.items()}
    return options | {"health-cmd": (shlex.join if kind == "CMD" else " ".join)(words) or None}


def _words(command: str | list[str] | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command) if isinstance(command, str) else command or ())
    except ValueError as error:
        raise TaskError(f"Cannot split the compose command {command!r}: {error}.") from None


def _pairs(given: Pairs, variables: Mapping[str, str]) -> list[str]:
    """Each as NAME=VALUE. From a bare name, Docker would read the host's variable."""
    if isinstance(given, dict):
        texts = {k: str(v).lower() if isinstance(v, bool) else v for k, v in given.items()}
        given = [key if value is None else f"{key}={value}" for key, value in texts.items()]
    return [
        pair if "=" in pair else f"{pair}={variables[pair]}"
        for pair in given
        if "=" in pair or pair in variables
    ]

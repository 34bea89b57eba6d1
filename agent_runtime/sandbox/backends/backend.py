"""Chooses between Docker and bubblewrap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.sandbox.backends.bubblewrap import Bubblewrap
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.settings import SandboxSettings


@runtime_checkable
class SandboxBackend(Protocol):
    """Starts containers. Making one checks that it works here, and raises `SandboxError` if not."""

    name: str
    version: str
    unenforced: tuple[str, ...]

    async def prepare(self, settings: SandboxSettings) -> None:
        """Build or fetch what containers need, unless it is there."""

    def start(self, settings: SandboxSettings, name: str) -> Container:
        """Start one container, in the background."""


def _docker() -> SandboxBackend:
    from agent_runtime.sandbox.backends.docker import Docker  # The SDK is slow to import.

    return Docker()


_BACKENDS: dict[str, Callable[[], SandboxBackend]] = {"docker": _docker, "bubblewrap": Bubblewrap}


def choose(name: str | None, *, needs_docker: bool = False) -> SandboxBackend:
    """The back end `name`, or with `None` the first that works."""
    if name is not None and name not in _BACKENDS:
        raise ConfigError(f"backend must be 'docker' or 'bubblewrap', not {name!r}.")
    if needs_docker and name == "bubblewrap":
        raise ConfigError("image, base_image and runtime need Docker. Drop them, or backend.")
    reasons = []
    for candidate in ["docker"] if needs_docker else [name] if name else _BACKENDS:
        try:
            return _BACKENDS[candidate]()
        except SandboxError as reason:
            reasons.append(str(reason))
    raise SandboxError(" ".join(["No sandbox is available.", *reasons]))


@dataclass(frozen=True)
class Diagnosis:
    """Which back end a `Sandbox` would use here."""

    backend: str | None
    """Its name, or `None` when neither works."""
    message: str
    """What will be used and what it cannot limit, or how to get a sandbox."""


def diagnose() -> Diagnosis:
    """Which back end `Sandbox()` would use. It builds nothing and never raises."""
    try:
        backend = choose(None)
    except SandboxError as error:
        return Diagnosis(None, str(error))
    gaps = f", which cannot limit: {', '.join(backend.unenforced)}" if backend.unenforced else ""
    return Diagnosis(backend.name, backend.version + gaps)

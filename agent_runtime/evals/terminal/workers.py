"""Workers that run trials: one in this process, or several on a Ray cluster.

Tasks are sent to Ray workers and their results come back, so no disk has to be shared.
"""

import asyncio
import io
import logging
import math
import os
import tarfile
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from agent_runtime._utils.files import extract_own
from agent_runtime._utils.portal import in_thread
from agent_runtime.agent import Agent
from agent_runtime.errors import AgentRuntimeError, ConfigError
from agent_runtime.evals.terminal import agents
from agent_runtime.evals.terminal.engine import TaskEngine
from agent_runtime.evals.terminal.suite import TaskEntry
from agent_runtime.evals.terminal.task import TaskOptions
from agent_runtime.evals.terminal.trial import Outcome, TerminalTrial, TrialAgent, TrialRun
from agent_runtime.sandbox.host import log

MAX_TRIES = 3
Attempt = tuple[TaskEntry, int]
Slot = Callable[[Attempt], Awaitable[Outcome]]
"""Runs one trial at a time."""


@dataclass(frozen=True)
class WorkerConfig:
    """Everything that a worker needs. It can be pickled, for Ray."""

    load_agent: Callable[[], TrialAgent]
    model: str
    """The name for trajectories."""
    options: TaskOptions


class TrialWorker:
    """Runs trials with one agent, so that they share a loaded model and its batches."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._engine = await TaskEngine.connect(self._config.options)
        self._agent = self._config.load_agent()
        if isinstance(self._agent, Agent):
            await self._stack.enter_async_context(agents.opened(self._agent))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def run(self, attempt: Attempt) -> Outcome:
        return await TrialRun(self._engine, self._agent, self._config.model).run(*attempt)


@asynccontextmanager
async def worker_slots(
    config: WorkerConfig, ray: str | None, count: int | None
) -> AsyncIterator[list[Slot]]:
    """One slot for each worker: on the Ray cluster at `ray`, or else in this process."""
    if ray:
        async with _ray_slots(ray, config, count) as slots:
            yield slots
    else:
        async with TrialWorker(config) as worker:
            yield [worker.run]


class _Actor:
    """A worker on Ray. It opens on its first trial, since Ray restarts it if it dies."""

    def __init__(self, config: WorkerConfig) -> None:
        self._worker = TrialWorker(config)
        self._opening: asyncio.Task[TrialWorker] | None = None

    async def run(self, entry: TaskEntry, attempt: int, archive: bytes) -> Outcome:
        self._opening = self._opening or asyncio.create_task(self._worker.__aenter__())
        worker = await self._opening
        with tempfile.TemporaryDirectory() as parent:
            await in_thread(lambda: extract_own(archive, parent))
            return await worker.run(
                (replace(entry, folder=Path(parent, entry.folder.name)), attempt)
            )


@asynccontextmanager
async def _ray_slots(
    address: str, config: WorkerConfig, count: int | None
) -> AsyncIterator[list[Slot]]:
    """A slot for each worker. By default there is one worker to a node."""
    ray = await in_thread(lambda: _connect(address))
    try:
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        if not nodes:
            raise ConfigError(f"The Ray cluster at {address} has no node with a CPU.")
        count = count or len(nodes)
        share = math.ceil(count / len(nodes))
        cpus, gpus = (min(node.get(kind, 0) for node in nodes) / share for kind in ("CPU", "GPU"))
        actor = ray.remote(_Actor).options(
            num_cpus=_whole(cpus),
            num_gpus=_whole(min(gpus, 1)),
            max_restarts=-1,
            scheduling_strategy="SPREAD",
        )
        log.info("Waiting for %d Ray worker(s), of %g CPU(s) each", count, _whole(cpus))
        yield [partial(_run_on, actor.remote(config)) for _ in range(count)]
    finally:
        ray.shutdown()


def _connect(address: str) -> Any:
    if address == "local":
        raise ConfigError("--ray joins a running cluster. For one machine, use --concurrency.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError("--ray needs Ray: pip install ray.") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Cannot join a Ray cluster at {address}: {error}") from None
    return ray


def _whole(amount: float) -> float:
    """Ray takes fractions only below 1."""
    return math.floor(amount) if amount >= 1 else math.floor(amount * 100) / 100


async def _run_on(actor: Any, work: Attempt) -> Outcome:
    from ray.exceptions import RayActorError, RayTaskError

    entry, attempt = work
    archive = await in_thread(lambda: _pack(entry.folder))
    for _ in range(MAX_TRIES):
        try:
            outcome: Outcome = await actor.run.remote(entry, attempt, archive)
            return outcome
        except RayTaskError as error:
            raise AgentRuntimeError(f"A Ray worker cannot run trials: {error.cause}") from None
        except RayActorError:
            log.warning("A Ray worker died during %s. Waiting for it to restart.", entry.name)
            await _await_restart(actor)
    lost = f"The Ray worker died in each of {MAX_TRIES} tries."
    return TerminalTrial(entry.name, attempt, entry.digest, "error", error=lost), {}


async def _await_restart(actor: Any) -> None:
    from ray.exceptions import ActorDiedError, ActorUnavailableError

    while True:
        try:
            await actor.__ray_ready__.remote()
            return
        except ActorUnavailableError:
            await asyncio.sleep(0.5)
        except ActorDiedError as error:
            raise AgentRuntimeError(f"A Ray worker cannot start: {error}") from None


def _pack(folder: Path) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(folder.resolve(), folder.name)
    return archive.getvalue()

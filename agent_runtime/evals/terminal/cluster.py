"""Workers on a Ray cluster. Tasks travel to them and results come back, so no disk is shared."""

import asyncio
import io
import logging
import math
import os
import tarfile
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_runtime._utils.files import extract_own
from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import AgentRuntimeError, ConfigError
from agent_runtime.evals.terminal.runner import Plan, Slot, Worker
from agent_runtime.evals.terminal.suite import Entry
from agent_runtime.evals.terminal.trial import Outcome, Trial
from agent_runtime.sandbox.host import log

MAX_TRIES = 3


class _Actor:
    """Ray makes it again if it dies, so it opens on its first trial."""

    def __init__(self, plan: Plan) -> None:
        self._worker = Worker(plan)
        self._opening: asyncio.Task[Worker] | None = None

    async def run(self, entry: Entry, attempt: int, archive: bytes) -> Outcome:
        self._opening = self._opening or asyncio.create_task(self._worker.__aenter__())
        worker = await self._opening
        with tempfile.TemporaryDirectory() as parent:
            await in_thread(lambda: extract_own(archive, parent))
            return await worker.run(replace(entry, folder=Path(parent, entry.folder.name)), attempt)


@asynccontextmanager
async def ray_slots(address: str, plan: Plan, count: int | None) -> AsyncIterator[list[Slot]]:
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
        yield [partial(_run_on, actor.remote(plan)) for _ in range(count)]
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


async def _run_on(actor: Any, entry: Entry, attempt: int) -> Outcome:
    from ray.exceptions import RayActorError, RayTaskError

    archive = await in_thread(lambda: _pack(entry.folder))
    for _ in range(MAX_TRIES):
        try:
            outcome: Outcome = await actor.run.remote(entry, attempt, archive)
            return outcome
        except RayTaskError as error:
            raise AgentRuntimeError(f"A Ray worker cannot run trials: {error.cause}") from None
        except RayActorError:
            log.warning("A Ray worker died during %s. Waiting for its successor.", entry.name)
            await _successor(actor)
    lost = f"The Ray worker died in each of {MAX_TRIES} tries."
    return Trial(entry.name, attempt, entry.digest, "error", error=lost), {}


async def _successor(actor: Any) -> None:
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

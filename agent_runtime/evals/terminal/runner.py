"""Hands trials to workers: one in this process, or several on a Ray cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Self

from agent_runtime.agent import Agent
from agent_runtime.evals.terminal import agents
from agent_runtime.evals.terminal.engine import Engine
from agent_runtime.evals.terminal.suite import Entry
from agent_runtime.evals.terminal.task import Options
from agent_runtime.evals.terminal.trial import Outcome, Player, TrialRun
from agent_runtime.sandbox.backends.choose import choose

Slot = Callable[[Entry, int], Awaitable[Outcome]]
"""Runs one trial at a time."""


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. It can be pickled."""

    load_player: Callable[[], Player]
    model: str
    """The name for trajectories."""
    options: Options


class Worker:
    """Its trials share one agent, and so one loaded model and its batches."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        choose("docker")
        self._engine = await Engine.connect(self._plan.options)
        self._player = self._plan.load_player()
        if isinstance(self._player, Agent):
            await self._stack.enter_async_context(agents.opened(self._player))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def run(self, entry: Entry, attempt: int) -> Outcome:
        return await TrialRun(self._engine, self._player, self._plan.model).run(entry, attempt)


async def run_all(
    jobs: Sequence[tuple[Entry, int]], slots: Sequence[Slot], ended: Callable[[Outcome], None]
) -> None:
    waiting = iter(jobs)

    async def fill(slot: Slot) -> None:
        for job in waiting:
            ended(await slot(*job))

    try:
        async with asyncio.TaskGroup() as group:
            for slot in slots[: len(jobs)]:
                group.create_task(fill(slot))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None

"""Runs tasks, and sums up their scores."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import AgentRuntimeError, ContextOverflow
from agent_runtime.evals.atlas.judge import Judge, Scored
from agent_runtime.evals.atlas.tasks import Task
from agent_runtime.evals.trajectory import usage_of
from agent_runtime.messages import Message
from agent_runtime.tools.source import ToolSource

PASS_MARKS = (0.5, 0.75)


@dataclass(frozen=True)
class Trial:
    task: str
    error: str | None = None
    """Why it could not be run or judged."""
    stop_reason: str | None = None
    seconds: float | None = None
    answer: str | None = None
    claims: Sequence[Scored] = ()
    missing_tools: Sequence[str] = ()
    messages: Sequence[Message] = field(default=(), repr=False)

    @property
    def coverage(self) -> float | None:
        scores = [claim.score for claim in self.claims if claim.score is not None]
        return fmean(scores) if scores else None

    def facts(self) -> dict[str, Any]:
        rest = {name: value for name, value in vars(self).items() if name != "messages"}
        return {"task": self.task, "coverage": self.coverage, **rest}


@dataclass(frozen=True)
class Runner:
    """The agent and the judge are open. `sources` are those among the agent's tools."""

    agent: Agent
    sources: Sequence[ToolSource]
    judge: Judge
    timeout: float
    allow_missing: bool = False
    judging: bool = True
    """Without it, answers are kept beside their claims, and nothing is scored."""

    async def run_all(
        self, tasks: Sequence[Task], concurrency: int, keep: Callable[[Trial], object]
    ) -> None:
        waiting = iter(tasks)

        async def work() -> None:
            for task in waiting:
                keep(await self.run(task))

        await asyncio.gather(*(work() for _ in tasks[:concurrency]))

    async def run(self, task: Task) -> Trial:
        names = self._names()
        missing = [tool for tool in task.tools if tool.lower() not in names]
        allow = [names[tool.lower()] for tool in task.tools if tool not in missing]
        if missing and not (self.allow_missing and allow):
            error = f"No server offers {', '.join(missing)}."
            return Trial(task.name, error, missing_tools=missing)
        trial = replace(await self._answer(task, allow), missing_tools=missing)
        if trial.error:
            return trial
        if not self.judging:
            return replace(trial, claims=[Scored(claim, None) for claim in task.claims])
        try:
            return replace(trial, claims=await self.judge.score(trial.answer or "", task.claims))
        except AgentRuntimeError as error:
            return replace(trial, error=f"Not judged: {error}")

    async def _answer(self, task: Task, allow: list[str]) -> Trial:
        conversation, started = Conversation(), time.monotonic()
        try:
            async with asyncio.timeout(self.timeout):
                result = await self.agent.arun(task.prompt, conversation=conversation, allow=allow)
            trial = Trial(task.name, stop_reason=result.stop_reason, answer=result.output)
        except TimeoutError:
            trial = Trial(task.name, stop_reason="timeout")
        except ContextOverflow:  # The agent's own limit, so it counts among the scored tasks.
            trial = Trial(task.name, stop_reason="length")
        except AgentRuntimeError as error:
            trial = Trial(task.name, str(error))
        finally:
            await self.agent.registry.end_session(conversation.session)
        return replace(trial, seconds=time.monotonic() - started, messages=conversation.messages)

    def _names(self) -> Mapping[str, str]:
        """The agent's name for each tool, by that name and by Atlas's, which is `server_tool`."""
        own = self.agent.registry.tools()
        prefixed = {
            f"{source.name}_{tool.name}": tool.name
            for source in self.sources
            for tool in source.tools()
            if own.get(tool.name) is tool
        }
        return {key.lower(): name for key, name in (prefixed | {n: n for n in own}).items()}


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    """A task that could not run counts as 0, except under `of_scored_tasks`.

    With an answer that was left unjudged on purpose, the rates are None.
    """
    scored = [trial.coverage for trial in trials if trial.coverage is not None]
    failed = sum(trial.error is not None for trial in trials)
    rates = _rates([trial.coverage or 0.0 for trial in trials])
    usage = usage_of(message for trial in trials for message in trial.messages)
    return {
        **(rates if len(scored) + failed == len(trials) else dict.fromkeys(rates)),
        "tasks": len(trials),
        "could_not_run": failed,
        "of_scored_tasks": _rates(scored) if scored else None,
        "agent_tokens": {
            "input": usage.input_tokens,
            "cached": usage.cached_tokens,
            "output": usage.output_tokens,
        },
    }


def _rates(coverages: list[float]) -> dict[str, float]:
    passes = {f"pass_rate_{mark}": fmean(c >= mark for c in coverages) for mark in PASS_MARKS}
    return {"coverage": fmean(coverages), **passes}

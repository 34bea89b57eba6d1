"""Runs tasks, and sums up their scores."""

import asyncio
import logging
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from agent_runtime._utils.home import state_dir
from agent_runtime._utils.portal import Portal
from agent_runtime.agent import Agent
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import AgentRuntimeError, ContextOverflow
from agent_runtime.evals.atlas.judge import ClaimScore, Judge, spot_check
from agent_runtime.evals.atlas.tasks import AtlasTask
from agent_runtime.evals.report import Section
from agent_runtime.evals.runner import REPORT, RESULTS, ResultsFolder, Trial, run_all
from agent_runtime.evals.trajectory import to_atif, usage_of
from agent_runtime.messages import Message
from agent_runtime.tools.source import ToolSource

log = logging.getLogger("agent_runtime")
PASS_MARKS = (0.5, 0.75)
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


@dataclass(frozen=True)
class AtlasTrial(Trial):
    """One answer to an MCP task, with the judge's score for each claim."""

    seconds: float | None = None
    answer: str | None = None
    claims: Sequence[ClaimScore] = ()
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
class AtlasRunner:
    """Runs tasks on an open agent, and has an open judge score the answers."""

    agent: Agent
    sources: Sequence[ToolSource]
    """The MCP servers among the agent's tools."""
    judge: Judge
    timeout: float
    allow_missing: bool = False
    judging: bool = True
    """If false, answers are kept beside their claims, and nothing is scored."""

    def evaluate(
        self,
        tasks: Sequence[AtlasTask],
        folder: ResultsFolder,
        configuration: Mapping[str, Any],
        limit: int | None = None,
        concurrency: int = 1,
    ) -> dict[str, Any]:
        """Check the judge, run the first `limit` tasks, and write and return the results."""
        log.info("Checking the judge")
        # On all tasks whatever the limit, since a judge could pass on a few by chance.
        judging, about = asyncio.run(spot_check(self.judge, tasks))
        if "warning" in about:
            log.warning(about["warning"])
        trials = {task.name: AtlasTrial(task.name, error="Interrupted.") for task in tasks[:limit]}
        trajectories = {}

        def results() -> tuple[dict[str, Any], list[dict[str, Any]]]:
            facts = summarise([*trials.values()]) | about | {"configuration": configuration}
            return facts, [trial.facts() for trial in trials.values()]

        def ended(trial: AtlasTrial) -> None:
            trials[trial.task] = trial
            if trial.messages:
                trajectories[trial.task] = trajectory = to_atif(
                    trial.messages,
                    session=trial.task,
                    model=configuration["model"],
                    instructions=self.agent.instructions,
                )
                number, name = [*trials].index(trial.task) + 1, _UNSAFE.sub("_", trial.task)[:80]
                folder.write(f"trajectories/{number}-{name}.json", trajectory)
            facts, rows = results()
            folder.write(RESULTS, facts | {"trials": rows})  # In case this process is killed.
            score = "not scored" if trial.coverage is None else f"coverage {trial.coverage:.2f}"
            log.info("%s: %s", trial.task, trial.error or score)

        try:
            slots = [replace(self, judging=judging).run] * min(concurrency, len(tasks))
            Portal("agent-runtime-trials").run(run_all(tasks[:limit], slots, ended))
        finally:
            facts, rows = results()
            sections = [Section(row["task"], row, trajectories.get(row["task"])) for row in rows]
            report = folder.finish(f"MCP tasks: {configuration['path']}", facts, rows, sections)
            log.info("The report is %s", folder.path / REPORT)
        return report

    async def run(self, task: AtlasTask) -> AtlasTrial:
        names = self._names()
        missing = [tool for tool in task.tools if tool.lower() not in names]
        allow = [names[tool.lower()] for tool in task.tools if tool not in missing]
        if missing and not (self.allow_missing and allow):
            error = f"No server offers {', '.join(missing)}."
            return AtlasTrial(task.name, error=error, missing_tools=missing)
        trial = replace(await self._answer(task, allow), missing_tools=missing)
        if trial.error:
            return trial
        if not self.judging:
            return replace(trial, claims=[ClaimScore(claim, None) for claim in task.claims])
        try:
            return replace(trial, claims=await self.judge.score(trial.answer or "", task.claims))
        except AgentRuntimeError as error:
            return replace(trial, error=f"Not judged: {error}")

    async def _answer(self, task: AtlasTask, allow: list[str]) -> AtlasTrial:
        conversation, started = Conversation(), time.monotonic()
        try:
            async with asyncio.timeout(self.timeout):
                result = await self.agent.arun(task.prompt, conversation=conversation, allow=allow)
            trial = AtlasTrial(task.name, stop_reason=result.stop_reason, answer=result.output)
        except TimeoutError:
            trial = AtlasTrial(task.name, stop_reason="timeout")
        except ContextOverflow:  # The agent's own limit, so it counts among the scored tasks.
            trial = AtlasTrial(task.name, stop_reason="length")
        except AgentRuntimeError as error:
            trial = AtlasTrial(task.name, error=str(error))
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


def output_folder(given: str | None) -> ResultsFolder:
    prefix = time.strftime("mcp-%Y%m%d-%H%M%S-")
    return ResultsFolder(Path(given or tempfile.mkdtemp(prefix=prefix, dir=state_dir("evals"))))


def summarise(trials: Sequence[AtlasTrial]) -> dict[str, Any]:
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

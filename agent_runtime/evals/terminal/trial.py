"""One attempt at one task: build, start, let the agent work, grade, remove."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Literal

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.evals.runner import Trial
from agent_runtime.evals.terminal import agents, oracle, verifier
from agent_runtime.evals.terminal.engine import TaskEngine
from agent_runtime.evals.terminal.environment import Environment, started
from agent_runtime.evals.terminal.suite import TaskEntry, load_task
from agent_runtime.evals.terminal.task import Phase, Step, Task, Unsupported
from agent_runtime.messages import Usage, UserMessage, encodable
from agent_runtime.sandbox import Sandbox

TrialAgent = agents.AgentSource | Literal["oracle", "nop"]
TRAJECTORY = "trajectory.json"
_NO_TIMEOUT = 1e7


@dataclass(frozen=True)
class TerminalTrial(Trial):
    """One attempt at a Terminal-Bench task, with its rewards and timings."""

    attempt: int
    digest: str
    status: Literal["passed", "failed", "error", "unsupported"]
    reward: float | None = None
    rewards: dict[str, float] = field(default_factory=dict)
    network: bool | None = None
    usage: Usage = field(default_factory=Usage)
    seconds: dict[str, float] = field(default_factory=dict)


Outcome = tuple[TerminalTrial, dict[str, bytes]]
"""With the files to keep."""


class TrialRun:
    """Runs one trial, and keeps its transcript, logs and timings even if it fails."""

    def __init__(self, engine: TaskEngine, agent: TrialAgent, model: str) -> None:
        self._engine, self._agent, self._model = engine, agent, model
        self._transcript = agents.Transcript()
        self._files: dict[str, bytes] = {}
        self._seconds: dict[str, float] = {}
        self._graded: list[verifier.Rewards] = []
        self._error: str | None = None

    async def run(self, entry: TaskEntry, attempt: int) -> Outcome:
        trial = TerminalTrial(entry.name, attempt, entry.digest, "error")
        try:
            with self._timing("total"):
                task = load_task(entry.folder, self._engine.options)
                trial = replace(trial, network=self._engine.gives_network(task))
                await self._run_steps(task, entry.digest)
            trial = self._scored(trial, task)
        except Unsupported as error:
            trial, self._error = replace(trial, status="unsupported"), str(error)
        except Exception as error:  # One task's fault must not end a long run.
            self._error = self._error or _describe(error)
        done = self._transcript
        seconds = {name: round(value, 3) for name, value in self._seconds.items()}
        trial = replace(
            trial,
            error=self._error,
            stop_reason=done.stop_reason,
            usage=done.usage,
            seconds=seconds,
        )
        files = {f"logs/{name}": data for name, data in self._files.items()}
        return trial, {TRAJECTORY: done.to_json(self._model), **files}

    async def _run_steps(self, task: Task, version: str) -> None:
        with self._timing("build"):
            services = (*task.sidecars, task.main)
            images = [await self._engine.image(task, service, version) for service in services]
        # Sandboxes stay open to the end, as the tests may need servers that the agent started.
        async with AsyncExitStack() as stack:
            with self._timing("start"):
                environment = await stack.enter_async_context(started(self._engine, task, images))
                await environment.await_health(task.healthcheck, None)
            for step in map(self._scale_timeouts, task.steps):
                with self._timing("start"):
                    await self._set_up(environment, step)
                sandbox = await self._act(environment, task, step, stack)
                with self._timing("verify"):
                    state = await sandbox.shell_state() if sandbox and task.same_shell else ""
                    logs = await verifier.run_tests(environment, task, step, state)
                prefix = f"{step.name}/" if step.name else ""
                self._files |= {prefix + name: data for name, data in logs.items()}
                self._graded.append(rewards := verifier.read_rewards(task, logs))
                if any(rewards.get(k, -1e308) < least for k, least in step.min_rewards.items()):
                    return

    async def _set_up(self, environment: Environment, step: Step) -> None:
        if self._graded:
            await verifier.clear(environment)
        if step.files:
            await environment.upload([step.files], environment.directory)
            if step.name and (step.files / "setup.sh").exists():
                phase = Phase(step.verifier.seconds, step.agent.user)
                await environment.check('bash "$PWD/setup.sh"', phase, "The step's setup.sh")
        await environment.await_health(step.healthcheck, step.agent.user)

    async def _act(
        self, environment: Environment, task: Task, step: Step, stack: AsyncExitStack
    ) -> Sandbox | None:
        """An agent that times out or raises is graded all the same."""
        if self._agent == "nop":
            self._transcript.messages.append(UserMessage(step.instruction))
            return None
        with self._timing("start"):
            if isinstance(self._agent, str):
                variables = {"DEBIAN_FRONTEND": "noninteractive", **task.solution_variables}
                sandbox = environment.sandbox(replace(step.agent, variables=variables), _NO_TIMEOUT)
                await stack.enter_async_context(sandbox)
                work = partial(oracle.solve, environment, sandbox, task, step)
            else:
                sandbox = environment.sandbox(step.agent, self._engine.options.command_timeout)
                await stack.enter_async_context(sandbox)
                if (agent := agents.agent_for(self._agent, sandbox)) is not self._agent:
                    await stack.enter_async_context(agents.opened(agent))
                work = partial(agents.attempt, agent, sandbox, step.instruction)
        try:
            with self._timing("agent"):
                async with asyncio.timeout(step.agent.seconds) as limit:
                    await work(self._transcript)
        except Unsupported:
            raise
        except Exception as error:
            if limit.expired():
                self._transcript.stop_reason = "timeout"
            else:
                self._error = f"The agent failed: {_describe(error)}"
        return sandbox

    def _scale_timeouts(self, step: Step) -> Step:
        def scaled(phase: Phase) -> Phase:
            factor = self._engine.options.timeout_multiplier
            return replace(phase, seconds=phase.seconds and phase.seconds * factor)

        return replace(step, agent=scaled(step.agent), verifier=scaled(step.verifier))

    def _scored(self, trial: TerminalTrial, task: Task) -> TerminalTrial:
        counted = self._graded[-1:] if task.last_step_counts else self._graded
        keys = dict.fromkeys(key for rewards in counted for key in rewards)
        rewards = {key: fmean(step.get(key, 0) for step in counted) for key in keys}
        reward = rewards.get("reward", fmean(rewards.values()))
        trial = replace(trial, reward=reward, rewards=rewards)
        # A mean would let a count, such as of tokens, make up for a failed check.
        reached = rewards.get("reward", min(rewards.values())) >= 1
        if reached and len(self._graded) == len(task.steps):
            return replace(trial, status="passed")
        return replace(trial, status="error" if self._error else "failed")

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._seconds[phase] = self._seconds.get(phase, 0) + time.monotonic() - start


def _describe(error: Exception) -> str:
    text = (
        str(error) if isinstance(error, AgentRuntimeError) else f"{type(error).__name__}: {error}"
    )
    return encodable(text)

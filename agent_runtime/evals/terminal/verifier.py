"""Runs a step's tests after the agent, and reads their verdict."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field, StrictBool, TypeAdapter

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.evals.terminal.environment import ROOT, Environment
from agent_runtime.evals.terminal.task import Step, Task, TaskError
from agent_runtime.sandbox import guest

Rewards = dict[str, float]
OUTPUT = "verifier/test-stdout.txt"
_Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]
_REWARDS: TypeAdapter[Rewards] = TypeAdapter(
    Annotated[dict[str, _Number | StrictBool], Field(min_length=1)]
)
_SUMMARY = re.compile(r"=\s*short test summary info\s*=", re.IGNORECASE)
_OUTCOME = re.compile(r"^[ \t]*(PASSED|SKIPPED|XFAIL|FAILED|XPASS|ERROR):?[ \t]+\S", re.MULTILINE)
_CLEAR = "rm -rf /tests /logs/verifier && mkdir -p /logs/verifier && chmod 777 /logs/verifier"
_FORGED = "forged"


async def clear(environment: Environment, step: Step) -> None:
    """Remove the tests and any verdict. An agent that wrote one loses its background processes."""
    look = f'for f in /logs/verifier/reward.*; do [ -e "$f" ] && echo {_FORGED}; done'
    outside = replace(environment, directory="/")  # The agent may have removed its directory.
    if _FORGED in await outside.check(f"{look}; {_CLEAR}; {look}; true", ROOT, "Clearing the logs"):
        every_call = shlex.join(["sh", "-c", guest.script("kill.sh"), ".*"])
        await outside.run(every_call, replace(ROOT, user=step.agent.user), "Stopping the agent")
        await outside.check(_CLEAR, ROOT, "Clearing the logs")


async def run_tests(
    environment: Environment, task: Task, step: Step, shell_state: str
) -> dict[str, bytes]:
    """The files under /logs afterwards, with the tests' output."""
    await clear(environment, step)
    await environment.upload(step.tests, "/tests")
    script = "/tests/test.sh" if task.format == "harbor" else "bash /tests/run-tests.sh"
    done = await environment.run(f"{shell_state}\n{script}", step.verifier, "The verifier")
    try:
        logs = await environment.download("/logs")
    except AgentRuntimeError:  # The agent's own logs may be too large, and must not cost the grade.
        verdict = await environment.download("/logs/verifier")
        logs = {f"verifier/{name}": data for name, data in verdict.items()}
    return logs | {OUTPUT: done.text.encode()}


def read_rewards(task: Task, logs: Mapping[str, bytes]) -> Rewards:
    output = logs[OUTPUT].decode()
    ending = f"The tests' output ends: {output[-300:].strip()}"
    if task.format == "v1":
        outcomes = _OUTCOME.findall("".join(_SUMMARY.split(output, maxsplit=1)[1:]))
        if not outcomes:
            raise TaskError(f"The tests printed no pytest summary. {ending}")
        return {"reward": float(set(outcomes) <= {"PASSED", "SKIPPED", "XFAIL"})}
    name = next((n for n in ("reward.json", "reward.txt") if f"verifier/{n}" in logs), None)
    if not name:
        raise TaskError(f"The tests wrote no reward file. {ending}")
    data = logs[f"verifier/{name}"]
    try:
        if name == "reward.txt":
            return _REWARDS.validate_python({"reward": float(data)})
        return {key: float(value) for key, value in _REWARDS.validate_json(data).items()}
    except ValueError:
        wanted = "a finite number" if name == "reward.txt" else "an object of finite numbers"
        raise TaskError(f"{name} must hold {wanted}, and holds {data[:80]!r}.") from None

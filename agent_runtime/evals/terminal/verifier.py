"""Runs a step's tests after the agent, and reads their verdict."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field, StrictBool, TypeAdapter

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.evals.terminal.environment import ROOT, Environment
from agent_runtime.evals.terminal.task import Step, Task, TaskError

Rewards = dict[str, float]
OUTPUT = "verifier/test-stdout.txt"
_Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]
_REWARDS: TypeAdapter[Rewards] = TypeAdapter(
    Annotated[dict[str, _Number | StrictBool], Field(min_length=1)]
)
_SUMMARY = re.compile(r"=\s*short test summary info\s*=", re.IGNORECASE)
_OUTCOME = re.compile(r"^[ \t]*(PASSED|SKIPPED|XFAIL|FAILED|XPASS|ERROR):?[ \t]+\S", re.MULTILINE)
_VERDICTS = "/.verdicts"
_CLEAR = f"rm -rf /tests /logs/verifier {_VERDICTS}"
_OPEN = "mkdir -p -m 777 /logs/verifier"
# Sets `busy` if the agent left a process running. It ignores our own: those that the engine started
# (parent 0), the `sleep` and `cat` that keep them alive, and the worker's one spare Python.
_BUSY = """spare=; for file in /proc/[0-9]*/stat; do
    read -r _ name state parent _ 2>/dev/null <"$file" || continue
    case "$name $state $parent" in
        "(sleep) "* | "(cat) "* | *" Z "* | *" 0") ;;
        *" 1") busy=1 ;;
        "(python"*) busy=$busy$spare spare=1 ;;
        *) busy=1 ;;
    esac
done"""
# Each process follows this link through its own descriptors, and only the tests inherit ours.
_GUARD = (
    f'mkdir -p /logs && mkdir -m 711 {_VERDICTS} && mkdir -m 777 "$VERDICT" '
    "&& ln -s /proc/self/fd/8 /logs/verifier && echo guarded"
)


async def clear(environment: Environment) -> None:
    """Remove the previous step's tests and rewards, so that the agent cannot read them."""
    await _as_root(environment, f"{_CLEAR} /solution && {_OPEN}")


async def run_tests(
    environment: Environment, task: Task, step: Step, shell_state: str
) -> dict[str, bytes]:
    """Run the tests, and return their output with the files under /logs."""
    private = await _prepare(environment, task)
    await environment.upload(step.tests, "/tests")
    script = "/tests/test.sh" if task.format == "harbor" else "bash /tests/run-tests.sh"
    phase = step.verifier
    if private:  # In a variable, since every user can read a command line.
        script = f'exec 8<"$_VERDICT"; unset _VERDICT; {script}'
        phase = replace(phase, variables={**phase.variables, "_VERDICT": private})
    done = await environment.run(f"{shell_state}\n{script}", phase, "The verifier")
    return await _collect(environment, private) | {OUTPUT: done.text.encode()}


async def _prepare(environment: Environment, task: Task) -> str | None:
    """Empty /logs/verifier. If any process could write a reward, return the folder behind it."""
    private = f"{_VERDICTS}/{uuid.uuid4().hex}"
    look = _BUSY if task.format == "harbor" else ":"  # Version 1 has no reward file.
    script = f'busy=; {look}; {_CLEAR} && if [ "$busy" ]; then {_GUARD}; else {_OPEN}; fi'
    return private if "guarded" in await _as_root(environment, script, VERDICT=private) else None


async def _as_root(environment: Environment, script: str, **variables: str) -> str:
    outside = replace(environment, directory="/")  # The agent may have removed its directory.
    return await outside.check(script, replace(ROOT, variables=variables), "Clearing the logs")


async def _collect(environment: Environment, private: str | None) -> dict[str, bytes]:
    try:
        logs = await environment.download("/logs")
        if not private:
            return logs
    except AgentRuntimeError:  # The agent's own logs may be too large, and must not cost the grade.
        logs = {}
    verdict = await environment.download(private or "/logs/verifier")
    others = {name: data for name, data in logs.items() if name.split("/")[0] != "verifier"}
    return others | {f"verifier/{name}": data for name, data in verdict.items()}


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

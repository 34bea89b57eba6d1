"""Plays a task's own solution."""

import asyncio
import re
import time
import uuid

from agent_runtime.evals.reading import Table, read_data
from agent_runtime.evals.terminal.agents import Transcript
from agent_runtime.evals.terminal.environment import Environment
from agent_runtime.evals.terminal.task import Step, Task, TaskError, refuse, require
from agent_runtime.messages import UserMessage
from agent_runtime.sandbox import Execution, Sandbox

_STATE = "/tmp/.oracle-state"


class _Keys(Table):
    command: str
    min_timeout_sec: float = 0
    max_timeout_sec: float = 180
    block: bool = False
    append_enter: bool = True

    @property
    def text(self) -> str:
        """For the `terminal` tool, which writes tmux's C-c as ^C."""
        if re.fullmatch("C-[a-z]", self.command):
            return f"^{self.command[2].upper()}"
        refuse({"append_enter: false in solution.yaml": not self.append_enter})
        return "\n" if self.command in ("", "Enter") else self.command


async def solve(
    environment: Environment, sandbox: Sandbox, task: Task, step: Step, into: Transcript
) -> None:
    into.messages.append(UserMessage(step.instruction))
    if step.solution.suffix == ".yaml":
        for keys in read_data(step.solution, list[_Keys]):
            await into.record("terminal", _type(sandbox, keys), text=keys.command)
        if not task.same_shell:
            return
        save = f"{{ export -p; printf 'cd %q' \"$PWD\"; }} >{_STATE}"
        await _type(sandbox, _Keys(command=save, block=True))
        command = f". {_STATE}; rm {_STATE}"
    elif task.format == "v1":
        await environment.upload([require(step.solution)], "/oracle")
        command = "bash /oracle/solution.sh"
    else:
        await environment.upload([require(step.solution / "solve.sh").parent], "/solution")
        command = "/solution/solve.sh"
    await into.record("bash", sandbox.call("bash", command=command), command=command)


async def _type(sandbox: Sandbox, keys: _Keys) -> Execution:
    text, mark = keys.text, uuid.uuid4().hex
    if keys.block:  # The quotes keep the terminal's echo from matching.
        text = f"{{ {text.rstrip()}\n}}; echo {mark[:8]}''{mark[8:]}"
    deadline = time.monotonic() + keys.max_timeout_sec
    shown = (await sandbox.call("terminal", text=text)).text
    while keys.block and mark not in shown:
        if time.monotonic() > deadline:
            raise TaskError(
                f"The solution's {keys.command!r} took over {keys.max_timeout_sec:g} s."
            )
        shown += (await sandbox.call("terminal", text="")).text
    await asyncio.sleep(0 if keys.block else keys.min_timeout_sec)
    return Execution(shown)

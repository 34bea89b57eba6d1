import json
import os
import subprocess
import sys

from tests.cli.support import run_command
from tests.docker_support import missing

CHECK = "if [ -e /tmp/done ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
COMMAND = [sys.executable, "-m", "agent_runtime", "eval", "terminal"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def harbor(folder, toml="", *, test=CHECK, solve="touch /tmp/done", image="shell", files=()):
    """A task on a prebuilt image. `toml` continues its [environment] table."""
    head = f'[environment]\ndocker_image = "{image}"\nnetwork_mode = "no-network"\n'
    scripts = {
        "tests/test.sh": f"#!/bin/sh\n{test}\n",
        "solution/solve.sh": f"#!/bin/sh\n{solve}\n",
    }
    return write(
        folder, {"task.toml": head + toml, "instruction.md": "Do it.", **scripts, **dict(files)}
    )


def agent_file(folder, *commands):
    """An agent that runs each command in a turn of its own."""
    turns = [*([("bash", {"command": command})] for command in commands), "Done."]
    source = (
        "from agent_runtime import Agent\nfrom agent_runtime.testing import ScriptedModel\n"
        f"def agent(sandbox):\n    return Agent(ScriptedModel({turns!r}), [sandbox])\n"
    )
    return f"{write(folder, {'mine.py': source})}/mine.py:agent"


def stand_ins():
    shell, python = (
        os.environ.get(name) or missing(f"{name} is not set.")
        for name in ("TEST_SHELL_IMAGE", "AGENT_RUNTIME_BASE_IMAGE")
    )
    return [f"--base-image=shell={shell}", f"--base-image=python:3.13-slim={python}"]


def evaluate(path, agent, *flags):
    """What `--json` prints."""
    words = ["eval", "terminal", path, "--agent", agent, *stand_ins(), *flags]
    return json.loads(run_command(*words, "--json")[1])


def by_task(results, key):
    return {trial["task"]: trial[key] for trial in results["trials"]}


def containers_of(pid):
    listing = ["docker", "ps", "--all", "--quiet", f"--filter=label=agent-runtime.owner={pid}"]
    return subprocess.check_output(listing, text=True).split()

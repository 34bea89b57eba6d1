"""The flags of `agent-runtime eval terminal`."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from agent_runtime.cli.flags.shared import add_agent, positive


def add(parser: ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("path", help="a task's folder, or a folder of them")
    flag = parser.add_argument_group("run").add_argument
    flag(
        "--agent",
        type=_agent,
        default="runtime",
        help="runtime (the default), oracle, nop, or your own FILE.py:agent",
    )
    flag("--attempts", "-k", type=positive, default=1, help="trials for each task")
    flag("--concurrency", "-n", type=positive, default=1, help="trials at once on each worker")
    flag("--output", metavar="FOLDER", help="where to keep the run, or the run to continue")
    flag("--retry-errors", action="store_true", help="run saved trials again if they had errors")
    flag("--ray", metavar="ADDRESS", help="spread the trials over this Ray cluster")
    flag("--workers", type=positive, help="how many Ray workers (default: one for each node)")

    flag = parser.add_argument_group("filters").add_argument
    flag("--task", metavar="GLOB", help="only tasks with such a name", **many)
    flag("--exclude", metavar="GLOB", help="no tasks with such a name", **many)
    flag("--tag", help="only tasks with this difficulty, category or tag", **many)
    flag("--limit", type=positive, help="only the first so many tasks")

    flag = parser.add_argument_group("environments").add_argument
    flag(
        "--base-image",
        type=_stand_in,
        metavar="NAME=LOCAL",
        help="use a local image where a task names NAME",
        **many,
    )
    flag("--env", type=_variable, metavar="NAME[=VALUE]", help="let tasks read ${NAME}", **many)
    flag("--no-network", action="store_true", help="give no task or build a network")
    flag("--force-build", action="store_true", help="build even where a task has a docker_image")
    flag("--timeout-multiplier", type=_amount, default=1.0, help="scales each task's timeouts")
    flag("--command-timeout", type=_amount, default=120.0, help="seconds for each sandbox call")
    add_agent(parser)


def _agent(text: str) -> str:
    if text in ("runtime", "oracle", "nop"):
        return text
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ArgumentTypeError(f"{text!r} is not runtime, oracle, nop or FILE.py:agent")
    if not Path(file).is_file():
        raise ArgumentTypeError(f"there is no file {file!r}")
    return f"{Path(file).resolve()}:{name}"


def _stand_in(text: str) -> tuple[str, str]:
    named, _, local = text.partition("=")
    if not named or len(local.split()) != 1:
        raise ArgumentTypeError(f"{text!r} is not NAME=LOCAL, as in python:3.13-slim=my-base")
    return named, local


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not given and name not in os.environ:
        raise ArgumentTypeError(f"{name} is not set. Set it, or write {name}=VALUE")
    return name, value if given else os.environ[name]


def _amount(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number above 0")

"""`agent-runtime eval terminal`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent_runtime.cli.setup import AGENT, MODEL, Args, agent_from, command, flag, number, positive
from agent_runtime.cli.terminal import Row, Terminal
from agent_runtime.errors import ConfigError

if TYPE_CHECKING:
    from agent_runtime.evals.terminal.trial import TrialAgent


def _agent_spec(text: str) -> str:
    if text in ("runtime", "oracle", "nop"):
        return text
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"{text!r} is not runtime, oracle, nop or FILE.py:agent")
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file!r}")
    return f"{Path(file).resolve()}:{name}"


def _image_pair(text: str) -> tuple[str, str]:
    named, _, local = text.partition("=")
    if not named or len(local.split()) != 1:
        raise ValueError(f"{text!r} is not NAME=LOCAL, as in python:3.13-slim=my-base")
    return named, local


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not given and name not in os.environ:
        raise ValueError(f"{name} is not set. Set it, or write {name}=VALUE")
    return name, value if given else os.environ[name]


_many = partial(flag, multiple=True)
_FLAGS = [
    flag("--agent", "runtime, oracle, nop or FILE.py:agent.", type=_agent_spec, default="runtime"),
    flag("--attempts -k", "Trials for each task.", type=positive, default=1),
    flag("--concurrency -n", "Trials at once on each worker.", type=positive, default=1),
    flag("--output", "Where to keep the run, or the run to continue.", metavar="FOLDER"),
    flag("--retry-errors", "Run saved trials again if they had errors.", is_flag=True),
    flag("--ray", "Spread the trials over this Ray cluster.", metavar="ADDRESS"),
    flag("--workers", "How many Ray workers. [default: one a node]", type=positive),
    _many("--task", "Only tasks with such a name.", metavar="GLOB"),
    _many("--exclude", "No tasks with such a name.", metavar="GLOB"),
    _many("--tag", "Only tasks with this difficulty, category or tag."),
    flag("--limit", "Only the first so many tasks.", type=positive),
    _many("--base-image", "Use a local image for NAME.", type=_image_pair, metavar="NAME=LOCAL"),
    _many("--env", "Let tasks read ${NAME}.", type=_variable, metavar="NAME[=VALUE]"),
    flag("--no-network", "Give no task or build a network.", is_flag=True),
    flag("--force-build", "Build even where a task has a docker_image.", is_flag=True),
    flag("--timeout-multiplier", "Scales each task's timeouts.", type=number, default=1.0),
    flag("--command-timeout", "Seconds for each sandbox call.", type=number, default=120.0),
]


@command(_FLAGS, AGENT, MODEL, name="terminal")
@click.argument("path")
def terminal_bench(args: Args, terminal: Terminal) -> None:
    """Run the Terminal-Bench tasks in the folder PATH."""
    from agent_runtime.evals.terminal.job import Job
    from agent_runtime.evals.terminal.suite import find_tasks
    from agent_runtime.evals.terminal.task import TaskOptions
    from agent_runtime.evals.terminal.workers import WorkerConfig

    if args.workers and not args.ray:
        raise ConfigError("--workers is for --ray. On one machine, use --concurrency.")
    configuration, path = _configuration(args, terminal), Path(args.path).resolve()
    options = TaskOptions(
        base_images=dict(args.base_image),
        variables=dict(args.env),
        no_network=args.no_network,
        force_build=args.force_build,
        timeout_multiplier=args.timeout_multiplier,
        command_timeout=args.command_timeout,
    )
    entries = find_tasks(
        path, options, include=args.task, exclude=args.exclude, tags=args.tag, limit=args.limit
    )
    name = configuration["model"] if args.agent == "runtime" else Path(args.agent).name
    worker = WorkerConfig(partial(_load_agent, args), name, options)
    where = args.concurrency, args.ray, args.workers
    job = Job(entries, worker, configuration, args.attempts, *where, args.retry_errors)
    folder = Path(args.output or job.default_folder(path)).resolve()
    _show(job.run(folder, terminal.note), terminal)
    terminal.note(f"The report is {folder / 'report.html'}")


def _load_agent(args: Args) -> "TrialAgent":
    from agent_runtime import Sandbox
    from agent_runtime.evals.terminal.agents import load_agent

    if args.agent == "runtime":
        return agent_from(args, tools=[Sandbox()])
    agent: TrialAgent = args.agent if args.agent in ("oracle", "nop") else load_agent(args.agent)
    return agent


def _configuration(args: Args, terminal: Terminal) -> dict[str, Any]:
    """The flags to record, without secrets. It warns of flags that will have no effect."""
    from importlib.metadata import version

    from agent_runtime.events import to_jsonable
    from agent_runtime.models.load import DEFAULT_MODEL
    from agent_runtime.sandbox.host import digest

    unrecorded = {"json", "output", "retry_errors"}
    if args.agent == "runtime":
        args.model = args.model or os.environ.get("AGENT_RUNTIME_MODEL") or DEFAULT_MODEL
        if args.attempts > 1 and not args.temperature:
            terminal.note("At temperature 0, attempts are alike. Set --temperature.", "yellow")
    else:
        source = click.get_current_context().get_parameter_source
        typed = click.ParameterSource.COMMANDLINE
        unrecorded |= {option.name for option in AGENT}
        if unused := [o.opts[0] for o in AGENT + MODEL if source(o.name) is typed]:
            terminal.note(f"Only --agent runtime uses {', '.join(unused)}.", "yellow")
    recorded = {key: value for key, value in vars(args).items() if key not in unrecorded} | {
        "model": args.model and re.sub(r"//[^/]*@", "//", args.model),  # Without a password.
        "takes": args.takes or None,
        "env": sorted(dict(args.env)),  # Only the names, as the values may be secrets.
        "base_image": dict(args.base_image),
        "version": version("agent-runtime"),
    }
    if file := args.agent.rpartition(":")[0]:
        recorded["agent_digest"] = digest(Path(file).read_bytes().hex())
    return dict(to_jsonable(recorded))


def _show(results: dict[str, Any], terminal: Terminal) -> None:
    rows: list[Row] = [("Task", "Attempt", "Status", "Reward", "Seconds", "Note")]
    for trial in results["trials"]:
        reward = "-" if trial.reward is None else f"{trial.reward:g}"
        seconds, note = f"{trial.seconds.get('total', 0):.1f}", trial.error or trial.stop_reason
        rows.append((trial.task, trial.attempt, trial.status, reward, seconds, note or ""))
    terminal.report(results, rows)
    if not terminal.as_json:
        usage, lines = results["usage"], ["", results["headline"]]
        for row in results["pass_at_k"]:
            lines += ["pass@{k}: {rate:.1%} (95% interval {low:.1%} to {high:.1%})".format(**row)]
        lines.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
        terminal.answer("\n".join(lines))

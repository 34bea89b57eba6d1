"""`agent-runtime eval terminal`."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agent_runtime._utils.portal import Portal
from agent_runtime.cli.flags.shared import add_agent
from agent_runtime.cli.setup import agent_from
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import ConfigError
from agent_runtime.evals.terminal.agents import load_agent
from agent_runtime.evals.terminal.cluster import ray_slots
from agent_runtime.evals.terminal.records import REPORT, Records, default_folder
from agent_runtime.evals.terminal.runner import Plan, Worker, run_all
from agent_runtime.evals.terminal.suite import Entry, find_tasks
from agent_runtime.evals.terminal.task import Options
from agent_runtime.evals.terminal.trial import Outcome, Player, Trial
from agent_runtime.events import to_jsonable
from agent_runtime.models.load import DEFAULT_MODEL
from agent_runtime.sandbox import Sandbox
from agent_runtime.sandbox.host import digest

# They change which trials run and where, and no trial's result. So a resumed run may change them.
_FREE = {"path", "attempts", "concurrency", "ray", "workers", "task", "exclude", "tag", "limit"}
_UNRECORDED = {"module", "suite", "json", "output", "retry_errors"}


def main(args: Namespace, terminal: Terminal) -> int:
    if args.workers and not args.ray:
        raise ConfigError("--workers is for --ray. On one machine, use --concurrency.")
    if args.agent == "runtime":
        args.model = args.model or os.environ.get("AGENT_RUNTIME_MODEL") or DEFAULT_MODEL
        if args.attempts > 1 and not args.temperature:
            terminal.note(
                "At temperature 0, attempts repeat each other. Set --temperature.", "yellow"
            )
    elif unused := [key for key, value in _agent_flags().items() if vars(args)[key] != value]:
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in unused)
        terminal.note(f"Only --agent runtime uses {flags}, so this run does not.", "yellow")
    path, plan, configuration = Path(args.path).resolve(), _plan(args), _configuration(args)
    entries = find_tasks(
        path, plan.options, include=args.task, exclude=args.exclude, tags=args.tag, limit=args.limit
    )
    binding = {key: value for key, value in configuration.items() if key not in _FREE}
    if args.env:  # Kept out of the results, which people share.
        binding["env_digest"] = digest(repr(sorted(dict(args.env).items())))
    folder = args.output or default_folder(path, binding, reopen=args.retry_errors)
    records = Records(Path(folder).resolve())
    if any(records.folder.is_relative_to(entry.folder) for entry in entries):
        raise ConfigError("--output is inside a task, and would change it. Choose another folder.")
    with records.claimed(binding):
        trials = _complete(args, plan, entries, records, terminal)
        results = records.finish(trials, configuration)
    if terminal.as_json:
        terminal.json(results)
    else:
        _show(results, terminal)
    terminal.note(f"The report is {records.folder / REPORT}")
    return 0


def _plan(args: Namespace) -> Plan:
    options = Options(
        stand_ins=dict(args.base_image),
        variables=dict(args.env),
        no_network=args.no_network,
        force_build=args.force_build,
        timeout_multiplier=args.timeout_multiplier,
        command_timeout=args.command_timeout,
    )
    name = _model_name(args) if args.agent == "runtime" else Path(args.agent).name
    return Plan(partial(_player, args), name, options)


def _agent_flags() -> dict[str, Any]:
    """The settings of the built-in agent, with their defaults."""
    add_agent(parser := ArgumentParser())
    return vars(parser.parse_args([]))


def _model_name(args: Namespace) -> str:
    """Without the password that a URL may hold."""
    return re.sub(r"//[^/]*@", "//", args.model or "")


def _player(args: Namespace) -> Player:
    if args.agent == "runtime":
        return agent_from(args, tools=[Sandbox()])
    player: Player = args.agent if args.agent in ("oracle", "nop") else load_agent(args.agent)
    return player


def _configuration(args: Namespace) -> dict[str, Any]:
    given = {key: value for key, value in vars(args).items() if key not in _UNRECORDED}
    given["env"] = sorted(dict(args.env))  # The values may be secrets.
    if args.agent == "runtime":
        given["model"] = _model_name(args)
    else:
        unused = _agent_flags()
        given = {key: value for key, value in given.items() if key not in unused}
    given["base_image"] = dict(args.base_image)
    given["version"] = version("agent-runtime")
    if file := args.agent.rpartition(":")[0]:
        given["agent_digest"] = digest(Path(file).read_bytes().hex())
    plain: dict[str, Any] = to_jsonable(given)
    return plain


def _complete(
    args: Namespace, plan: Plan, entries: Sequence[Entry], records: Records, terminal: Terminal
) -> list[Trial]:
    """Run the trials that are not saved yet, and return all."""
    wanted = [(entry, n) for n in range(1, args.attempts + 1) for entry in entries]
    done = {
        (trial.task, trial.attempt): trial
        for trial in (records.find(*job) for job in wanted)
        if trial and not (args.retry_errors and trial.status == "error")
    }
    jobs = [(entry, n) for entry, n in wanted if (entry.name, n) not in done]
    terminal.note(f"{len(jobs)} trial(s) to run, and {len(done)} saved, in {records.folder}")

    def ended(outcome: Outcome) -> None:
        records.save(outcome)
        trial = done[outcome[0].task, outcome[0].attempt] = outcome[0]
        line = f"[{len(done)}/{len(wanted)}] {trial.task}: {trial.status}. {trial.error or ''}"
        terminal.note(line.strip(), {"passed": "green", "failed": "dim"}.get(trial.status, "red"))

    if jobs:
        Portal("agent-runtime-trials").run(_run(args, plan, jobs, ended))
    return [done[key] for key in sorted(done)]


async def _run(
    args: Namespace, plan: Plan, jobs: list[tuple[Entry, int]], ended: Callable[[Outcome], None]
) -> None:
    each = min(args.concurrency, len(jobs))
    if args.ray:
        async with ray_slots(args.ray, plan, args.workers) as slots:
            await run_all(jobs, slots * each, ended)
    else:
        async with Worker(plan) as worker:
            await run_all(jobs, [worker.run] * each, ended)


def _show(results: dict[str, Any], terminal: Terminal) -> None:
    rows: list[tuple[object, ...]] = [("Task", "Attempt", "Status", "Reward", "Seconds", "Note")]
    for trial in results["trials"]:
        reward = "-" if trial.reward is None else f"{trial.reward:g}"
        seconds, note = f"{trial.seconds.get('total', 0):.1f}", trial.error or trial.stop_reason
        rows.append((trial.task, trial.attempt, trial.status, reward, seconds, note or ""))
    terminal.table(rows)
    usage = results["usage"]
    lines = ["", results["headline"]]
    for row in results["pass_at_k"]:
        lines.append("pass@{k}: {rate:.1%} (95% interval {low:.1%} to {high:.1%})".format(**row))
    lines.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    terminal.answer("\n".join(lines))

"""`agent-runtime eval mcp`."""

import asyncio
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from agent_runtime.cli import setup
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import ConfigError
from agent_runtime.evals.atlas.judge import Judge, measure
from agent_runtime.evals.atlas.record import output_folder, save
from agent_runtime.evals.atlas.run import PASS_MARKS, Runner, Trial
from agent_runtime.evals.atlas.suite import suite_servers, task_file
from agent_runtime.evals.atlas.tasks import Task, load_tasks
from agent_runtime.models.model import Model
from agent_runtime.tools.mcp import MCP

Loader = Callable[[], Model]
_TASKS_TO_CHECK = 12
_LEAST_AGREEMENT = 0.9


def main(args: Namespace, terminal: Terminal) -> int:
    tasks = load_tasks(task_file(Path(args.path)))[: args.limit]
    model = cache(lambda: setup.model_from(args))
    own_judge = args.judge or args.judge_served_name
    key = "AGENT_RUNTIME_JUDGE_API_KEY" if args.judge else setup.API_KEY
    judge = cache(lambda: setup.model_from(_judge_flags(args), key)) if own_judge else model
    if args.check_judge:
        report = _check_judge(tasks, judge)
        rows = _judge_rows(report)
    else:
        report = _evaluate(args, terminal, tasks, model, judge)
        rows = _task_rows(report)
    terminal.report(report, rows)
    return int(report.get("could_not_run") == len(tasks))


def _judge_flags(args: Namespace) -> Namespace:
    chosen = {"model": args.judge or args.model, "served_name": args.judge_served_name}
    plain = {"dialect": None, "draft_model": None, "temperature": 0.0, "think": False}
    return Namespace(**vars(args) | chosen | plain | {"context_limit": None, "takes": None})


def _check_judge(tasks: Sequence[Task], judge: Loader) -> dict[str, Any]:
    if not any(task.known_answers for task in tasks):
        raise ConfigError("No task has a GTFA or a WRONG_ANSWER to measure the judge with.")
    with Judge(judge) as judging:
        return {"judge": judge().name} | asyncio.run(measure(judging, tasks))


def _evaluate(
    args: Namespace, terminal: Terminal, tasks: Sequence[Task], model: Loader, judge: Loader
) -> dict[str, Any]:
    trials = {task.name: Trial(task.name, "Interrupted.") for task in tasks}

    def keep(trial: Trial) -> None:
        trials[trial.task] = trial
        terminal.note(f"{trial.task}: {trial.error or f'coverage {trial.coverage:.2f}'}")

    with suite_servers(Path(args.path)) as servers:
        runner = _runner(args, servers, model, judge)
        folder = output_folder(args.output)
        with runner.agent, runner.judge:
            configuration = vars(args) | {"model": model().name, "judge": judge().name}
            del configuration["module"]
            about = _spot_check(runner.judge, tasks, terminal) | {"configuration": configuration}
            try:
                asyncio.run(runner.run_all(tasks, args.concurrency, keep))
            finally:
                report = save(folder, [*trials.values()], about, runner.agent.instructions)
                terminal.note(f"The report is {folder / 'report.html'}")
    return report


def _spot_check(judge: Judge, tasks: Sequence[Task], terminal: Terminal) -> dict[str, Any]:
    """A small judge may pass every answer, and the score alone would not show it."""
    known = [task for task in tasks if task.known_answers][:_TASKS_TO_CHECK]
    if not known:
        return {"judge_agreement": None}
    terminal.note("Checking the judge on known answers")
    agreement = asyncio.run(measure(judge, known))["agreement"]
    if agreement >= _LEAST_AGREEMENT:
        return {"judge_agreement": agreement}
    warning = (
        f"The judge is right on only {agreement:.0%} of claims with known answers, "
        "so these scores are not reliable. Give a stronger model to --judge."
    )
    terminal.note(warning, "yellow")
    return {"judge_agreement": agreement, "warning": warning}


def _runner(args: Namespace, servers: list[MCP], model: Loader, judge: Loader) -> Runner:
    tools = setup.tools_from(Namespace(**vars(args) | {"mcp": []}))
    servers = [*servers, *(server for path in args.mcp for server in MCP.from_config(path))]
    if not servers and not tools:
        raise ConfigError("There are no tools. Give the tasks' servers with --mcp CONFIG.json.")
    # A refusal lets the task go on.
    agent = setup.agent_from(args, lambda call: False, model=model, tools=[tools, servers])
    return Runner(agent, servers, Judge(judge), args.timeout, args.allow_missing_tools)


def _task_rows(report: dict[str, Any]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = [("Task", "Coverage", "Outcome")]
    for trial in report["trials"]:
        coverage = "-" if trial["error"] else f"{trial['coverage']:.1%}"
        rows.append((trial["task"], coverage, trial["error"] or trial["stop_reason"]))
    passes = (f"{report[f'pass_rate_{mark}']:.1%} pass at {mark}" for mark in PASS_MARKS)
    outcome = f"{', '.join(passes)}, {report['could_not_run']} could not run"
    if report["judge_agreement"] is not None:
        outcome += f"; judge agreement {report['judge_agreement']:.0%}"
    return [*rows, (f"All {report['tasks']}", f"{report['coverage']:.1%}", outcome)]


def _judge_rows(report: dict[str, Any]) -> list[tuple[object, ...]]:
    return [
        ("Answers", "Claims", "Scored 1", "Scored 0.5", "Scored 0"),
        ("Right", *report["right_answers"].values()),
        ("Wrong", *report["wrong_answers"].values()),
        ("Agreement", f"{report['agreement']:.1%}", "", "", ""),
    ]

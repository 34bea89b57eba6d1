"""`agent-runtime eval mcp`."""

import asyncio
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from agent_runtime.cli import setup
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import ConfigError
from agent_runtime.evals.atlas.judge import Judge, measure, spot_check
from agent_runtime.evals.atlas.record import output_folder, save
from agent_runtime.evals.atlas.run import PASS_MARKS, Runner, Trial
from agent_runtime.evals.atlas.suite import suite_servers, task_file
from agent_runtime.evals.atlas.tasks import Task, load_tasks
from agent_runtime.models.model import Model
from agent_runtime.tools.mcp import MCP

Loader = Callable[[], Model]


def main(args: Namespace, terminal: Terminal) -> int:
    tasks = load_tasks(task_file(Path(args.path)))
    model = cache(lambda: setup.model_from(args))
    own_judge = args.judge or args.judge_served_name
    key = "AGENT_RUNTIME_JUDGE_API_KEY" if args.judge else setup.API_KEY
    judge = cache(lambda: setup.model_from(_judge_flags(args), key)) if own_judge else model
    if args.check_judge:
        report = _check_judge(tasks[: args.limit], judge)
        rows, scored = _judge_rows(report), True
    else:
        report = _evaluate(args, terminal, tasks, model, judge)
        rows, scored = _task_rows(report), report["of_scored_tasks"] is not None
    terminal.report(report, rows)
    return int(not scored)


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
    chosen = tasks[: args.limit]  # The judge's check is not cut, or it could pass by chance.
    trials = {task.name: Trial(task.name, "Interrupted.") for task in chosen}

    def keep(trial: Trial) -> None:
        trials[trial.task] = trial
        score = "not scored" if trial.coverage is None else f"coverage {trial.coverage:.2f}"
        terminal.note(f"{trial.task}: {trial.error or score}")

    with suite_servers(Path(args.path)) as servers:
        runner = _runner(args, servers, model, judge)
        folder = output_folder(args.output)
        with runner.agent, runner.judge:
            configuration = vars(args) | {"model": model().name, "judge": judge().name}
            del configuration["module"]
            terminal.note("Checking the judge")
            fit, about = asyncio.run(spot_check(runner.judge, tasks))
            about["configuration"] = configuration
            if "warning" in about:
                terminal.note(about["warning"], "yellow")
            try:
                asyncio.run(replace(runner, judging=fit).run_all(chosen, args.concurrency, keep))
            finally:
                report = save(folder, [*trials.values()], about, runner.agent.instructions)
                terminal.note(f"The report is {folder / 'report.html'}")
    return report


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
        outcome = trial["error"] or trial["stop_reason"]
        rows.append((trial["task"], _percent(trial["coverage"]), outcome))
    if report["coverage"] is None:
        outcome = "Not scored, as the judge failed its check"
    else:
        outcome = ", ".join(f"{report[f'pass_rate_{m}']:.1%} pass at {m}" for m in PASS_MARKS)
    outcome += f", {report['could_not_run']} could not run"
    if report["judge_agreement"] is not None:
        outcome += f"; judge agreement {report['judge_agreement']:.0%}"
    return [*rows, (f"All {report['tasks']}", _percent(report["coverage"]), outcome)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _judge_rows(report: dict[str, Any]) -> list[tuple[object, ...]]:
    return [
        ("Answers", "Claims", "Scored 1", "Scored 0.5", "Scored 0"),
        ("Right", *report["right_answers"].values()),
        ("Wrong", *report["wrong_answers"].values()),
        ("Agreement", f"{report['agreement']:.1%}", "", "", ""),
    ]

"""`agent-runtime eval mcp`."""

from functools import cache
from pathlib import Path
from typing import Any

import click

from agent_runtime.cli import setup
from agent_runtime.cli.setup import AGENT, MODEL, TOOLS, Args, command, flag, positive
from agent_runtime.cli.terminal import Row, Terminal
from agent_runtime.errors import ConfigError

_FLAGS = [
    flag("--judge", "The model that scores claims. [default: the agent's]", metavar="MODEL"),
    flag("--judge-served-name", "Its name on a server that has several.", metavar="NAME"),
    flag("--check-judge", "Only measure the judge, on the tasks' known answers.", is_flag=True),
    flag("--limit", "Only the first so many tasks.", type=positive),
    flag("--concurrency", "Tasks at once.", type=positive, default=1),
    flag("--timeout", "The agent's seconds for a task.", type=positive, default=1800),
    flag("--allow-missing-tools", "Run a task that has only some of its tools.", is_flag=True),
    flag("--output", "A new or empty folder for the results.", metavar="FOLDER"),
]


@command(_FLAGS, TOOLS, AGENT, MODEL)
@click.argument("path")
def mcp(args: Args, terminal: Terminal) -> int:
    """Run tasks in MCP Atlas's format.

    PATH is a task file or a suite's folder.
    """
    import asyncio

    from agent_runtime import MCP
    from agent_runtime.evals.atlas.judge import Judge, measure
    from agent_runtime.evals.atlas.run import AtlasRunner, output_folder
    from agent_runtime.evals.atlas.tasks import load_tasks, suite_servers

    tasks = load_tasks(Path(args.path))
    model = judge_model = cache(lambda: setup.model_from(args))
    if args.judge or args.judge_served_name:
        key = "AGENT_RUNTIME_JUDGE_API_KEY" if args.judge else setup.API_KEY
        judge_model = cache(lambda: setup.model_from(_judge_flags(args), key))
    judge = Judge(judge_model)
    if args.check_judge:
        if not any(task.known_answers for task in tasks[: args.limit]):
            raise ConfigError("No task has a GTFA or a WRONG_ANSWER to measure the judge with.")
        with judge:
            report = asyncio.run(measure(judge, tasks[: args.limit]))
        terminal.report({"judge": judge_model().name} | report, _judge_rows(report))
        return 0

    with suite_servers(Path(args.path)) as servers:
        tools = setup.tools_from(Args(**vars(args) | {"mcp": []}))
        servers += [server for path in args.mcp for server in MCP.from_config(path)]
        if not servers and not tools:
            raise ConfigError("There are no tools. Give the tasks' servers with --mcp CONFIG.json.")
        # Nobody is there to approve a call, so it is refused and the task goes on.
        agent = setup.agent_from(args, lambda call: False, model=model, tools=[tools, servers])
        runner = AtlasRunner(agent, servers, judge, args.timeout, args.allow_missing_tools)
        folder = output_folder(args.output)
        with folder.locked(), agent, judge:
            configuration = vars(args) | {"model": model().name, "judge": judge_model().name}
            report = runner.evaluate(tasks, folder, configuration, args.limit, args.concurrency)
    terminal.report(report, _task_rows(report))
    return 0 if report["of_scored_tasks"] else 1


def _judge_flags(args: Args) -> Args:
    """The model's flags for a separate judge, without those that suit only the agent's model."""
    chosen = {"model": args.judge or args.model, "served_name": args.judge_served_name}
    unset = dict.fromkeys(["dialect", "draft_model", "context_limit", "takes"])
    return Args(**vars(args) | chosen | unset | {"temperature": 0.0, "think": False})


def _task_rows(report: dict[str, Any]) -> list[Row]:
    rows: list[Row] = [("Task", "Coverage", "Outcome")]
    for trial in report["trials"]:
        outcome = trial["error"] or trial["stop_reason"]
        rows.append((trial["task"], _percent(trial["coverage"]), outcome))
    if report["coverage"] is None:
        outcome = "Not scored, as the judge failed its check"
    else:
        outcome = ", ".join(f"{report[f'pass_rate_{m}']:.1%} pass at {m}" for m in (0.5, 0.75))
    outcome += f", {report['could_not_run']} could not run"
    if report["judge_agreement"] is not None:
        outcome += f"; judge agreement {report['judge_agreement']:.0%}"
    return [*rows, (f"All {report['tasks']}", _percent(report["coverage"]), outcome)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _judge_rows(report: dict[str, Any]) -> list[Row]:
    return [
        ("Answers", "Claims", "Scored 1", "Scored 0.5", "Scored 0"),
        ("Right", *report["right_answers"].values()),
        ("Wrong", *report["wrong_answers"].values()),
        ("Agreement", f"{report['agreement']:.1%}", "", "", ""),
    ]

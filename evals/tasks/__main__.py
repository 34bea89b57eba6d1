"""Runs whole tasks on an agent and scores them. What the results already hold is not run again."""

import argparse
import asyncio
import hashlib
import json
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import agent_runtime
from agent_runtime import AgentRuntimeError, load_model
from evals.tasks import catalog, report, runner
from evals.tasks.task import Task

PEERS = ("loop", "pydantic-ai")


def setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        return key, json.loads(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=JSON, as in think=true") from None


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m evals.tasks", description=__doc__)
    add = parser.add_argument
    add("model", help="a model's name, folder or URL, or `reference` for the scripted solutions")
    add("--out", type=Path, default=Path("task-results"), help="a folder. Default: %(default)s")
    add("--peer", choices=PEERS, help="run this agent instead, on the llama-server at that URL")
    add("--jobs", type=int, nargs="?", const=3, metavar="N", help="run N of each everyday job")
    add("--split", choices=catalog.SPLITS, default="tune")
    for name in ("world", "kind", "id"):
        add(f"--{name}", nargs="+", default=["*"], help="only these. Wildcards work")
    add("--concurrency", type=int, default=4, help="tasks at once. Use 1 for timing")
    add("--timeout", type=float, default=900, help="seconds for a task. Default: %(default)s")
    pairs: dict[str, Any] = {"nargs": "+", "type": setting, "default": [], "metavar": "KEY=JSON"}
    add("--profile", **pairs, action="extend", help="overrides for Agent(profile=...)")
    add("--agent", **pairs, action="extend", help="other options of Agent")
    add("--load", **pairs, action="extend", help="options of load_model. A peer takes only think")
    add("--again", choices=("failed", "all"), help="also run these again. The newest counts")
    add("--report", action="store_true", help="run nothing, and report what the results hold")
    add("--show", nargs="?", const="failed", choices=("failed", "all"), help="print transcripts")
    add("--write-template", type=Path, metavar="FILE", help="write SmolLM3's template for a peer")
    args = parser.parse_args(argv)
    if args.concurrency < 1 or not args.timeout > 0 or (args.jobs is not None and args.jobs < 1):
        parser.error("--concurrency, --timeout and --jobs must be positive.")
    if args.peer and (
        args.jobs or args.profile or args.agent or dict(args.load).keys() - {"think"}
    ):
        parser.error("A peer takes no --jobs, --profile or --agent, and of --load only think.")
    return args


def select(args: argparse.Namespace) -> list[Task]:
    if args.jobs:
        tasks = catalog.everyday_jobs(args.split, args.jobs)
    else:
        tasks = catalog.requests(args.split)
    for name in ("world", "kind", "id"):
        known = dict.fromkeys(getattr(task, name) for task in tasks)
        for pattern in getattr(args, name):
            if not any(fnmatch(value, pattern) for value in known):
                raise SystemExit(f"No {name} matches {pattern!r}. There are: {' '.join(known)}")
        wanted = getattr(args, name)
        tasks = [task for task in tasks if any(fnmatch(getattr(task, name), p) for p in wanted)]
    return tasks


def results_file(args: argparse.Namespace) -> Path:
    """A file for each set-up, so that ablations and releases never resume from one another."""
    options = [sorted(pairs) for pairs in (args.profile, args.agent, args.load)]
    setup = json.dumps([args.peer or agent_runtime.__file__, args.model, options])
    words = [args.peer or "runtime", Path(args.model).name]
    words += [f"{key}={value}" for pairs in options for key, value in pairs]
    name = re.sub(r"[^\w.=]+", "-", " ".join(words))[:120]
    return Path(args.out, f"{name}-{hashlib.sha256(setup.encode()).hexdigest()[:6]}.jsonl")


def make_side(args: argparse.Namespace) -> runner.Side:
    if args.peer:
        from evals.tasks import peers

        url = args.model.rstrip("/").removesuffix("/v1")
        peers.check_server(url)
        make = peers.tool_loop if args.peer == "loop" else peers.pydantic_ai
        return make(url, dict(args.load).get("think", False))
    options = dict(args.agent) | ({"profile": dict(args.profile)} if args.profile else {})
    if args.model == "reference":
        return runner.scripted(options)
    return runner.runtime(load_model(args.model, **dict(args.load)), options)


def write_template(model: str, file: Path) -> None:
    from transformers import AutoTokenizer

    from evals.tasks.peers import with_tool_calls

    template = str(AutoTokenizer.from_pretrained(model).chat_template)
    file.write_text(with_tool_calls(template), encoding="utf-8")


def run(args: argparse.Namespace) -> None:
    tasks, results = select(args), results_file(args)
    kept = {
        key
        for key, row in runner.read_results(results).items()
        if not args.again or (args.again == "failed" and row["done"])
    }
    if not args.report and (due := [task for task in tasks if task.id not in kept]):
        print(f"Running {len(due)} tasks. The runtime is {Path(agent_runtime.__file__).parent}")
        asyncio.run(runner.run_tasks(due, make_side(args), results, args.concurrency, args.timeout))
    held = runner.read_results(results)
    rows = [held[task.id] for task in tasks if task.id in held]
    for row in rows:
        if args.show == "all" or (args.show and (row["faults"] or row["wrong_writes"])):
            print(f"\n{report.transcript(row)}")
    print(f"\n{report.summary(rows)}\n{len(rows)} of {len(tasks)} tasks are in {results}")


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    try:
        if args.write_template:
            write_template(args.model, args.write_template)
        else:
            run(args)
    except (AgentRuntimeError, OSError) as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit("Stopped. The same command goes on from here.") from None


if __name__ == "__main__":
    main()

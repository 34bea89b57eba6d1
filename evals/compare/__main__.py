"""Runs whole jobs through this runtime and its peers in turn, then prints a table and a chart.

The peers are in evals/compare/requirements.txt. What the results file holds is not run again.
"""

import argparse
import json
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

from agent_runtime import AgentRuntimeError, Sandbox
from evals.compare import jobs, report
from evals.compare.worker import Worker
from evals.llama_server import MODEL
from evals.speed.sides import rotated

SIDES = ("runtime", "pydantic-ai", "smolagents")
DRAFTS = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m evals.compare", description=__doc__)
    add = parser.add_argument
    add("results", type=Path, help="a JSONL file to add to. The chart goes beside it, as .svg")
    add("--jobs", nargs="+", choices=jobs.TITLES, default=list(jobs.TITLES))
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--instances", type=int, default=3, help="of each job. With 0, it only reports")
    add("--first", type=int, default=1, help="the first instance. 0 is for debugging")
    add("--limit", type=float, default=240, help="seconds for an instance")
    add("--again", action="store_true", help="also run what the file holds. The newest counts")
    add("--data", type=Path, help="a folder of BFCL files")
    add("--model", default=MODEL)
    add("--server", help="a native build of llama-server")
    add("--gguf", type=Path, help="the same model for it. Each file's name makes a side")
    add("--server-options", default=f"-fa on {DRAFTS}", help="default: %(default)s")
    args = parser.parse_args()
    if min(args.instances, args.first) < 0 or args.limit <= 0:
        parser.error("--instances and --first cannot be negative, and --limit must be positive.")
    if args.instances and "pydantic-ai" in args.sides and not (args.server and args.gguf):
        parser.error("The side pydantic-ai needs --server and --gguf.")
    return args


def label(side: str, args: argparse.Namespace) -> str:
    if side == "pydantic-ai":
        return f"pydantic-ai, llama-server {args.gguf.stem}"
    return report.OURS if side == "runtime" else "smolagents, transformers"


def run(args: argparse.Namespace) -> None:
    for job in args.jobs:  # Missing data or a missing sandbox must show before the long part.
        if jobs.build(job, args.first + args.instances - 1, args.data).files:
            Sandbox()
    done = {} if args.again else report.read(args.results, args.model)
    with ExitStack() as stack:
        results = stack.enter_context(args.results.open("a", encoding="utf-8"))
        workers = {side: stack.enter_context(closing(Worker(side, args))) for side in args.sides}
        for instance, job in product(range(args.first, args.first + args.instances), args.jobs):
            for side in rotated(args.sides, instance):
                name = label(side, args)
                if (job, instance, name) in done:
                    continue
                row = workers[side].run(job, instance)
                key = {"model": args.model, "job": job, "instance": instance, "side": name}
                print(json.dumps(key | row), file=results, flush=True)
                print(
                    f"{job} {instance}, {name}: {row['seconds']:.1f} s, {row['grade']}", flush=True
                )


def main() -> None:
    args = parse()
    try:
        if args.instances:
            run(args)
    except (AgentRuntimeError, OSError) as error:
        raise SystemExit(str(error)) from None
    cells = report.cells(list(report.read(args.results, args.model).values()))
    if not cells:
        raise SystemExit(f"{args.results} has no results for {args.model} to compare.")
    print(f"\n{report.table(cells)}")
    report.chart(cells, f"Whole jobs on {Path(args.model).name}", args.results.with_suffix(".svg"))


if __name__ == "__main__":
    main()

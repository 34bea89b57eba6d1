"""`agent-runtime eval`, and the suites that have few flags."""

import json
from pathlib import Path

import click

from agent_runtime.cli import eval_mcp, eval_terminal, setup
from agent_runtime.cli.setup import MODEL, Args, command, positive
from agent_runtime.cli.terminal import Row, Terminal


@command(MODEL)
@click.argument("path")
@click.option("--limit", type=positive, help="At most this many cases a category.")
@click.option("--multi-turn", is_flag=True, help="Run the multi-turn categories instead.")
@click.option("--output", type=Path, help="Multi-turn: a JSONL file to add to and resume from.")
@click.option("--concurrency", type=positive, help="Multi-turn: cases at once. [default: 4]")
@click.option("--context-tokens", type=positive, help="Multi-turn: the prompt's budget.")
@click.option("--profile", type=json.loads, metavar="JSON", help="Multi-turn: profile overrides.")
def bfcl(args: Args, terminal: Terminal) -> None:
    """Score the model on the BFCL files in PATH."""
    from agent_runtime.evals.bfcl.data import load_cases, sample
    from agent_runtime.evals.bfcl.single_turn import evaluate_bfcl

    if args.multi_turn or "_multi_turn_" in Path(args.path).name:
        _bfcl_multi_turn(args, terminal)
        return
    if args.output or args.concurrency or args.context_tokens or args.profile:
        raise click.UsageError(
            "--output, --concurrency, --context-tokens and --profile need --multi-turn."
        )
    cases = sample(load_cases(args.path), args.limit)
    report = evaluate_bfcl(setup.model_from(args), cases)
    rows: list[Row] = [("Category", "Cases", "Right", "Accuracy")]
    for name, score in report["categories"].items():
        rows.append((name, score["cases"], score["right"], f"{score['accuracy']:.1%}"))
    terminal.report(report, rows)


def _bfcl_multi_turn(args: Args, terminal: Terminal) -> None:
    import asyncio

    from agent_runtime.evals.bfcl.data import sample
    from agent_runtime.evals.bfcl.multi_turn import evaluate_multi_turn, load_multi_turn

    cases = sample(load_multi_turn(args.path), args.limit)
    model, given = setup.model_from(args), vars(args)
    options = {key: given[key] for key in ("embedder", "context_tokens", "profile") if given[key]}
    flags = {option.name: given[option.name] for option in MODEL if given.get(option.name)}
    evaluation = evaluate_multi_turn(
        model,
        cases,
        output=args.output,
        setup=json.dumps(flags | options | {"model": model.name}, sort_keys=True, default=str),
        concurrency=args.concurrency or 4,
        **options,
    )
    report = asyncio.run(evaluation)
    rows: list[Row] = [("Category", "Whole cases", "Turns before a first failure")]
    for name, score in report["categories"].items():
        counts = [(score["right"], score["cases"]), (score["turns_passed"], score["turns"])]
        rows.append([name, *(f"{part} of {whole} ({part / whole:.1%})" for part, whole in counts)])
    terminal.report(report, rows)


@command(MODEL)
@click.argument("path")
def retrieval(args: Args, terminal: Terminal) -> None:
    """Score tool retrieval on the BFCL or ToolE files in PATH."""
    from agent_runtime.evals.retrieval import evaluate_retrieval

    report = evaluate_retrieval(args.path, embedder=args.embedder)
    rows: list[Row] = [("Category", "Queries", "Measure", "Score", "Plain embeddings")]
    for name, score in report["categories"].items():
        for measure, value in score["ours"].items():
            plain = score["plain_embeddings"][measure]
            rows.append((name, score["queries"], measure, f"{value:.3f}", f"{plain:.3f}"))
    terminal.report(report, rows)


@command(MODEL)
@click.argument("path", required=False)
@click.option("--tokens", type=positive, default=2_000_000, help="The attachment's length.")
@click.option("--needles", type=positive, default=50, help="How many facts to ask for.")
@click.option("--context-tokens", type=positive, default=4096, help="The prompt's budget.")
def needle(args: Args, terminal: Terminal) -> None:
    """Find facts in a long attachment.

    PATH is the filler text, by default Python's reference manual.
    """
    from agent_runtime import Agent
    from agent_runtime.evals.needle import evaluate_needle

    model = setup.model_from(args)
    with Agent(model, context_tokens=args.context_tokens, embedder=args.embedder) as agent:
        report = evaluate_needle(
            agent,
            model,
            tokens=args.tokens,
            count=args.needles,
            text=args.path,
            seed=args.seed or 0,
        )
    rows: list[Row] = [("Questions", "Found", "First fifth", "Second", "Third", "Fourth", "Last")]
    for kind, score in report["questions"].items():
        counts = [(score["found"], score["asked"]), *score["by_depth"]]
        rows.append([kind, *(f"{found} of {asked}" for found, asked in counts)])
    terminal.report(report, rows)
    terminal.note(
        f"The attachment has {report['tokens']:,} tokens, and the longest prompt had "
        f"{report['peak_prompt_tokens']:,}. The questions took {report['seconds']:.0f} s."
    )


suites = click.Group(
    "eval",
    [bfcl, retrieval, needle, eval_terminal.terminal_bench, eval_mcp.mcp],
    help="Score the model, the agent or tool retrieval.",
)

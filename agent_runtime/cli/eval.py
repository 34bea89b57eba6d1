"""`agent-runtime eval`, and the suites that have few flags."""

import click

from agent_runtime.cli import eval_mcp, eval_terminal, setup
from agent_runtime.cli.setup import MODEL, Args, command, positive
from agent_runtime.cli.terminal import Row, Terminal


@command(MODEL)
@click.argument("path")
@click.option("--limit", type=positive, help="At most this many cases a category.")
def bfcl(args: Args, terminal: Terminal) -> None:
    """Score the model on the BFCL files in PATH."""
    from agent_runtime.evals.bfcl.data import load_cases, sample
    from agent_runtime.evals.bfcl.single_turn import evaluate_bfcl

    cases = sample(load_cases(args.path), args.limit)
    report = evaluate_bfcl(setup.model_from(args), cases)
    rows: list[Row] = [("Category", "Cases", "Right", "Accuracy")]
    for name, score in report["categories"].items():
        rows.append((name, score["cases"], score["right"], f"{score['accuracy']:.1%}"))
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

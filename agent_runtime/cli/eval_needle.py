"""`agent-runtime eval needle`."""

from argparse import Namespace

from agent_runtime.agent import Agent
from agent_runtime.cli.setup import model_from
from agent_runtime.cli.terminal import Terminal
from agent_runtime.evals.needle import evaluate_needle


def main(args: Namespace, terminal: Terminal) -> int:
    model = model_from(args)
    with Agent(model, context_tokens=args.context_tokens, embedder=args.embedder) as agent:
        report = evaluate_needle(
            agent,
            model,
            tokens=args.tokens,
            count=args.needles,
            text=args.path,
            seed=args.seed or 0,
        )
    if terminal.as_json:
        terminal.json(report)
        return 0
    rows = [["Questions", "Found", "First fifth", "Second", "Third", "Fourth", "Last"]]
    for kind, score in report["questions"].items():
        counts = [(score["found"], score["asked"]), *score["by_depth"]]
        rows.append([kind, *(f"{found} of {asked}" for found, asked in counts)])
    terminal.table(rows)
    terminal.note(
        f"The attachment has {report['tokens']:,} tokens, and the longest prompt had "
        f"{report['peak_prompt_tokens']:,}. The questions took {report['seconds']:.0f} s."
    )
    return 0

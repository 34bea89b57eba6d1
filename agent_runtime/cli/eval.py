"""`agent-runtime eval`."""

from argparse import Namespace

from agent_runtime.cli.setup import model_from
from agent_runtime.cli.terminal import Terminal
from agent_runtime.evals.bfcl.data import load_cases, sample
from agent_runtime.evals.bfcl.single_turn import evaluate_bfcl


def main(args: Namespace, terminal: Terminal) -> int:
    rows: list[tuple[object, ...]]
    if args.suite == "bfcl":
        cases = sample(load_cases(args.path), args.limit)
        report = evaluate_bfcl(model_from(args), cases)
        rows = [("Category", "Cases", "Right", "Accuracy")]
        for name, score in report["categories"].items():
            rows.append((name, score["cases"], score["right"], f"{score['accuracy']:.1%}"))
    else:
        from agent_runtime.evals.retrieval import evaluate_retrieval

        report = evaluate_retrieval(args.path, embedder=args.embedder)
        rows = [("Category", "Queries", "Measure", "Score", "Plain embeddings")]
        for name, score in report["categories"].items():
            for measure, value in score["ours"].items():
                plain = score["plain_embeddings"][measure]
                rows.append((name, score["queries"], measure, f"{value:.3f}", f"{plain:.3f}"))
    terminal.report(report, rows)
    return 0

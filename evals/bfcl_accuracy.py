"""BFCL accuracy of this runtime beside llama-server's. Both sides keep their answers, and resume.

python -m evals.bfcl_accuracy BFCL_FOLDER --server llama-server --weights Q8_0.gguf --keep FOLDER
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from agent_runtime import load_model
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import Case, load_cases, sample, to_tool
from agent_runtime.evals.bfcl.single_turn import first_turn
from agent_runtime.messages import Calls
from evals.llama_server import MODEL, read_calls, serve

SLOTS = 8


def kept(file: Path) -> dict[str, Calls]:
    rows = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {row["id"]: row["calls"] for row in rows}


def keep(file: Path, case: Case, calls: Calls, **more: object) -> None:
    with file.open("a") as out:
        out.write(json.dumps({"id": case.id, "calls": calls, **more}) + "\n")


def ask_peer(cases: list[Case], file: Path, program: str, weights: Path) -> None:
    options = ["-np", str(SLOTS), "-c", str(2560 * SLOTS), "--cache-ram", "0"]
    with serve(program, weights, options) as server, ThreadPoolExecutor(SLOTS) as pool:

        def ask(case: Case) -> None:
            text = server.chat(case.prompt, [to_tool(f) for f in case.functions])["text"]
            keep(file, case, read_calls(text), text=text)

        list(pool.map(ask, cases))


def ask_runtime(cases: list[Case], file: Path, pool: list[Case]) -> None:
    """Each case also gets the functions of `pool`, with its own definition where names clash."""
    model = load_model(MODEL, between_tokens_seconds=5)
    others = {f["name"]: f for case in reversed(pool) for f in case.functions}
    with ThreadPoolExecutor(SLOTS) as clients:

        def ask(case: Case) -> None:
            result = first_turn(model, replace(case, functions=[*others.values(), *case.functions]))
            keep(file, case, [(call.name, call.arguments) for call in result.calls])

        list(clients.map(ask, cases))


def report(cases: list[Case], sides: dict[str, dict[str, Calls]]) -> None:
    groups = {
        name: [c for c in cases if c.category == name] for name in (c.category for c in cases)
    }
    groups["all but irrelevance"] = [case for case in cases if case.answers]
    print(f"| Category | Cases | {' | '.join(sides)} |")
    for name, group in groups.items():
        shares = (
            sum(is_right(c, side[c.id]) for c in group) / len(group) for side in sides.values()
        )
        print(f"| {name} | {len(group)} | {' | '.join(f'{share:.1%}' for share in shares)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--server")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="the folder for the answers")
    parser.add_argument("--each", type=int, default=50, help="cases of each category")
    parser.add_argument(
        "--sides", nargs="+", choices=["peer", "runtime", "pool"], default=["peer", "runtime"]
    )
    args = parser.parse_args()
    everything = load_cases(args.data)
    cases = sample(everything, args.each)
    if "pool" in args.sides:  # Some tool of the pool may well fit an irrelevance case.
        cases = [case for case in cases if case.answers]
    args.keep.mkdir(parents=True, exist_ok=True)
    sides = {}
    for side in args.sides:
        file = args.keep / f"{side}.jsonl"
        done = kept(file)
        if left := [case for case in cases if case.id not in done]:
            if side == "peer":
                if not (args.server and args.weights):
                    parser.error("the peer needs --server and --weights")
                ask_peer(left, file, args.server, args.weights)
            else:
                ask_runtime(left, file, everything if side == "pool" else [])
        sides[side] = kept(file)
    report(cases, sides)


if __name__ == "__main__":
    main()

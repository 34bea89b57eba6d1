"""The router over two models beside each alone: BFCL accuracy and time, interleaved case by case.

python -m evals.router BFCL_FOLDER
"""

import argparse
import sys
import time
from collections import Counter, defaultdict

from agent_runtime import Budget, load_model
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import load_cases, sample
from agent_runtime.evals.bfcl.single_turn import first_turn
from agent_runtime.models.model import GenerationParams, Model
from agent_runtime.models.router import Router, signs_of_difficulty

# The small model may write until its context is full.
BUDGET = Budget(tokens=1200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--each", type=int, default=10, help="cases of each category")
    parser.add_argument("--small", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--large", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    args = parser.parse_args()
    cases = sample(load_cases(args.data), args.each)
    to_large: list[bool] = []

    def rule(request: str, params: GenerationParams) -> int:
        place = signs_of_difficulty(request, params)
        to_large.append(place > 0)
        return place

    # The router has its own copies, or it would find each prompt in a cache that it did not fill.
    sides: dict[str, Model] = {
        args.small: load_model(args.small),
        args.large: load_model(args.large),
        "Router": Router(args.small, args.large, rule=rule)(),
    }
    right, seconds = Counter[str](), defaultdict[str, float](float)
    names = list(sides)
    for number, case in enumerate(cases):
        for name in names[number % 3 :] + names[: number % 3]:
            started = time.perf_counter()
            result = first_turn(sides[name], case, BUDGET)
            calls = [(call.name, call.arguments) for call in result.calls]
            print(case.id, name, result.stop_reason, result.usage.output_tokens, file=sys.stderr)
            seconds[name] += time.perf_counter() - started
            # Making no call is right for an irrelevant tool, but not if the model was cut off.
            finished = bool(calls) or result.stop_reason == "answer"
            right[name] += finished and is_right(case, calls)
    print(f"| Model | Right, of {len(cases)} | Seconds a case |\n|---|---|---|")
    for name in names:
        print(f"| {name.split('/')[-1]} | {right[name]} | {seconds[name] / len(cases):.2f} |")
    print(f"\nThe router sent {sum(to_large)} cases to the large model.")


if __name__ == "__main__":
    main()

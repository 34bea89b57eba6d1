"""Scores a model's first turns on the Berkeley Function Calling Leaderboard."""

import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import Case, to_tool
from agent_runtime.messages import Result
from agent_runtime.models.model import Model
from agent_runtime.run.budget import Budget

log = logging.getLogger("agent_runtime")

_CONCURRENT = 8


def first_turn(model: Model, case: Case, budget: Budget | None = None) -> Result:
    tools = {function["name"]: to_tool(function) for function in case.functions}
    with Agent(
        model, list(tools.values()), instructions=case.instructions, max_steps=1, budget=budget
    ) as agent:
        return agent.run(case.prompt)


def evaluate_bfcl(model: Model, cases: list[Case]) -> dict[str, Any]:
    started = time.monotonic()
    right, wrong = Counter[str](), []
    pool = ThreadPoolExecutor(_CONCURRENT)
    try:
        results = pool.map(lambda case: first_turn(model, case), cases)
        for done, (case, result) in enumerate(zip(cases, results, strict=True), 1):
            if is_right(case, [(call.name, call.arguments) for call in result.calls]):
                right[case.category] += 1
            else:
                wrong.append(case.id)
            log.info("%d of %d cases, %d right", done, len(cases), right.total())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    categories = {
        name: {"cases": total, "right": right[name], "accuracy": right[name] / total}
        for name, total in Counter(case.category for case in cases).items()
    }
    return {"categories": categories, "wrong": wrong, "seconds": time.monotonic() - started}

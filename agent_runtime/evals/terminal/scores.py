"""The figures of a run. Every task counts, whether or not it could be run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import Any

from agent_runtime.evals.terminal.trial import TerminalTrial
from agent_runtime.messages import Usage

_Z = NormalDist().inv_cdf(0.975)


def pass_at(k: int, attempts: int, passes: int) -> float:
    """The chance that `k` of the attempts, drawn without replacement, hold a pass."""
    return 1 - comb(attempts - passes, k) / comb(attempts, k)


def interval(rate: float, tasks: int) -> tuple[float, float]:
    """Wilson's 95% interval. Tasks are the sample, as attempts at one task are not independent."""
    shrink = 1 + _Z**2 / tasks
    centre = (rate + _Z**2 / (2 * tasks)) / shrink
    half = _Z * sqrt(rate * (1 - rate) / tasks + (_Z / (2 * tasks)) ** 2) / shrink
    return max(0, round(centre - half, 4)), min(1, round(centre + half, 4))


def summarise(trials: Sequence[TerminalTrial]) -> dict[str, Any]:
    by_task = defaultdict(list)
    seconds: defaultdict[str, float] = defaultdict(float)
    for trial in trials:
        by_task[trial.task].append(trial.status == "passed")
        for phase, spent in trial.seconds.items():
            seconds[phase] += spent
    attempts, counts = min(map(len, by_task.values())), Counter(t.status for t in trials)
    rows = []
    for k in range(1, attempts + 1):
        if k <= 10 or k == attempts or k.bit_count() == 1:
            rate = fmean(pass_at(k, len(own), sum(own)) for own in by_task.values())
            low, high = interval(rate, len(by_task))
            rows.append({"k": k, "rate": round(rate, 4), "low": low, "high": high})
    passed = counts["passed"]
    return {
        "headline": f"{passed} of {len(trials)} trials passed ({passed / len(trials):.1%}) on "
        f"{len(by_task)} task(s); {counts['unsupported']} unsupported, {counts['error']} error(s)",
        "tasks": len(by_task),
        "passed": passed,
        "failed": counts["failed"],
        "unsupported": counts["unsupported"],
        "errors": counts["error"],
        "pass_at_k": rows,
        "usage": sum((trial.usage for trial in trials), Usage()),
        "seconds": {phase: round(spent, 3) for phase, spent in seconds.items()},
    }

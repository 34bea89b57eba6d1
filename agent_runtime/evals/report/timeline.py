"""Lays steps out in time: the model on the first lane, and overlapping calls on lanes below."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from agent_runtime.evals.report.steps import ReportStep

_SHORTEST_PAUSE = 1.0
_PAUSE_SHARE = 0.1
_MOST_TICKS = 5


@dataclass(frozen=True)
class Bar:
    """A span of prefill, decoding or a tool call on the timeline."""

    kind: str
    label: str
    target: str
    """The anchor that it links to: `STEP` or `STEP-CALL`."""
    start: float
    seconds: float
    lane: int = 0


@dataclass(frozen=True)
class Timeline:
    """The bars of some steps. Times run from 0 to `seconds`, with the long pauses cut out."""

    bars: list[Bar]
    pauses: list[tuple[float, float]]
    """Where each was cut out, and its length."""
    seconds: float

    @property
    def call_lanes(self) -> int:
        return max(bar.lane for bar in self.bars)

    @property
    def ticks(self) -> list[float]:
        least = self.seconds / _MOST_TICKS
        unit = 3600 if least > 1800 else 60 if least > 30 else 1
        power = unit * 10.0 ** math.floor(math.log10(least / unit))
        step = next(power * times for times in (1, 2, 5, 10, 20) if power * times >= least)
        # The last label needs room to its right.
        return [step * n for n in range(_MOST_TICKS) if step * n < 0.88 * self.seconds]


def lay_out(steps: Sequence[ReportStep]) -> Timeline | None:
    bars = sorted((bar for step in steps for bar in _bars(step)), key=lambda bar: bar.start)
    if not bars:
        return None
    pauses = _pauses(bars)
    ends = [end for end, _ in pauses]
    cut = list(accumulate((length for _, length in pauses), initial=bars[0].start))
    placed = [
        replace(bar, start=bar.start - cut[bisect_right(ends, bar.start)], lane=lane)
        for bar, lane in zip(bars, _lanes(bars), strict=True)
    ]
    return Timeline(
        placed,
        [(end - cut[n + 1], length) for n, (end, length) in enumerate(pauses)],
        max(1e-3, *(bar.start + bar.seconds for bar in placed)),
    )


def _bars(step: ReportStep) -> Iterator[Bar]:
    if timing := step.timing:
        for kind, label, start, end in (
            ("read", "reading the prompt", timing.started, timing.first_output),
            ("decode", "decoding", timing.first_output, timing.ended),
        ):
            yield Bar(kind, label, str(step.number), start, max(0.0, end - start))
    for number, call in enumerate(step.calls):
        if call.started:
            kind = "failed" if call.failed else "call"
            yield Bar(kind, call.name, f"{step.number}-{number}", call.started, call.seconds)


def _pauses(bars: Sequence[Bar]) -> list[tuple[float, float]]:
    """The end and length of each idle period long enough to be cut from the timeline."""
    reached = list(accumulate((bar.start + bar.seconds for bar in bars), max))
    gaps = [(bar.start, bar.start - end) for end, bar in zip(reached, bars[1:], strict=False)]
    busy = reached[-1] - bars[0].start - sum(length for _, length in gaps if length > 0)
    return [gap for gap in gaps if gap[1] > max(_SHORTEST_PAUSE, _PAUSE_SHARE * busy)]


def _lanes(bars: Sequence[Bar]) -> Iterator[int]:
    ends: list[float] = []
    for bar in bars:
        if bar.kind in ("read", "decode"):
            yield 0
            continue
        lane = next((n for n, end in enumerate(ends) if end <= bar.start), len(ends))
        ends[lane : lane + 1] = [bar.start + bar.seconds]
        yield lane + 1

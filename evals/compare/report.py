"""The results file as a Markdown table and a chart."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from evals.compare.jobs import TITLES

OURS = "agent-runtime"
Row = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One side on one job."""

    job: str
    side: str
    rows: list[Row]

    @property
    def seconds(self) -> float:
        return float(mean(row["seconds"] for row in self.rows))

    @property
    def timed_out(self) -> bool:
        return any(row["timed_out"] for row in self.rows)

    @property
    def time(self) -> str:
        return f"{'≥ ' * self.timed_out}{self.seconds:.1f}"

    def share(self, measure: str = "success") -> float:
        return float(mean(row["grade"].get(measure, 0) for row in self.rows))


def read(path: Path, model: str) -> dict[tuple[str, int, str], Row]:
    """The newest row of each job, instance and side."""
    lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
        return {(r["job"], r["instance"], r["side"]): r for r in rows if r["model"] == model}
    except (ValueError, LookupError, TypeError) as error:
        raise SystemExit(f"A line of {path} is not a result ({error!r}). Remove it.") from None


def cells(rows: list[Row]) -> list[Cell]:
    """Within a job, only the instances that all of its sides have run, so that means compare."""
    found = []
    for job in TITLES:
        by_side: dict[str, dict[int, Row]] = {}
        for row in (row for row in rows if row["job"] == job):
            by_side.setdefault(row["side"], {})[row["instance"]] = row
        if by_side and (shared := sorted(set.intersection(*map(set, by_side.values())))):
            found += [Cell(job, s, [by_side[s][i] for i in shared]) for s in sorted(by_side)]
    return found


def table(found: list[Cell]) -> str:
    lines = [
        "| Job | Side | Success | Mean seconds | Ratio | Each instance | Peak prompt | Set-up |",
        "|---|---|---|---|---|---|---|---|",
    ]
    ours = {cell.job: cell for cell in found if cell.side == OURS}
    loads = {}
    for cell in found:
        others = dict.fromkeys(m for row in cell.rows for m in row["grade"] if m != "success")
        counts = [f"{m}: {cell.share(m) * len(cell.rows):.0f} of {len(cell.rows)}" for m in others]
        peaks = [turn["peak_prompt_tokens"] for row in cell.rows for turn in row.get("turns", ())]
        columns = [
            TITLES[cell.job],
            cell.side,
            "; ".join([f"{cell.share():.0%}", *counts]),
            cell.time,
            _ratio(cell, ours.get(cell.job)),
            ", ".join(Cell(cell.job, cell.side, [row]).time for row in cell.rows),
            f"{max(peaks):,}" if peaks else "",
            f"{max(row['set_up_seconds'] for row in cell.rows):.1f} s",
        ]
        lines.append(f"| {' | '.join(columns)} |")
        loads[cell.side] = cell.rows[0]["load_seconds"]
    listed = "; ".join(f"{side} {seconds:.0f} s" for side, seconds in loads.items())
    note = "Not timed: set-up (the slowest instance's indexing or sandbox), and load with warm-up"
    return "\n".join([*lines, "", f"{note} ({listed})."])


def _ratio(cell: Cell, ours: Cell | None) -> str:
    if ours is None or ours is cell or (cell.timed_out and ours.timed_out):
        return ""
    return f"{'≥ ' * cell.timed_out}{'≤ ' * ours.timed_out}{cell.seconds / ours.seconds:.1f}x"


def chart(found: list[Cell], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    sides = sorted({cell.side for cell in found})
    colours = dict(zip(sides, ("#1565c0", "#e69f00", "#8d99a6", "#009e73") * 4, strict=False))
    jobs = list(dict.fromkeys(cell.job for cell in found))
    places = [index + 0.8 * jobs.index(cell.job) for index, cell in enumerate(found)]
    figure = Figure(figsize=(8.5, 1.5 + 0.3 * places[-1]), layout="constrained")
    axes, bars = figure.subplots(), {}
    for place, cell in zip(places, found, strict=True):
        bars[cell.side] = axes.barh(place, cell.seconds, 0.85, color=colours[cell.side])
        label = f"{cell.time} s, {cell.share():.0%} right"
        axes.bar_label(bars[cell.side], [label], padding=4, fontsize=9)
    middles = [mean(p for p, c in zip(places, found, strict=True) if c.job == j) for j in jobs]
    axes.set_yticks(middles, [TITLES[job] for job in jobs])
    axes.set(xlabel="Mean seconds (shorter is faster)", title=title)
    axes.set_xlim(0, 1.35 * max(cell.seconds for cell in found))
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(bars.values(), bars.keys(), loc="outside lower center", ncols=3, frameon=False)
    with rc_context({"svg.hashsalt": "compare"}):  # The same results give the same file.
        figure.savefig(path, metadata={"Date": None})

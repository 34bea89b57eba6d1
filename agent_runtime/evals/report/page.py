"""Fits sections into a page that a browser can hold, and renders it."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import accumulate
from typing import Any

from agent_runtime.evals.report import wording
from agent_runtime.evals.report.steps import ReportStep, read_steps, totals
from agent_runtime.evals.report.timeline import lay_out
from agent_runtime.events import to_jsonable

MAX_ENTRIES = 70_000
"""The most steps and calls on a page. Past it, the longest trajectories lose their middle."""
MAX_CHARACTERS = 12_000_000
"""The most text on a page. Past it, the longest texts lose their middle."""
MAX_TEXT = 100_000
_STEPS_A_PART = 25
_COLUMNS = 7
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Section:
    """One trial or conversation on the page."""

    name: str
    facts: Mapping[str, object]
    trajectory: dict[str, Any] | None = None
    """In ATIF, as from `to_atif`."""


@dataclass(frozen=True)
class _Shown:
    name: str
    facts: dict[str, Any]
    totals: dict[str, int]
    parts: list[list[ReportStep]]


def render_report(title: str, facts: Mapping[str, object], sections: Sequence[Section]) -> str:
    """The page, to be saved as UTF-8. It has no script and loads nothing."""
    import jinja2

    shown = _fit(sections)
    lengths = (len(t) for s in shown for part in s.parts for step in part for t in step.texts)
    most = _fair_share((min(length, MAX_TEXT) for length in lengths), MAX_CHARACTERS)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= wording.FILTERS
    pages.filters |= {"fitted": partial(wording.clip, most=most), "timeline": lay_out}
    pages.filters |= {"totals": totals, "clip": partial(wording.clip, most=MAX_TEXT)}
    pages.tests |= {"brief": wording.is_brief, "rows": wording.are_rows}
    style = files(__package__).joinpath("page.css").read_text()
    page = pages.get_template("page.html").render(
        title=title,
        facts=to_jsonable(facts),
        sections=shown,
        columns=_columns(shown),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return _printable(page)


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _fit(sections: Sequence[Section]) -> list[_Shown]:
    trajectories = [read_steps(section.trajectory) for section in sections]
    most = _fair_share((sum(map(_entries, steps)) for steps in trajectories), MAX_ENTRIES)
    return [
        _Shown(s.name, to_jsonable(s.facts), totals(steps), _parts(steps, most))
        for s, steps in zip(sections, trajectories, strict=True)
    ]


def _parts(steps: list[ReportStep], most: int) -> list[list[ReportStep]]:
    """Split the steps into runs that fit one timeline, keeping about `most` entries in all."""
    stretches = [steps]
    if sum(map(_entries, steps)) > most:
        head, tail = (
            max(1, sum(size <= most / 2 for size in accumulate(map(_entries, order))))
            for order in (steps, steps[::-1])
        )
        stretches = [steps[:head], steps[head:][-tail:]]
    return [s[n : n + _STEPS_A_PART] for s in stretches for n in range(0, len(s), _STEPS_A_PART)]


def _entries(step: ReportStep) -> int:
    return 1 + len(step.calls)


def _fair_share(sizes: Iterable[int], total: int) -> int:
    """The highest cap on each size that keeps their sum within `total`."""
    ordered = sorted(sizes)
    for number, size in enumerate(ordered):
        if size > (share := total // (len(ordered) - number)):
            return share
        total -= size
    return max(ordered, default=0)


def _columns(sections: Sequence[_Shown]) -> list[str]:
    """The summary table's columns: the first facts that hold a scalar in any section."""
    plain = (
        name
        for section in sections
        for name, value in section.facts.items()
        if not isinstance(value, dict | list | None) and value != section.name
    )
    return list(dict.fromkeys(plain))[:_COLUMNS]

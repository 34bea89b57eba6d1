"""Filters that format values for the page's templates."""

from collections.abc import Callable
from typing import Any

_BRIEF = 40


def value(fact: object) -> str:
    if isinstance(fact, bool):
        return "yes" if fact else "no"
    if isinstance(fact, float):
        return f"{fact:,.0f}" if abs(fact) >= 1000 else f"{fact:.4g}"
    if isinstance(fact, int):
        return f"{fact:,}"
    return "-" if fact in (None, "", [], {}) else str(fact)


def label(name: str) -> str:
    return name.replace("_", " ")


def duration(seconds: float) -> str:
    for unit, size, least in (("days", 86400, 172800), ("h", 3600, 3600), ("min", 60, 60)):
        if seconds >= least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{round(seconds * 1000, 1):.3g} ms"


def line(text: str, most: int = 100) -> str:
    return " ".join(text[:most].split()) + ("…" if len(text) > most else "")


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    gap = f"\n\n[… {len(text) - 2 * half:,} characters are left out of this page …]\n\n"
    return text[:half] + gap + text[len(text) - half :]


def is_brief(fact: object) -> bool:
    return not isinstance(fact, dict | list) and len(value(fact)) <= _BRIEF


def are_rows(fact: object) -> bool:
    """Whether it is a list of mappings with the same keys, to be shown as a table."""
    return isinstance(fact, list) and all(
        isinstance(row, dict) and row.keys() == fact[0].keys() for row in fact
    )


FILTERS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (value, label, duration, line)}

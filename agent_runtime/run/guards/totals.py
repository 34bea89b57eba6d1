"""Works out counts, totals and extremes over whole results, which a small model gets wrong."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from agent_runtime.messages import Call
from agent_runtime.run.guards.turn import ID_NAME

_ASKS_FOR = {
    "total": r"total|sum|altogether|combined|overall|all|between|how (much|many)|come to|add up",
    "average": r"average|mean",
    "extremes": r"\w{2,}est|most|least|best|worst|more|fewer|less|min\w*|max\w*|top",
}
_QUANTITY = re.compile(
    r"\s*[$€£]?(-?\d{1,3}(?:,\d{3})+|-?(?:0|[1-9]\d*))(\.\d+)?\s*[^\d\s:/-]{0,8}\s*"
)
_LABEL_NAME = re.compile(r"name|title|item|summary|label", re.IGNORECASE)
_MAX_FIELDS, _MAX_DEPTH = 4, 4


def totals(request: str, calls: Sequence[Call], latest: Sequence[Call]) -> list[str]:
    """A line for each numeric field of the `latest` tools, over all of their `calls`.

    Only the figures that `request` seems to ask for are given.
    """
    wanted = {k for k, words in _ASKS_FOR.items() if re.search(rf"\b({words})\b", request, re.I)}
    names = {call.name for call in latest}
    columns = defaultdict[tuple[str, str], list[tuple[Decimal, str]]](list)
    for call in {
        c.signature: c for c in calls if wanted and c.name in names and c.status == "ok"
    }.values():
        result: Any = call.output
        with suppress(ValueError, RecursionError):
            result = json.loads(call.output, parse_float=Decimal)
        label = ", ".join(map(str, call.arguments.values()))
        for field, number, where in _quantities(result, "", label, 0):
            columns[call.name, field].append((number, where))
    lines = [
        f"{field or 'Result'} over all {len(values)} from {name}: {_figures(values, wanted)}."
        for (name, field), values in columns.items()
        if len(values) > 1
    ]
    asked_first = sorted(lines, key=lambda line: line.split()[0].lower()[:4] not in request.lower())
    return asked_first[:_MAX_FIELDS]


def _quantities(
    value: Any, field: str, label: str, depth: int
) -> Iterator[tuple[str, Decimal, str]]:
    """Each number in `value`, with its field's name and what it belongs to."""
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        texts = {key: item for key, item in value.items() if isinstance(item, str)}
        own = next((text for key, text in texts.items() if _LABEL_NAME.search(key)), "")
        own = own or (next(iter(texts.values()), "") if depth else "")
        label = f"{label}, {own}" if own and label and not depth else own or label
        for key, item in value.items():
            if not ID_NAME.search(key):
                yield from _quantities(item, key, label[:80], depth + 1)
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for item in value:
            yield from _quantities(item, field, label, depth + 1)
    elif isinstance(value, int | Decimal) and not isinstance(value, bool):
        yield field, Decimal(value), label
    elif isinstance(value, str) and len(value) < 40 and (found := _QUANTITY.fullmatch(value)):
        yield field, Decimal(found[1].replace(",", "") + (found[2] or "")), label


def _figures(values: list[tuple[Decimal, str]], wanted: set[str]) -> str:
    total = sum((number for number, _ in values), Decimal())
    figures = []
    if "total" in wanted:
        figures.append(f"total {total}")
    if "average" in wanted:
        figures.append(f"average {float(total) / len(values):.6g}")
    if "extremes" in wanted:
        for word, pick in (("lowest", min), ("highest", max)):
            best = pick(number for number, _ in values)
            owners = " and ".join([where for number, where in values if number == best][:3])
            figures.append(f"{word} {best} ({owners})")
    return ", ".join(figures)

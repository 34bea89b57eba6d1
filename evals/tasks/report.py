"""Results as text: a summary table, and the transcripts of failures."""

import json
from collections.abc import Sequence
from textwrap import shorten

from evals.tasks.runner import Row

_SINGLE_STEP = ("ask", "no-tool", "job")


def summary(rows: Sequence[Row]) -> str:
    """Seconds for each task done are all the seconds spent, failures included, over those done."""
    groups: dict[str, list[Row]] = {}
    for column in ("kind", "world"):
        for row in rows:
            groups.setdefault(f"{column} {row[column]}", []).append(row)
    groups["multi-step"] = [row for row in rows if row["kind"] not in _SINGLE_STEP]
    groups["all"] = list(rows)
    lines = [f"{'':18}{'done':>14}{'wrong writes':>14}{'s a task':>10}{'s each done':>13}"]
    for name, group in groups.items():
        if not group:
            continue
        done, seconds = sum(row["done"] for row in group), sum(row["seconds"] for row in group)
        share = f"{done}/{len(group)} {done / len(group):4.0%}"
        wrong = sum(bool(row["wrong_writes"]) for row in group)
        each = f"{seconds / done:.1f}" if done else "-"
        lines.append(f"{name:18}{share:>14}{wrong:>14}{seconds / len(group):>10.1f}{each:>13}")
    if any(row["concurrency"] > 1 for row in rows):
        lines.append("Tasks overlapped, so their seconds do too. Time with --concurrency 1.")
    if unread := [
        r["id"] for r in rows if any("<tool_call>" in e["answer"] for e in r["exchanges"])
    ]:
        lines.append(f"Answers that hold a call which was never read: {' '.join(unread)}")
    return "\n".join(lines)


def transcript(row: Row, width: int = 300) -> str:
    lines = [f"== {row['id']} ({row['kind']}, {row['seconds']:.0f} s)"]
    for exchange in row["exchanges"]:
        lines.append(f"user: {shorten(exchange['request'], 2 * width)}")
        for entry in exchange["log"]:
            if entry["type"] == "call":
                arguments = json.dumps(entry["arguments"], ensure_ascii=False)[: 2 * width]
                result = " ".join(entry["result"].split())[:width]
                lines.append(f"  {entry['step']}. {entry['name']} {arguments} -> {result}")
            elif entry["text"].strip() not in ("", exchange["answer"].strip()):
                lines.append(f"  {entry['type']}: {shorten(entry['text'], 2 * width)}")
        answer = shorten(exchange["answer"], 2 * width)
        lines.append(f"{exchange['stop_reason'] or 'unfinished'}: {answer}")
    lines += [f"FAULT: {fault}" for fault in row["faults"]]
    lines += [f"WRONG WRITE: {write}" for write in row["wrong_writes"]]
    return "\n".join(lines)

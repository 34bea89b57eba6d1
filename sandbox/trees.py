"""Finds and kills process trees for the worker. It needs only the standard library of 3.9."""

# Importing pathlib would slow every fork.
# ruff: noqa: PTH123, PTH208

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

MARK = "AGENT_RUNTIME_CALL"
TASK_COUNTS = list(
    filter(os.path.exists, ["/sys/fs/cgroup/pids.current", "/sys/fs/cgroup/pids/pids.current"])
)


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def task_count() -> int:
    """The control group counts threads too, as its limit does."""
    return max([len(pids()), *(int(read(path) or 0) for path in TASK_COUNTS)])


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def process_table() -> dict[int, tuple[int, int]]:
    """The parent and the session of each process."""
    rows = {pid: read(f"/proc/{pid}/stat").rpartition(b")")[2].split() for pid in sorted(pids())}
    return {pid: (int(row[1]), int(row[3])) for pid, row in rows.items() if row}


def descendants(roots: set[int], table: dict[int, tuple[int, int]], spared: set[int]) -> set[int]:
    found: set[int] = set()
    while roots := roots - spared - found:
        found |= roots
        roots = {pid for pid, (parent, _) in table.items() if parent in roots}
    return found


def family(root: int, number: int, spared: set[int]) -> set[int]:
    """The processes of the job marked `number`, except `spared` and their descendants."""
    table = process_table()
    mark = f"{MARK}={number}".encode()
    orphans = {
        pid
        for pid, (parent, session) in table.items()
        if parent == os.getpid()
        and (session == root or mark in read(f"/proc/{pid}/environ").split(b"\0"))
    }
    return descendants({root} | orphans, table, spared)


def outsiders(roots: set[int]) -> set[int]:
    """Every process but this one, `roots` and what they have started."""
    table = process_table()
    return set(table) - descendants(roots, table, set()) - {os.getpid()}


def kill(find: Callable[[], set[int]]) -> set[int]:
    """Freeze processes until no new one appears, then kill them: none can fork its way out."""
    frozen: set[int] = set()
    while fresh := find() - frozen:
        signal_all(fresh, signal.SIGSTOP)
        frozen |= fresh
    signal_all(frozen, signal.SIGKILL)
    return frozen


def signal_all(targets: set[int], number: int) -> None:
    for pid in targets:
        with suppress(OSError):
            os.kill(pid, number)

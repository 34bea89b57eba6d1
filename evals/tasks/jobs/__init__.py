"""Everyday jobs on real servers, sandboxes and files. A seed makes each instance."""

import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from evals.tasks.jobs import documents, lookups, sandboxes, servers
from evals.tasks.task import Episode, Task

JOBS: dict[str, Callable[[random.Random, Path], Episode]] = {
    "git": servers.who_changed,
    "todos": servers.collect_todos,
    "csv": sandboxes.total_and_plot,
    "bugfix": sandboxes.mend_test,
    "invoice": documents.invoice,
    "handbook": documents.handbook,
    "lookups": lookups.cheapest,
}


def tasks(seeds: range) -> list[Task]:
    return [
        Task(f"{name}-{seed}", name, "job", partial(_open, name, seed))
        for seed in seeds
        for name in JOBS
    ]


@contextmanager
def _open(name: str, seed: int) -> Iterator[Episode]:
    with tempfile.TemporaryDirectory(prefix="job-") as folder:
        yield JOBS[name](random.Random(f"{name}-{seed}"), Path(folder).resolve())

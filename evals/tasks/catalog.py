"""Every task, by split."""

from evals.tasks import jobs
from evals.tasks.held_out import first, second, third
from evals.tasks.task import Task
from evals.tasks.worlds import fleet, home, library, office, shop, tracker

TUNE = (shop.WORLD, fleet.WORLD, office.WORLD, library.WORLD, tracker.WORLD, home.WORLD)
HELD_OUT = (first.WORLD, second.WORLD, third.WORLD)
SPLITS = {"tune": TUNE, "held-out": HELD_OUT, "all": TUNE + HELD_OUT}


def requests(split: str) -> list[Task]:
    return [task for world in SPLITS[split] for task in world.tasks()]


def everyday_jobs(split: str, instances: int) -> list[Task]:
    """The held-out instances have seeds of their own."""
    tune, held_out = range(1, 1 + instances), range(1001, 1001 + instances)
    seeds = {"tune": [tune], "held-out": [held_out], "all": [tune, held_out]}[split]
    return [task for each in seeds for task in jobs.tasks(each)]

"""A wide fan-out: 24 lookups, and then the cheapest."""

import random
from collections.abc import Sequence
from pathlib import Path

from agent_runtime import ToolError
from evals.tasks.answers import picks
from evals.tasks.task import Episode, Grade, Reply, Request, Script

_CITIES = (
    "Athens", "Belgrade", "Berlin", "Bilbao", "Bologna", "Bordeaux", "Bruges", "Budapest",
    "Copenhagen", "Dublin", "Geneva", "Hamburg", "Helsinki", "Lisbon", "Ljubljana", "Lyon",
    "Madrid", "Milan", "Naples", "Oslo", "Porto", "Prague", "Riga", "Seville", "Sofia", "Tallinn",
    "Valencia", "Vienna", "Warsaw", "Zagreb",
)  # fmt: skip


def cheapest(rng: random.Random, folder: Path) -> Episode:
    cities = rng.sample(_CITIES, 24)
    fares = dict(zip(cities, rng.sample(range(6000, 42000), 24), strict=True))
    best, second, *others = sorted(cities, key=fares.__getitem__)
    asked = set()

    def get_fare(city: str) -> dict[str, float]:
        """The price of a return flight to a city."""
        if city.title() not in fares:
            raise ToolError(f"No flights to {city}.")
        asked.add(city.title())
        return {"euros": fares[city.title()] / 100}

    def grade(replies: Sequence[Reply]) -> Grade:
        faults = [picks(best, [second, *others], "cheapest|lowest|least")(replies[0].text)]
        if skipped := sorted(fares.keys() - asked):
            faults.append(f"never looked up {skipped}")
        return Grade([fault for fault in faults if fault])

    calls: Script = [[("get_fare", {"city": city}) for city in cities]]
    prompt = f"Check the fares to {', '.join(cities)}. Which is the cheapest to fly to?"
    return Episode([Request(prompt)], [get_fare], grade, [*calls, best], [*calls, second])

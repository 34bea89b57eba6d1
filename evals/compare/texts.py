"""The words of the jobs."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Lookup:
    tool: str
    about: str
    parameter: str
    about_parameter: str
    keys: list[str]
    request: str
    usual: str
    odd: str


@dataclass(frozen=True)
class Fact:
    telling: str
    question: str
    values: tuple[str, ...]


_CITIES = (
    "Oslo Lima Cairo Tokyo Paris Rome Madrid Berlin Vienna Prague Dublin Lisbon Athens Warsaw "
    "Helsinki Nairobi Lagos Accra Delhi Mumbai Seoul Bangkok Hanoi Manila Sydney Auckland Toronto "
    "Chicago Boston Denver Havana Quito Santiago Istanbul Dubai Zurich"
)
_SERVICES = (
    "auth billing search mail cache queue gateway reports uploads images payments orders catalog "
    "checkout shipping reviews profiles sessions metrics alerts backups exports imports invoices "
    "ledger maps chat video docs forms calendar contacts storage scheduler"
)
LOOKUPS = (
    Lookup(
        "get_weather",
        "Get the current weather in a city.",
        "city",
        "The name of the city.",
        _CITIES.split(),
        "Get the weather in each of these cities: {}. Where is it snowing?",
        "sunny",
        "snowing",
    ),
    Lookup(
        "get_order_status",
        "Get the delivery status of an order.",
        "order_id",
        "The id of the order.",
        [f"A{number}" for number in range(100, 1000)],
        "Check the status of each of these orders: {}. Which one is delayed?",
        "delivered",
        "delayed",
    ),
    Lookup(
        "check_service",
        "Check whether a service is healthy.",
        "service",
        "The name of the service.",
        _SERVICES.split(),
        "Run a health check on each of these services: {}. Which one is down?",
        "healthy",
        "down",
    ),
)
FACTS = (
    Fact(
        "The code for my locker is {}.",
        "What is the code for my locker?",
        ("4821", "7395", "6042", "9517"),
    ),
    Fact(
        "Our next trade fair is in {}.",
        "In which city is our next trade fair?",
        ("Ghent", "Porto", "Leipzig", "Turin"),
    ),
    Fact(
        "We named the new product {}.",
        "What did we name the new product?",
        ("Heron", "Juniper", "Basalt", "Marlin"),
    ),
    Fact(
        "I am allergic to {}, by the way.",
        "What am I allergic to?",
        ("sesame", "penicillin", "latex", "celery"),
    ),
    Fact(
        "The lease on the workshop ends in {}.",
        "In which month does the lease on the workshop end?",
        ("February", "August", "October", "November"),
    ),
)
_CHORES = (
    "sorted the timber that came in last week",
    "went through the unpaid invoices",
    "sanded the tops of the oak tables",
    "rewrote the care leaflet for customers",
    "counted the hinges and screws in the store",
    "photographed the finished shelves",
    "packed the stools for the courier",
    "cleaned the filters of the dust extractor",
    "drew up a quote for a fitted wardrobe",
    "sharpened the chisels and plane blades",
)
_REMARKS = (
    "which took much longer than I had planned",
    "and it went more smoothly than last time",
    "although the phone kept interrupting me",
    "but I will have to finish that tomorrow",
    "and I was pleased with how it turned out",
    "while the rain drummed on the roof",
)
_TIMES = ("First thing today", "Before lunch", "In the afternoon", "At the end of the day")


def diary(chance: random.Random) -> str:
    """About 80 tokens."""
    parts = zip(_TIMES, chance.sample(_CHORES, 4), chance.sample(_REMARKS, 4), strict=True)
    entry = " ".join(f"{when} I {chore}, {remark}." for when, chore, remark in parts)
    return f'{entry} Just reply "Noted".'

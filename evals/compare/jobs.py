"""The four jobs and their graders. The wording and the data are model-written."""

import random
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agent_runtime import ConfigError, Tool
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import load_cases, to_tool
from evals.compare import texts
from evals.compare.task import BRIEF, Grade, Outcome, Task

WIDTH, TOOL_SECONDS = 32, 1.0
POOL, REQUESTS = 500, 8
TURNS, BUDGET = 30, 2048
ROWS = 2000


def fan_out(instance: int) -> Task:
    """Success is the share of right calls. An extra or repeated call counts against it."""
    chance, kind = random.Random(instance), texts.LOOKUPS[instance % len(texts.LOOKUPS)]
    keys = chance.sample(kind.keys, WIDTH)
    odd = chance.choice(keys)

    def look_up(**arguments: Any) -> str:
        time.sleep(TOOL_SECONDS)
        key = arguments.get(kind.parameter)
        return f"{key}: {kind.odd if key == odd else kind.usual if key in keys else 'not found'}"

    def grade(outcomes: list[Outcome]) -> Grade:
        [outcome] = outcomes
        right = sum((kind.tool, {kind.parameter: key}) in outcome.calls for key in keys)
        share = right / max(WIDTH, len(outcome.calls)) if outcome.answer.strip() else 0
        named = _named(outcome.answer, keys)
        return {"success": share, "all calls right": share == 1, "answer right": named == {odd}}

    properties = {kind.parameter: {"type": "string", "description": kind.about_parameter}}
    schema = {"type": "object", "properties": properties, "required": [kind.parameter]}
    tool = Tool(kind.tool, kind.about, schema, look_up)
    return Task([kind.request.format(", ".join(keys))], grade, tools=[tool])


def many_tools(instance: int, data: Path) -> Task:
    """Requests that need one call each, scored by BFCL's rules. All instances share the tools."""
    cases = [case for case in load_cases(data) if case.answers]
    random.Random(0).shuffle(cases)
    pool: dict[str, dict[str, Any]] = {}
    for function in (function for case in cases for function in case.functions):
        if len(pool) < POOL:
            pool.setdefault(function["name"], function)
    # BFCL gives one name to several functions, and a label only fits its own.
    single = (case for case in cases if len(case.answers) == 1)
    usable = {c.prompt: c for c in single if all(pool.get(f["name"]) == f for f in c.functions)}
    drawn = random.Random(1).sample(list(usable.values()), len(usable))
    chosen = drawn[instance * REQUESTS :][:REQUESTS]
    if len(pool) < POOL or len(chosen) < REQUESTS:
        raise ConfigError(f"{data} has too few functions or cases. Give all of BFCL.")

    def grade(outcomes: list[Outcome]) -> Grade:
        pairs = zip(chosen, outcomes, strict=True)
        return _share(is_right(case, o.calls) and bool(o.answer.strip()) for case, o in pairs)

    return Task([case.prompt for case in chosen], grade, tools=list(map(to_tool, pool.values())))


def conversation(instance: int) -> Task:
    """Facts in the first turns, then diary entries that fill the budget, then a question a fact."""
    chance = random.Random(instance)
    facts = [(fact, chance.choice(fact.values)) for fact in texts.FACTS]
    told = [f"{fact.telling.format(value)} {texts.diary(chance)}" for fact, value in facts]
    filler = [texts.diary(chance) for _ in range(TURNS - 2 * len(facts))]
    chance.shuffle(facts)

    def grade(outcomes: list[Outcome]) -> Grade:
        pairs = zip(facts, outcomes[-len(facts) :], strict=True)
        return _share(_named(o.answer, fact.values) == {value} for (fact, value), o in pairs)

    prompts = [*told, *filler, *(fact.question for fact, _ in facts)]
    return Task(prompts, grade, f"You keep the user's work diary. {BRIEF}", budget=BUDGET)


def analysis(instance: int) -> Task:
    """Two separate questions on a table, whose answers cannot be guessed."""
    chance = random.Random(instance)
    regions, products = ("North", "South", "East", "West"), ("kettle", "lamp", "chair", "rug")
    rows = [
        (chance.choice(regions), chance.choice(products), chance.randint(1, 40), price / 100)
        for price in chance.choices(range(500, 20000), k=ROWS)
    ]
    region, product = chance.choice(regions), chance.choice(products)
    prices = [price for _, name, _, price in rows if name == product]
    questions = {
        f"how many units were sold in total in the {region} region?": sum(
            units for place, _, units, _ in rows if place == region
        ),
        f"what is the average price in the rows whose product is {product}?": (
            sum(prices) / len(prices)
        ),
    }

    def grade(outcomes: list[Outcome]) -> Grade:
        pairs = zip(questions.values(), outcomes, strict=True)
        return _share(_states(outcome.answer, value) for value, outcome in pairs)

    table = "\n".join(["region,product,units,price", *(",".join(map(str, row)) for row in rows)])
    about = f"sales.csv has the columns region, product, units and price. {BRIEF}"
    prompts = [f"Use Python with pandas to read sales.csv and work out: {q}" for q in questions]
    return Task(prompts, grade, about, files={"sales.csv": table + "\n"})


def warm_up() -> Task:
    """One call and an answer, so that no side pays for its first pass in a timed job."""
    properties = {"country": {"type": "string", "description": "The name of the country."}}
    schema = {"type": "object", "properties": properties, "required": ["country"]}
    tool = Tool("get_time", "Get the time in a country.", schema, lambda **_: "09:30")
    return Task(["Get the time in Peru."], lambda _: {}, tools=[tool])


TITLES = {
    "fan-out": f"{WIDTH} slow calls",
    "tools": f"{REQUESTS} requests over {POOL} tools",
    "conversation": f"{TURNS}-turn conversation",
    "analysis": "CSV analysis",
}


def build(job: str, instance: int, data: Path | None) -> Task:
    if job != "tools":
        makers = {"fan-out": fan_out, "conversation": conversation, "analysis": analysis}
        return makers[job](instance)
    if data is None:
        raise ConfigError("The job 'tools' needs --data, a folder of BFCL files.")
    return many_tools(instance, data)


def _share(verdicts: Iterable[bool]) -> Grade:
    listed = list(verdicts)
    return {"success": sum(listed) / len(listed)}


def _named(answer: str, candidates: Iterable[str]) -> set[str]:
    """The candidates that the answer names, unless it says "not" just before one."""
    answer = re.sub(r"(?i)(?:\bnot|n't) (?:\w+ing )?(?:in |to |called )?\w+", "", answer)
    return {c for c in candidates if re.search(rf"\b{re.escape(c)}\b", answer, re.IGNORECASE)}


def _states(answer: str, value: float) -> bool:
    """To one decimal or better, and with no rival figure. The number of rows may be named."""
    written = re.findall(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?", answer)
    numbers = {float(number.replace(",", "")) for number in written} - {ROWS}
    return bool(numbers) and all(abs(number - value) <= 0.05 for number in numbers)

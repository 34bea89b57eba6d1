import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_runtime.errors import ConfigError
from agent_runtime.tools.index import CANDIDATES, ToolIndex
from agent_runtime.tools.search_text import MAX_PARTS
from agent_runtime.tools.tool import Tool

REQUESTS = {
    "get_weather": "check if it is raining in Oslo",
    "stock_price": "see how Nvidia shares are trading",
    "find_recipe": "show how to cook lasagne",
    "set_alarm": "wake me at seven with an alarm",
    "prime_factors": "factorise 5040",
    "play_music": "put on a Beatles song",
}


def names(tools):
    return [tool.name for tool in tools]


def test_finds_tools_by_meaning(tools):
    index = ToolIndex(tools)
    assert index.search("Is it raining in Oslo?", 1) == [tools[0]]
    assert names(index.search("How many yen is 20 dollars?", 1)) == ["convert_currency"]


def test_takes_plain_functions():
    def add(a: int, b: int) -> int:
        """Sum two numbers."""
        return a + b

    def greet(name: str) -> str:
        """Say hello."""

    assert ToolIndex([greet, add]).search("What is 2 plus 3?", 1)[0].function(a=2, b=3) == 5


def test_finds_a_word_that_only_a_nested_parameter_has(tools):
    def lookup(name, choice):
        schema = {"properties": {"filter": {"items": {"anyOf": [{"enum": [choice]}]}}}}
        return Tool(name, "Look up a record.", schema, dict)

    index = ToolIndex([*tools, lookup("a", "zorblax"), lookup("b", "quenya")])
    assert names(index.search("look up zorblax", 1)) == ["a"]
    assert names(index.search("look up quenya", 1)) == ["b"]


@pytest.mark.parametrize("joint", [", ", " and ", ". Then ", "\n- ", "; "])
def test_each_part_of_a_request_gets_its_tool(tools, joint):
    index, rng = ToolIndex(tools), random.Random(joint)
    for size in (2, 4, 6):
        needed = rng.sample(sorted(REQUESTS), size)
        request = joint.join(REQUESTS[name] for name in needed)
        assert set(needed) <= set(names(index.search(request, size + 1))), request


def test_look_alikes_do_not_crowd_out_another_part(tools):
    def copies(name, text, count):
        return [Tool(f"{name}_{n}", text, {}, dict) for n in range(count)]

    forecasts = copies("forecast", "Weather forecast: rain, wind and temperature.", CANDIDATES + 9)
    index = ToolIndex([*tools[3:], *forecasts, *copies("mail", "Send an email.", 8)])
    found = index.search("Give me the weather forecast for Oslo. Then email it to Ana.", 5)
    assert {"forecast", "mail"} <= {name.split("_")[0] for name in names(found)}


def test_results_are_distinct_allowed_and_as_many_as_asked(tools):
    many = [Tool(f"{t.name}_{n}", t.description, {}, dict) for t in tools for n in range(5)]
    index, rng = ToolIndex(many), random.Random(0)
    queries = ["", "?", "the and", "\ud83d \x00", "天气，邮件", *REQUESTS.values()]  # noqa: RUF001
    for _ in range(40):
        allow = rng.sample(names(many), rng.choice([0, 1, 7, 60, len(many)]))
        k = rng.choice([0, 1, 8, 70, 1000])
        found = names(index.search(rng.choice(queries), k, allow=[*allow, "unknown"]))
        assert len(found) == len(set(found)) == min(k, len(allow))
        assert set(found) <= set(allow)


def test_allow_embeds_only_the_query(tools, embedded):
    index = ToolIndex(tools)
    embedded.clear()
    found = index.search("Reserve a plane ticket", 1, allow={"book_hotel", "run_sql"})
    assert names(found) == ["book_hotel"]
    assert len(embedded) == 1


def test_tiny_catalogues(tools):
    assert ToolIndex([]).search("weather", 3) == []
    assert ToolIndex(tools[:1]).search("anything", 3) == tools[:1]
    blank = [Tool("_", "", {}, dict), Tool("_", "", {}, dict)]
    assert ToolIndex(blank).search("anything", 3) == blank


@pytest.mark.parametrize("shape", ["{ask}\n{paste}", "{paste}\n{ask}"])
def test_a_huge_request_costs_bounded_work_and_keeps_its_question(tools, embedded, shape):
    index = ToolIndex(tools)
    embedded.clear()
    paste = "".join(f"Lorem ipsum item{n}.\n" for n in range(100_000))
    request = shape.format(ask="Translate this text into French.", paste=paste)
    assert "translate" in names(index.search(request, 3))
    assert len(embedded) <= MAX_PARTS


def test_odd_schemas_are_indexed(tools):
    cycle = {"description": "ouroboros"}
    cycle["items"] = cycle
    deep = {}
    for _ in range(5000):
        deep = {"properties": {"inner": deep}}
    wrong = {"properties": [1], "description": None, "enum": 3, "$defs": {1: True}}
    schemas = [cycle, deep, wrong, {"enum": ["x" * 10**6] * 10**5}, {"const": "\ud83d"}]
    odd = [Tool(f"odd{n}", "", schema, dict) for n, schema in enumerate(schemas)]
    assert ToolIndex([*tools, *odd]).search("ouroboros", 1) == odd[:1]


def test_threads_get_the_same_results(tools):
    def search(name):
        return ToolIndex(tools).search(REQUESTS[name], 3, allow={name, "run_sql"})

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(search, REQUESTS)) == list(map(search, REQUESTS))


@pytest.mark.parametrize(
    ("query", "k", "allow", "message"),
    [(None, 1, None, "string"), ("a", -1, None, "k must"), ("a", 1, "run_sql", "collection")],
)
def test_bad_arguments_are_named(query, k, allow, message):
    with pytest.raises(ConfigError, match=message):
        ToolIndex([]).search(query, k, allow=allow)

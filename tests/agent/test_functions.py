import enum
import functools
import json
import socket
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime import (
    Agent,
    ConfigError,
    Context,
    Image,
    Sandbox,
    Tool,
    ToolDefinitionError,
    tool,
)
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools.function import as_tool


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: float
    y: float = 0


class Node(pydantic.BaseModel):
    name: str
    children: list["Node"] = []


def call(function, arguments, **options):
    made = as_tool(function)
    with Agent(ScriptedModel([[(made.name, arguments)], "ok"]), [made]) as agent:
        return agent.run("Go.", **options).calls[0]


def test_the_schema_comes_from_the_signature_and_docstring():
    def paint(colour: Colour, user: Context, finish: Literal["matt", "gloss"] = "matt"):
        """Paint the wall.

        Args:
            colour: Which paint.
        """

    made = as_tool(paint)
    assert (made.name, made.description) == ("paint", "Paint the wall.")
    assert made.parameters == {
        "type": "object",
        "properties": {
            "colour": {"enum": ["red", "blue"], "type": "string", "description": "Which paint."},
            "finish": {"enum": ["matt", "gloss"], "type": "string", "default": "matt"},
        },
        "required": ["colour"],
    }


def test_values_arrive_as_their_types():
    seen = []

    def take(colour: Colour, /, point: Point, tree: Node, *, day: "date", pair: tuple[int, int]):
        seen.extend([colour, point, tree, day, pair])

    tree = {"name": "a", "children": [{"name": "b"}]}
    call(
        take,
        {"colour": "red", "point": {"x": 1}, "tree": tree, "day": "2030-01-02", "pair": [1, 2]},
    )
    assert seen == [Colour.RED, Point(1.0), Node(**tree), date(2030, 1, 2), (1, 2)]


@given(st.text(), st.lists(st.integers()), st.booleans() | st.none())
def test_json_values_arrive_unchanged(text, numbers, flag):
    def echo(json: str, copy: list[int], model_config: bool | None, _self: int = 1):
        return json, copy, model_config

    assert as_tool(echo).function(json=text, copy=numbers, model_config=flag) == (
        text,
        numbers,
        flag,
    )


def test_what_only_pydantic_can_check_is_reported_to_the_model():
    def plan(day: date, people: Annotated[int, pydantic.Field(gt=0, description="How many.")] = 1):
        raise AssertionError

    assert as_tool(plan).parameters["properties"]["people"]["description"] == "How many."
    assert call(plan, {"day": "soon"}).error.startswith("Invalid arguments. day: ")


def test_the_model_cannot_set_the_context():
    def whoami(user: Context[str] | None = None) -> str:
        return user

    assert call(whoami, {"user": "root"}, context="guest").output == "guest"


def test_methods_partials_and_callable_objects():
    class Shop:
        @tool(name="price", pinned=True)
        async def cost(self, item: str) -> str:
            return f"{item}: 3"

        def __call__(self, item: str) -> str:
            return item

    def fetch(item: str, key: str) -> str:
        return key + item

    secret = functools.partial(fetch, key="secret-")
    assert as_tool(Shop().cost).pinned and call(Shop().cost, {"item": "a"}).output == "a: 3"
    assert call(Shop(), {"item": "a"}).output == "a"
    assert call(secret, {"item": "a", "key": "mine"}).output == "secret-a"
    assert "secret" not in str(as_tool(secret).parameters)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, ""),
        ("é", "é"),
        ({"a": [Point(1)], "é": Colour.RED}, '{"a": [{"x": 1, "y": 0}], "é": "red"}'),
        (date(2030, 1, 2), "2030-01-02"),
        (b"\xff", "_w=="),
    ],
)
def test_results_become_text(value, text):
    def give():
        return value

    assert call(give, {}).output == text


def test_an_image_result():
    def draw():
        return Image(b"png")

    assert call(draw, {}).images == (Image(b"png"),)


def untyped(city): ...
def starred(*cities: str): ...
def opaque(connection: socket.socket): ...
def undefined(city: "Nowhere"): ...  # noqa: F821
def generator(city: str):
    yield city


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (untyped, "`city` has no type"),
        (starred, r"`\*cities`"),
        (opaque, "socket"),
        (undefined, "Nowhere"),
        (generator, "yields"),
        ("weather", "not a tool"),
    ],
)
def test_an_unusable_tool_gets_a_short_error(function, cause):
    with pytest.raises(ToolDefinitionError, match=cause) as caught:
        Agent(ScriptedModel([]), [function])
    assert len(str(caught.value)) < 320 and "\n" not in str(caught.value)


def test_a_tool_in_the_models_place_and_a_class_in_a_tools_place_are_named():
    with pytest.raises(ConfigError, match=r"tools=\["):
        Agent(lambda city: city)
    with pytest.raises(ToolDefinitionError, match=r"Write Sandbox\("):
        Agent(ScriptedModel([]), [Sandbox])


def test_options_and_bound_values_hold_through_any_wrapping():
    def query(text: str, key: str) -> str:
        return key + text

    class Wiper:
        @tool(needs_approval=True)
        def __call__(self) -> None: ...

    marked = tool(name="q", needs_approval=True)(functools.partial(query, key="secret"))
    made = as_tool(functools.partial(marked))
    assert (made.name, made.needs_approval, list(made.parameters["properties"])) == (
        "q",
        True,
        ["text"],
    )
    assert made.function(text="!", key="mine") == "secret!"
    assert as_tool(Wiper()).needs_approval


def test_arrays_arrive_whole():
    import numpy

    def count(limit: float = float("inf")):
        return {"n": numpy.int64(3), "all": numpy.arange(2000)}

    assert json.loads(call(count, {}).output) == {"n": 3, "all": list(range(2000))}


@pytest.mark.parametrize(("text", "passes"), [("Ærø", True), ("a1", False)])
def test_patterns_are_read_as_json_schema_writes_them(text, passes):
    schema = {"properties": {"a": {"type": "string", "pattern": r"^(?<word>\p{L}+)$"}}}
    assert (call(Tool("t", "", schema, dict), {"a": text}).error is None) == passes


GUIDANCE = "Send it.\n\nAsk first.\n\n"


@pytest.mark.parametrize(
    ("entries", "rest"),
    [
        (
            "Args:\n    to (list(str)): Who: all\n        of them.\n    user: Secret.\n\n",
            "Never twice.\n\nReturns:\n    to: A code.\n\nWarning:\n    It costs.",
        ),
        ("Args:\nto: Who: all\n  of them.\n\n", "Example:\n    >>> send(['a'])"),
        (
            "Parameters\n----------\nto : list\n    Who: all\n    of them.\nuser\n    Secret.\n\n",
            "Returns\n-------\nto : int\n    A code.\n\nSee Also\n--------\nrecall",
        ),
        (
            ":param list to: Who: all\n    of them.\n:type to: list\n:param user: Secret.\n",
            ":raises KeyError: If unknown.\n\n.. note:: It costs.",
        ),
    ],
)
def test_all_guidance_is_kept_and_parameters_go_to_the_schema(entries, rest):
    def send(to: list[str], user: Context): ...

    send.__doc__ = GUIDANCE + entries + rest
    made = as_tool(send)
    assert made.description == GUIDANCE + rest
    assert made.parameters["properties"]["to"]["description"] == "Who: all\nof them."
    assert "Secret" not in str(made.parameters)


def test_nested_classes_keep_their_docs():
    @dataclass
    class Box:
        """Never fragile.

        Attributes:
            kilos: Rounded up.
        """

        kilos: int
        label: str
        """In capitals."""

    class Order(pydantic.BaseModel):
        """One delivery."""

        box: Box = pydantic.Field(description="The parcel.")
        place: Point

    def ship(order: Annotated[Order, pydantic.Field(description="Paid for.")]):
        """:param order: What to ship."""

    order = as_tool(ship).parameters["properties"]["order"]
    box = order["properties"]["box"]
    assert order["description"] == "What to ship.\nPaid for.\nOne delivery."
    assert box["description"] == "The parcel.\nNever fragile."
    assert [p["description"] for p in box["properties"].values()] == ["Rounded up.", "In capitals."]
    assert "description" not in order["properties"]["place"]

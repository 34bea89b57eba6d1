import asyncio
import collections
import email
import io
import itertools
import json
import sqlite3
import time
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import numpy
import pandas
import PIL.Image
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime import Agent, Tool
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools import results
from agent_runtime.tools.results import to_output
from agent_runtime.tools.schema import coerce_arguments

Pair = collections.namedtuple("Pair", "low high")
SALES = pandas.DataFrame({"town": ["Oslo", "Lima", "Oslo"], "jars": [1, 2, 3]})


def call(function, arguments=None, schema=None):
    made = Tool("t", "", schema or {"type": "object"}, function)
    with Agent(ScriptedModel([[("t", arguments or {})], "ok"]), [made]) as agent:
        return agent.run("Go.").calls[0]


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pandas.DataFrame({"n": range(500)}), [{"n": n} for n in range(500)]),
        (pandas.DataFrame({"n": [1]}, index=[2024]), [{"index": 2024, "n": 1}]),
        (pandas.DataFrame([[1, 2.5]], columns=["a", "a"]), [[["a", 1], ["a", 2.5]]]),
        (
            pandas.DataFrame({"day": pandas.to_datetime(["2030-01-02", None]), "x": [None, 0.5]}),
            [{"day": "2030-01-02T00:00:00", "x": None}, {"day": None, "x": 0.5}],
        ),
        (SALES[:0], {"columns": ["town", "jars"], "rows": []}),
        (
            SALES.groupby("town").jars.sum(),
            [{"town": "Lima", "jars": 2}, {"town": "Oslo", "jars": 4}],
        ),
        ({"first": [SALES.iloc[0]]}, {"first": [{"town": "Oslo", "jars": 1}]}),
        (numpy.array(["2030-01-02"], "datetime64[ns]"), ["2030-01-02T00:00:00.000000000"]),
        (numpy.array([(1, 2.5)], [("a", int), ("b", float)]), [{"a": 1, "b": 2.5}]),
        ([Pair(1, Decimal("0.10")), {3}, b"text"], [{"low": 1, "high": "0.10"}, [3], "text"]),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({date(2030, 1, 2): SimpleNamespace(a=range(2))}, {"2030-01-02": {"a": [0, 1]}}),
    ],
)
def test_data_arrives_whole(value, data):
    assert json.loads(to_output(value).text) == data


@pytest.mark.parametrize("factory", [None, sqlite3.Row])
def test_a_cursor_is_read_in_its_own_thread(factory):
    def query():
        database = sqlite3.connect(":memory:")
        database.row_factory = factory
        return database.execute("select 1 as id, 'Ada' as name")

    assert call(query).output == '[{"id": 1, "name": "Ada"}]'


def test_generators_are_read_to_their_end():
    async def later():
        await asyncio.sleep(0)
        yield 1

    assert call(lambda: (n for n in range(3))).output == "[0, 1, 2]"
    assert call(later).output == "[1]"


def test_pictures_become_images():
    output = to_output({"chart": PIL.Image.new("CMYK", (2, 2))})
    assert output.text == '{"chart": "[Image 1]"}' and output.images[0].data[1:4] == b"PNG"


def test_a_value_with_no_faithful_form_is_an_error_that_says_the_function_ran(monkeypatch):
    monkeypatch.setattr(results, "MAX_ITEMS", 100)
    loop = []
    loop.append(loop)
    for value, cause in [
        ({"a": [object()]}, "type object"),
        (loop, "contains itself"),
        (itertools.count(), "over 100 items"),
        ((1 / n for n in (1, 0)), "ZeroDivisionError"),
    ]:
        output = to_output(value)
        assert not output.text and "did run" in output.error and cause in output.error


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | st.text()) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(JSON)
def test_json_survives_as_a_result_and_as_a_quoted_argument(value):
    assert json.loads(to_output([value]).text) == [value]
    schema = {"properties": {"a": {"type": ["null", "boolean", "number", "array", "object"]}}}
    assert coerce_arguments(schema, {"a": json.dumps(value)}) == {"a": value}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
EITHER = [{"properties": {"x": STRING, "y": INTEGER}}, {"properties": {"x": INTEGER}}]


@pytest.mark.parametrize(
    ("wanted", "written", "meant"),
    [
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        (INTEGER, "3.0", 3),
        ({"type": "array", "items": {"$ref": "#/$defs/n"}}, '["1", 2]', [1, 2]),
        ({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/n"}]}, "-4", -4),
        ({"anyOf": EITHER}, {"x": "1", "y": "2"}, {"x": "1", "y": 2}),
        ({"anyOf": [INTEGER, STRING]}, "12", "12"),
        ({"type": "object", "propertyNames": INTEGER}, {"1": 2}, {"1": 2}),
        *[(INTEGER, text, text) for text in ("007", "1.5", "true", "1,000", "")],
        *[({"type": "number"}, t, t) for t in ("NaN", "1e999", "0.12345678901234567890123")],
        ({"type": "object"}, '{"a": 1, "a": 2}', '{"a": 1, "a": 2}'),
    ],
)
def test_quoted_arguments_are_converted_only_without_loss(wanted, written, meant):
    schema = {"properties": {"a": wanted}, "$defs": {"n": INTEGER}}
    assert repr(coerce_arguments(schema, {"a": written})) == repr({"a": meant})


def test_the_record_of_a_call_holds_the_converted_arguments():
    made = call(lambda n: n + 1, {"n": "41"}, {"properties": {"n": INTEGER}})
    assert (made.arguments, made.output) == ({"n": 41}, "42")


def test_an_email_keeps_its_body_and_a_struct_its_labels():
    text = "Subject: Rent\n\nIt is 900."
    assert to_output(email.message_from_string(text)).text == text
    assert json.loads(to_output(time.gmtime(0)).text)["tm_year"] == 1970


def test_an_http_response_keeps_its_status_and_its_whole_text():
    response = requests.Response()
    response.status_code, response.raw = 404, io.BytesIO(("x" + "é" * 200).encode())
    response.headers["content-type"], response.encoding = "text/plain", "utf-8"
    assert json.loads(to_output(response).text) == {"status_code": 404, "content": "x" + "é" * 200}

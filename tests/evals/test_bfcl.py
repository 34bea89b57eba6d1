import json

import pytest

from agent_runtime import ConfigError
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import Case, load_cases, to_tool
from agent_runtime.evals.bfcl.single_turn import evaluate_bfcl
from agent_runtime.testing import ScriptedModel

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "wind": {"type": "float"},
    "tags": {"type": "array", "items": {"type": "string"}, "enum": ["Sea", "Hill"]},
    "area": {"type": "dict", "properties": {"km": {"type": "integer"}}},
}
FUNCTION = {
    "name": "sky.look",
    "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]},
}
OSLO = {"city": ["Oslo"], "days": [2]}
YORK = {"city": ["New York"], "wind": [3.0, ""], "tags": [["Sea"], ""], "area": [{"km": [1]}, ""]}


def write(folder, ending="\n", encoding="utf-8"):
    question = {"question": [[{"role": "user", "content": "Look."}]], "function": [FUNCTION]}
    files = {
        "BFCL_v4_parallel.json": {"id": "p", **question},
        "BFCL_v4_irrelevance.json": {"id": "i", **question},
        "possible_answer/BFCL_v4_parallel.json": {
            "id": "p",
            "ground_truth": [{"sky.look": OSLO}, {"sky.look": YORK}],
        },
    }
    (folder / "possible_answer").mkdir(parents=True)
    for name, row in files.items():
        (folder / name).write_bytes((json.dumps(row) + ending).encode(encoding))
    return folder


@pytest.mark.parametrize(
    ("oslo", "york", "right"),
    [
        ({"days": 2}, {}, True),
        ({"days": 2}, {"city": "new-york", "wind": 3, "tags": ["sea"], "area": {"km": 1}}, True),
        ({}, {}, False),
        ({"days": 2.0}, {}, False),
        ({"days": 2, "wind": 3.0}, {}, False),
        ({"days": 2}, {"tags": ["Sea", "Hill"]}, False),
        ({"days": 2}, {"area": {}}, False),
        ({"days": 2}, {"city": "York"}, False),
    ],
)
def test_the_rules(tmp_path, oslo, york, right):
    irrelevant, case = load_cases(write(tmp_path))
    calls = [("sky.look", {"city": "New York"} | york), ("sky.look", {"city": "Oslo"} | oslo)]
    assert is_right(case, calls) == right
    assert not is_right(case, calls[:1]) and not is_right(case, calls + calls[:1])
    assert is_right(irrelevant, []) and not is_right(irrelevant, calls)


def test_types_become_json_schema():
    properties = to_tool(FUNCTION).parameters["properties"]
    assert (properties["wind"]["type"], properties["area"]["type"]) == ("number", "object")
    assert properties["tags"] == {
        "type": "array",
        "items": {"type": "string", "enum": ["Sea", "Hill"]},
    }


def test_files_as_windows_saves_them(tmp_path):
    assert load_cases(write(tmp_path / "a", "\r\n\r\n", "utf-8-sig")) == load_cases(
        write(tmp_path / "b")
    )


def test_bad_files_are_named(tmp_path):
    with pytest.raises(ConfigError, match="No BFCL cases"):
        load_cases(tmp_path)
    with pytest.raises(ConfigError, match=r"irrelevance\.json, line 2"):
        load_cases(write(tmp_path, "\n{oops"))


def test_an_answer_of_the_wrong_shape_is_refused_before_any_run(tmp_path):
    row = {"id": "p", "ground_truth": [{"sky.look": {"city": "Oslo"}}]}
    (write(tmp_path) / "possible_answer/BFCL_v4_parallel.json").write_text(json.dumps(row))
    with pytest.raises(ConfigError, match=r"line 1: ground_truth\.0\.sky\.look\.city"):
        load_cases(tmp_path)


def test_json_schema_s_own_types_are_scored():
    schema = {"properties": {"a": {"type": "number"}, "b": {"type": "object"}, "c": {}}}
    answer = {"f": {"a": [1.0], "b": [{"k": [2]}], "c": ["x"]}}
    case = Case("i", "simple", "", "", [{"name": "f", "parameters": schema}], [answer])
    assert is_right(case, [("f", {"a": 1, "b": {"k": 2}, "c": "X"})])


def test_scores_are_per_category(tmp_path):
    report = evaluate_bfcl(ScriptedModel(["No.", "No."]), load_cases(write(tmp_path)))
    assert {name: score["accuracy"] for name, score in report["categories"].items()} == {
        "irrelevance": 1,
        "parallel": 0,
    }
    assert report["wrong"] == ["p"]

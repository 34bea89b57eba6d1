"""BFCL's multi-turn cases, on the simulators and the data of the installed `bfcl-eval`."""

import ast
import asyncio
import inspect
import json
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from agent_runtime import ConfigError
from agent_runtime.cli import setup
from agent_runtime.evals.bfcl import multi_turn
from agent_runtime.evals.bfcl.data import sample
from agent_runtime.evals.bfcl.multi_turn import load_multi_turn, run_case
from agent_runtime.testing import ScriptedModel
from tests.cli.support import run_command
from tests.docker_support import missing

ROOMY = {"context_tokens": 30000}


def data():
    if not (spec := find_spec("bfcl_eval")):
        missing(multi_turn.INSTALL)
    return Path(spec.submodule_search_locations[0], "data")


@cache
def cases(category):
    return load_multi_turn(data() / f"BFCL_v4_multi_turn_{category}.json")


def labelled_turns(case):
    """For each user turn, the model's turns: the labelled calls one by one, and an answer."""
    modules = import_module("bfcl_eval.constants.executable_backend_config").CLASS_FILE_PATH_MAPPING
    apis = [getattr(import_module(modules[name]), name) for name in case.involved_classes]

    def parse(source):
        node = ast.parse(source, mode="eval").body
        method = next(getattr(api, node.func.id) for api in apis if hasattr(api, node.func.id))
        names = list(inspect.signature(method).parameters)[1:]
        values = dict(zip(names, node.args, strict=False)) | {k.arg: k.value for k in node.keywords}
        return [(node.func.id, {key: ast.literal_eval(value) for key, value in values.items()})]

    return [[*map(parse, calls), "Done."] for calls in case.ground_truth]


def model_of(turns):
    return ScriptedModel([step for turn in turns for step in turn])


@pytest.mark.parametrize("category", ["base", "miss_param", "miss_func"])
def test_the_labelled_calls_pass(category):
    for case in cases(category)[::67]:
        row = asyncio.run(run_case(model_of(labelled_turns(case)), case, ROOMY))
        assert row["turns_passed"] == row["turns"], row["transcript"][-1]


def test_a_withheld_tool_is_offered_only_from_its_turn():
    case = cases("miss_func")[0]
    [[name]] = case.missed_function.values()
    model = model_of(labelled_turns(case))
    asyncio.run(run_case(model, case, ROOMY))
    offered = [name in [tool.name for tool in prompt.all_tools] for prompt in model.prompts]
    assert (offered[0], offered[-1]) == (False, True)


def test_the_command_stops_a_case_at_its_first_failure_and_resumes(tmp_path, monkeypatch):
    first, second = sample(cases("base"), 2)
    gives_up = [labelled_turns(second)[0], ["I would rather not."]]
    models = [model_of(turns) for turns in (labelled_turns(first), gives_up, [], [])]
    monkeypatch.setattr(setup, "model_from", lambda args: models.pop(0))
    output, file = tmp_path / "results.jsonl", data() / "BFCL_v4_multi_turn_base.json"
    line = ["eval", "bfcl", str(file), "--output", str(output), "--context-tokens", "30000"]
    assert "1 of 1 (100.0%)" in run_command(*line, "--limit", 1)[1]
    _, table = run_command(*line, "--limit", 2)
    passed, total = len(first.question) + 1, len(first.question) + len(second.question)
    assert "1 of 2 (50.0%)" in table and f"{passed} of {total}" in table
    assert "empty" in json.loads(output.read_text().splitlines()[1])["transcript"][1]["fault"]
    assert run_command(*line, "--limit", 2)[1] == table
    with pytest.raises(ConfigError, match="other settings"):
        run_command(*line, "--think")


def test_a_write_that_was_not_asked_for_fails_its_turn():
    case = cases("base")[0]
    turns = labelled_turns(case)
    turns[1].insert(0, [("touch", {"file_name": "unasked"})])
    row = asyncio.run(run_case(model_of(turns), case, ROOMY))
    assert (row["turns_passed"], row["turns"]) == (1, 4)
    assert "does not match the state" in row["transcript"][-1]["fault"]


def test_a_label_that_is_not_a_plain_call_is_refused(tmp_path):
    case, name = cases("base")[0], "BFCL_v4_multi_turn_base.json"
    (tmp_path / "possible_answer").mkdir()
    (tmp_path / name).write_text(case.model_dump_json())
    labels = {"id": case.id, "ground_truth": [["cd(folder=str(1))"]] * 4}
    (tmp_path / "possible_answer" / name).write_text(json.dumps(labels))
    with pytest.raises(ConfigError, match="is not a call to a tool"):
        load_multi_turn(tmp_path)


def test_without_bfcl_eval_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    for name in ["bfcl_eval", *(name for name in sys.modules if name.startswith("bfcl_eval."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match="pip install --no-deps bfcl-eval"):
        load_multi_turn(tmp_path)

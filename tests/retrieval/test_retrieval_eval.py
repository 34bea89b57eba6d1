import json
import math

import pytest

from agent_runtime.errors import ConfigError
from agent_runtime.evals.retrieval import evaluate_retrieval, load_dataset, score


def write_rows(file, rows):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(("\r\n\r\n".join(map(json.dumps, rows)) + "\r\n").encode("utf-8-sig"))


def test_scores_count_every_needed_tool(tools):
    figures = score(tools, frozenset({tools[1].name, tools[5].name}))
    second = 1 / math.log2(3)
    assert figures == {"all@5": 0, "all@8": 1, "all@20": 1, "ndcg@5": second / (1 + second)}


def test_toole(tmp_path, tools):
    write_rows(tmp_path / "tools.json", [{tool.name: tool.description for tool in tools}])
    rows = [{"query": "Weather in Oslo", "tools": [name]} for name in ("get_weather", "run_sql")]
    write_rows(tmp_path / "queries.jsonl", rows[:1])
    report = json.loads(json.dumps(evaluate_retrieval(tmp_path)))
    figures = report["categories"]["toole"]
    assert (report["tools"], figures["queries"]) == (len(tools), 1)
    assert figures["ours"]["ndcg@5"] == figures["plain_embeddings"]["ndcg@5"] == 1
    write_rows(tmp_path / "queries.jsonl", rows)
    assert 0.5 <= evaluate_retrieval(tmp_path)["categories"]["toole"]["ours"]["ndcg@5"] < 1


def test_bfcl_pools_the_first_definition_of_each_name(tmp_path, tools):
    def case(id, prompt, described):
        functions = [{"name": n, "description": d, "parameters": {}} for n, d in described]
        return {
            "id": id,
            "question": [[{"role": "user", "content": prompt}]],
            "function": functions,
        }

    name = "BFCL_v4_parallel_multiple.json"
    cases = [
        case("a", "Get the weather and send an email", [(t.name, t.description) for t in tools]),
        case("b", "Play a song", [("play_music", "Another definition.")]),
    ]
    answers = [
        {"id": "a", "ground_truth": [{"get_weather": {}}, {"send_email": {}}]},
        {"id": "b", "ground_truth": [{"play_music": {}}, {"play_music": {}}]},
    ]
    write_rows(tmp_path / name, cases)
    write_rows(tmp_path / "possible_answer" / name, answers)
    assert [t.description for t in load_dataset(tmp_path)[0]] == [t.description for t in tools]
    figures = evaluate_retrieval(tmp_path)["categories"]["parallel_multiple"]
    assert (figures["queries"], figures["ours"]["all@5"]) == (2, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "(?s)No BFCL cases.*ToolE"),
        ({"tools.json": "{}"}, "Cannot read .*queries.jsonl"),
        ({"tools.json": "[]"}, "tools.json: the top level: Input should be a valid dict"),
        ({"tools.json": "{}", "queries.jsonl": "\n"}, "nothing to score"),
        ({"tools.json": "{}", "queries.jsonl": "\n{"}, "line 2 cannot be parsed"),
        ({"tools.json": "{}", "queries.jsonl": '{"query": "a"}'}, "line 1: tools"),
        ({"tools.json": "{}", "queries.jsonl": '{"query": "a", "tools": ["x"]}'}, "needs 'x'"),
    ],
)
def test_bad_data_names_its_cause(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        evaluate_retrieval(tmp_path)

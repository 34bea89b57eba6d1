import csv
import json
import re
from statistics import mean

import pytest

from agent_runtime import ConfigError
from evals.compare import jobs, texts
from evals.compare.task import Outcome

each_instance = pytest.mark.parametrize("instance", range(3))


def success(task, outcomes):
    return task.grade(outcomes)["success"]


@each_instance
def test_fan_out_counts_missing_wrong_and_repeated_calls(instance, monkeypatch):
    monkeypatch.setattr(jobs, "TOOL_SECONDS", 0)
    task, kind = jobs.fan_out(instance), texts.LOOKUPS[instance]
    keys = re.search(r": (.*?)\.", task.prompts[0])[1].split(", ")
    calls = [(kind.tool, {kind.parameter: key}) for key in keys]
    [odd] = [k for k in keys if kind.odd in task.tools[0].function(**{kind.parameter: k})]
    answer = f"It is {odd}."

    grade = task.grade([Outcome(answer, calls[::-1])])
    assert grade == {"success": 1, "all calls right": True, "answer right": True}
    invented = (kind.tool, {kind.parameter: "all"})
    for wrong, share in [(calls[:16], 0.5), (calls * 2, 0.5), ([*calls[1:], invented], 31 / 32)]:
        grade = task.grade([Outcome(answer, wrong)])
        assert (grade["success"], grade["all calls right"]) == (share, False)
    assert success(task, [Outcome("", calls)]) == 0
    for wrong in (", ".join(keys), keys[keys.index(odd) - 1], "None of them.", f"Not {odd}."):
        assert not task.grade([Outcome(wrong, calls)])["answer right"]


def test_many_tools_needs_the_labelled_call_and_an_answer(tmp_path):
    schema = {"type": "dict", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    cases = [
        {
            "id": n,
            "question": [[{"role": "user", "content": str(n)}]],
            "function": [{"name": f"f{n}", "parameters": schema}],
            "ground_truth": [{f"f{n}": {"n": [n]}}],
        }
        for n in range(510)
    ]
    (tmp_path / "possible_answer").mkdir()
    for folder in (tmp_path, tmp_path / "possible_answer"):
        (folder / "BFCL_v4_multiple.json").write_text("\n".join(map(json.dumps, cases)))
    task = jobs.many_tools(0, tmp_path)

    def score(calls, answer="Done."):
        return success(task, [Outcome(answer, calls(int(prompt))) for prompt in task.prompts])

    assert len(task.tools) == 500
    assert {f"f{prompt}" for prompt in task.prompts} <= {tool.name for tool in task.tools}
    assert score(lambda n: [(f"f{n}", {"n": n})]) == 1
    assert score(lambda n: [(f"f{n}", {"n": n})], answer="") == 0
    assert score(lambda n: [(f"f{n}", {"n": n})] * 2) == 0
    assert score(lambda n: [(f"f{n}", {"n": n + 1})]) == 0
    assert score(lambda n: [(f"f{n + 1}", {"n": n})]) == 0
    with pytest.raises(ConfigError, match="too few"):
        jobs.many_tools(70, tmp_path)


@each_instance
def test_conversation_needs_the_fact_that_was_told(instance):
    task = jobs.conversation(instance)
    early, later = " ".join(task.prompts[:5]), " ".join(task.prompts[5:])
    facts = [next(f for f in texts.FACTS if f.question == asked) for asked in task.prompts[25:]]
    told = [next(value for value in fact.values if value in early) for fact in facts]

    def score(answers):
        return success(task, [Outcome("Noted")] * 25 + [Outcome(answer) for answer in answers])

    assert len(task.prompts) == 30
    assert not any(value in later for value in told)
    assert score(f"You said {value.upper()}." for value in told) == 1
    assert score([told[0], *["I do not know."] * 4]) == 0.2
    assert score(next(v for v in fact.values if v not in told) for fact in facts) == 0
    assert score(f"It isn't {value}." for value in told) == 0
    assert score(" or ".join(fact.values) for fact in facts) == 0


@each_instance
def test_analysis_needs_the_figure_itself(instance):
    task = jobs.analysis(instance)
    rows = list(csv.DictReader(task.files["sales.csv"].splitlines()))
    units = [int(row["units"]) for row in rows if row["region"] in task.prompts[0]]
    prices = [float(row["price"]) for row in rows if row["product"] in task.prompts[1]]
    total, average = sum(units), mean(prices)

    def score(*answers):
        return success(task, [Outcome(str(answer)) for answer in answers])

    assert score(f"They sold {total:,} units.", f"It is ${average:.2f}.") == 1
    assert score(total, average) == 1
    assert score(f"{total}, in 2,000 rows.", f"{average}, or about {average:.1f}.") == 1
    assert score(f"{total} or {total + 1}", -average) == 0
    assert score(total + 1, average) == 0.5
    assert score(len(units), mean(float(row["price"]) for row in rows)) == 0
    assert score(f"1 2 3 {total}", "Run df.price.mean().") == 0

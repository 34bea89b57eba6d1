import asyncio
import csv
import json
import signal
import threading
from pathlib import Path

import pytest

from agent_runtime import Agent
from agent_runtime.cli import setup
from agent_runtime.errors import ConfigError, ContextOverflow
from agent_runtime.evals.atlas.judge import Judge, spot_check
from agent_runtime.evals.atlas.run import AtlasRunner
from agent_runtime.evals.atlas.tasks import AtlasTask, load_tasks, suite_servers
from agent_runtime.testing import ScriptedModel
from tests.cli.support import run_command
from tests.mcp_client.support import RAW, node_modules

SUITE = Path(__file__).parents[2] / "evals" / "mcp"
TOOLS = """
from agent_runtime import tool

def look() -> str:
    return "seen"

@tool(needs_approval=True)
def wipe() -> str:
    return "wiped"
"""


def row(name="t", tools=("look",), claims=("One.",), **more):
    return {"TASK": name, "PROMPT": "Go.", "ENABLED_TOOLS": tools, "GTFA_CLAIMS": claims, **more}


def verdicts(*words):
    return list(words)


@pytest.fixture
def suite(tmp_path):
    def write(*rows):
        (tmp_path / "tasks.json").write_text(json.dumps(rows))
        (tmp_path / "mine.py").write_text(TOOLS)
        return tmp_path, "--tools", tmp_path / "mine.py"

    return write


@pytest.fixture
def command(monkeypatch):
    """Runs it with models by name, the agent's under `model`, and gives its status and output."""

    def run(*arguments, **models):
        monkeypatch.setattr(setup, "model_from", lambda args, *_: models.pop(args.model or "model"))
        status, out = run_command("eval", "mcp", *arguments)
        return status, json.loads(out) if "--json" in arguments else out

    return run


def steps(report):
    files = Path(report["folder"], "trajectories").iterdir()
    return {t["session_id"]: t["steps"] for t in (json.loads(f.read_text()) for f in files)}


def results(steps):
    return [r for step in steps for r in step.get("observation", {}).get("results", ())]


@pytest.mark.parametrize(
    ("tools", "claims"),
    [
        ('["a_b", "c"]', '["It is 5.", "It\'s red."]'),
        ('[{"name": "a_b", "requiredParams": []}, "c"]', "['It is 5.', \"It's red.\"]"),
        ("a_b, c,", "- It is 5.\n- It's red."),
        ("['a_b', 'c']", "1. It is 5.\r\n2. It's red."),
        ("a_b; c", "It is 5.; It's red."),
        ("a_b\nc", "It is 5.\n\nIt's red."),
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_each_encoding_gives_the_same_task(tmp_path, tools, claims, delimiter):
    with (tmp_path / "t.CSV").open("w", encoding="utf-8-sig", newline="") as file:
        header = ["Task", "prompt ", "Enabled tools", "GTFA_CLAIMS", "TRAJECTORY"]
        table = [
            ["sep=;"],
            ["My tasks, v2"],
            [],
            header,
            [""] * 5,
            ["t", "Go.", tools, claims, "x" * 200_000],
        ]
        csv.writer(file, delimiter=delimiter).writerows(table)
    expected = AtlasTask(**row("t", ["a_b", "c"], ["It is 5.", "It's red."]))
    assert load_tasks(tmp_path / "t.CSV") == [expected]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.parquet", "", "Export it"),
        ("t.csv", "", "has no task"),
        ("t.csv", "TASK,PROMPT,ENABLED_TOOLS\na,b,c", "no usable GTFA_CLAIMS"),
        ("t.csv", "TASK,PROMPT,ENABLED_TOOLS,GTFA_CLAIMS\na,b,c,d,e", "more cells"),
        ("t.csv", 'TASK,PROMPT\na,"b', "cannot be parsed"),
        ("t.csv", "TASK,PROMPT,Prompt\na,b,c", "more than one column is named PROMPT"),
        ("t.json", json.dumps([row(claims="[\u201ca\u201d, \u201cb\u201d]")]), "not a valid list"),
        ("t.jsonl", "{}\n\n{oops", "line 3"),
        ("t.json", "[1]", "not an object"),
        ("t.json", json.dumps([row(), row("u", claims=[])]), "Task 2 .* GTFA_CLAIMS"),
        ("t.json", json.dumps([row(), row()]), "2 tasks named 't'"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_tasks(tmp_path / name)


def test_scores_and_tasks_that_could_not_run(command, suite):
    tasks = suite(
        row("../good", claims=["A.", "B."]),
        row("half"),
        row("silent"),
        row("no-server", ["look", "slack_look"]),
        row("unjudged"),
    )
    wipe = [("wipe", {})]
    model = ScriptedModel([[("look", {}), *wipe], "Seen.", "Half.", wipe, wipe, "Hm."])
    judge = ScriptedModel([*verdicts("yes", "partly", "partly"), "?"])
    flags = "--json", "--judge", "big", "--max-steps", 2
    status, report = command(*tasks, *flags, model=model, big=judge)

    assert status == 0
    assert [trial["coverage"] for trial in report["trials"]] == [0.75, 0.5, 0, None, None]
    rates = [report[key] for key in ("coverage", "pass_rate_0.5", "pass_rate_0.75")]
    assert rates == [0.25, 0.4, 0.2] and report["could_not_run"] == 2
    assert report["of_scored_tasks"]["pass_rate_0.5"] == 2 / 3
    *_, no_server, unjudged = report["trials"]
    assert no_server["error"] == "No server offers slack_look."
    assert unjudged["error"].startswith("Not judged") and unjudged["answer"] == "Hm."
    seen, barred = results(steps(report)["../good"])
    assert seen["content"] == "seen" and "no tool named 'wipe'" in barred["content"]
    assert judge.prompts[1].messages[0].text.startswith('Answer: "Seen."\nFact: "B."')
    folder = Path(report["folder"])
    assert json.loads((folder / "results.json").read_text()) == report
    assert "Seen." in (folder / "report.html").read_text()


@pytest.mark.parametrize(("flags", "said"), [([], "did not approve"), (["--yes"], "wiped")])
def test_the_agents_model_judges_and_approvals_hold(command, suite, flags, said):
    model = ScriptedModel([[("wipe", {})], "Done.", *verdicts("yes")])
    tasks = suite(row(tools=["wipe", "absent"]))
    _, report = command(*tasks, "--json", "--allow-missing-tools", *flags, model=model)
    assert report["coverage"] == 1 and report["trials"][0]["missing_tools"] == ["absent"]
    assert said in results(steps(report)["t"])[0]["content"]


def test_a_name_reaches_only_the_server_that_it_names(command, suite, tmp_path):
    server = {"command": RAW[0], "args": RAW[1:]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server, "b": server}}))
    model = ScriptedModel(["Hm.", *verdicts("no")])
    _, table = command(*suite(row(tools=["b_about"]), row("u", ["c_about"])), model=model)
    assert [tool.name for tool in model.prompts[0].all_tools] == ["b_about"]
    assert "No server offers c_about" in table and "1 could not run" in table


def test_the_status_is_1_when_nothing_could_run(command, suite):
    status, table = command(*suite(row()), model=ScriptedModel([]))
    assert status == 1 and "no turn left" in table


def test_an_interrupted_run_keeps_its_results(command, suite, tmp_path, monkeypatch):
    run = AtlasRunner.run

    async def interrupted(self, task):
        if task.name == "u":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.Event().wait()
        return await run(self, task)

    monkeypatch.setattr(AtlasRunner, "run", interrupted)
    arguments = *suite(row(), row("u")), "--output", tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        command(*arguments, model=ScriptedModel(["Hm.", *verdicts("yes")]))
    trials = json.loads((tmp_path / "out" / "results.json").read_text())["trials"]
    assert [(t["coverage"], t["error"]) for t in trials] == [(1, None), (None, "Interrupted.")]
    with pytest.raises(ConfigError, match="holds other files"):
        command(*arguments)


def test_a_task_that_runs_out_of_time_scores_0():
    async def look() -> None:
        await asyncio.Event().wait()

    with Agent(ScriptedModel([[("look", {})]]), [look]) as agent:
        runner = AtlasRunner(agent, [], Judge(ScriptedModel([])), timeout=0.05)
        trial = asyncio.run(runner.run(AtlasTask(**row())))
    assert (trial.stop_reason, trial.coverage, trial.error) == ("timeout", 0, None)


def test_a_failing_setup_is_reported(command, suite, tmp_path):
    (tmp_path / "setup.sh").write_text("echo no room >&2; false; true")
    with pytest.raises(ConfigError, match=r"status 1\. no room"):
        command(*suite(row()))


def test_a_judge_that_agrees_with_everything_is_found_out(command):
    claims = sum(len(task.claims) for task in load_tasks(SUITE / "tasks.jsonl"))
    judge = ScriptedModel(verdicts("yes") * 2 * claims)
    _, report = command(SUITE, "--check-judge", "--json", model=judge)
    assert report["agreement"] == 0.5
    assert report["wrong_answers"]["scored_1"] == len(report["mistakes"]) == claims
    assert {mistake["expected"] for mistake in report["mistakes"]} == {0}


def test_a_judge_that_fails_its_check_gives_no_score(command, suite):
    tasks = *suite(row(), row("u", GTFA="One.", WRONG_ANSWER="Two.")), "--limit", 1
    turns = ["?", *verdicts("no"), "Hm."]
    status, report = command(*tasks, "--json", model=ScriptedModel(turns))
    assert (status, report["judge_agreement"], report["could_not_run"]) == (1, 0.5, 0)
    assert {report[key] for key in ("coverage", "pass_rate_0.5", "of_scored_tasks")} == {None}
    [trial] = report["trials"]
    assert (trial["answer"], trial["claims"]) == ("Hm.", [{"claim": "One.", "score": None}])
    page = Path(report["folder"], "report.html").read_text()
    assert "none is scored" in page and "coverage" not in page
    _, table = command(*tasks, model=ScriptedModel(turns))
    assert "Not scored" in table and table.count("%") == 1


@pytest.mark.parametrize("known", [{}, {"GTFA": "One."}])
def test_a_judge_that_could_not_have_failed_is_not_vouched_for(known):
    with Judge(ScriptedModel(["yes"])) as judge:
        fit, about = asyncio.run(spot_check(judge, [AtlasTask(**row(**known))]))
    assert fit and "Nothing shows" in about["warning"]


def test_the_shipped_claims_follow_from_the_enabled_tools(command, monkeypatch):
    def convert(time, source, target):
        return "convert_time", {"time": time, "source_timezone": source, "target_timezone": target}

    def read(*paths):
        return [("read_text_file", {"path": path}) for path in paths]

    def git(name, **more):
        return [(f"git_{name}", {"repo_path": ".", **more})]

    solutions = [
        ([convert("14:20", "Asia/Tokyo", "Asia/Kathmandu")], "T11:05"),
        ([convert("06:00", "UTC", z) for z in ("Asia/Kolkata", "Africa/Nairobi")], "T11:30 T09:00"),
        (read("config/service.toml"), "4817 8"),
        ([("list_directory", {"path": "stock"})], "north.txt south.txt harbour.txt"),
        (read("notes/backup.txt", "notes/window-b.txt"), "Saturday 23:40"),
        (git("log", max_count=1), "release-bot slow"),
        (git("status"), "harbour.txt reminder.txt"),
        (git("branch", branch_type="local"), "winter-prices"),
        (git("diff_unstaged"), "512 740"),
        ([("get-structured-content", {"location": "Chicago"})], "36 82"),
        (
            [*read("stock/north.txt", "stock/south.txt"), ("get-sum", {"a": 1378, "b": 2649})],
            "1378 2649 4027",
        ),
        ([*read("notes/release.txt"), convert("09:30", "Asia/Tokyo", "UTC")], "09:30 T00:30"),
    ]
    monkeypatch.chdir(node_modules().parent)  # npx finds the servers here.
    tasks = load_tasks(SUITE / "tasks.jsonl")
    turns = [v for t in tasks for w in ("yes", "no") for v in verdicts(w) * len(t.claims)]
    for task, (calls, _) in zip(tasks, solutions, strict=True):
        turns += [calls, task.right_answer, *verdicts("yes") * len(task.claims)]
    _, report = command(SUITE, "--json", model=ScriptedModel(turns))

    assert [trial["error"] for trial in report["trials"]] == [None] * len(tasks)
    assert report["judge_agreement"] == 1 and "warning" not in report
    recorded = steps(report)
    for task, (_, words) in zip(tasks, solutions, strict=True):
        seen = results(recorded[task.name])
        assert not [result for result in seen if "extra" in result]
        for word in words.split():
            assert word in " ".join(result["content"] for result in seen)
            assert word.removeprefix("T") in " ".join(task.claims)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_setup_script_makes_the_same_files_with_any_line_ends(tmp_path, newline):
    script = 'cd "$(dirname "$0")"\ncat\necho a >made\n'
    (tmp_path / "setup.sh").write_text(script, encoding="utf-8-sig", newline=newline)
    with suite_servers(tmp_path):
        assert (tmp_path / "made").read_bytes() == b"a\n"


def test_an_agent_that_overflows_its_context_is_scored(suite, command, monkeypatch):
    async def overflow(*_, **__):
        raise ContextOverflow("Too long.")

    monkeypatch.setattr(Agent, "arun", overflow)
    _, report = command(*suite(row()), "--json", model=ScriptedModel([]))
    assert (report["could_not_run"], report["trials"][0]["stop_reason"]) == (0, "length")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_task_file_may_be_saved_by_excel_or_powershell(tmp_path, encoding):
    text = "TASK,PROMPT,ENABLED_TOOLS,GTFA_CLAIMS\nt,Où est le café préféré?,look,À Genève.\n"
    (tmp_path / "t.csv").write_text(text, encoding)
    [task] = load_tasks(tmp_path / "t.csv")
    assert (task.prompt, task.claims) == ("Où est le café préféré?", ["À Genève."])

import itertools
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime.errors import ConfigError
from agent_runtime.evals.terminal.scores import interval, pass_at, summarise
from agent_runtime.evals.terminal.suite import find_tasks, load_task
from agent_runtime.evals.terminal.task import TaskError, TaskOptions, Unsupported
from agent_runtime.evals.terminal.trial import TerminalTrial
from agent_runtime.evals.terminal.verifier import OUTPUT, read_rewards
from tests.terminal.support import harbor, write

SUMMARY = "FAILED in the log\n=== short test summary info ===\n"


def version_1(folder, compose):
    files = {"task.yaml": "instruction: Go.", "run-tests.sh": "", "docker-compose.yaml": compose}
    return load_task(write(folder, files), TaskOptions())


def test_files_saved_on_windows_give_the_same_task(tmp_path):
    text = "<!-- a CANARY line -->\n# canary 2\n\n# Title\nFeed the canary.\n"
    harbor(tmp_path, 'memory = "1G"\n[agent]\nuser = 0\n', files={"instruction.md": text})
    task = load_task(tmp_path, TaskOptions())
    assert task.steps[0].instruction == "# Title\nFeed the canary."
    assert (task.main.options["mem_limit"], task.steps[0].agent.user) == (1 << 30, "0")
    for file in tmp_path / "task.toml", tmp_path / "instruction.md":
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_task(tmp_path, TaskOptions()) == task


def test_no_task_or_compose_file_is_passed_over_in_silence(tmp_path, caplog):
    closed = "services: {client: {network_mode: none}}"
    (harbor(tmp_path / "a") / "task.toml").rename(tmp_path / "a/Task.TOML")
    old = {"task.YAML": "instruction: Go.", "run-tests.sh": ""}
    write(tmp_path / "b", old | {"Docker-Compose.yaml": closed})
    write(tmp_path / "c", old | {"docker-compose.yml": closed})
    write(tmp_path / "d", {"task.yml": "instruction: Go."})
    tasks = {
        e.name: load_task(e.folder, TaskOptions()) for e in find_tasks(tmp_path, TaskOptions())
    }
    assert {name: task.network for name, task in tasks.items()} == {"a": 0, "b": 0, "c": 1}
    assert "docker-compose.yml is not read" in caplog.text and "task.yml is not" in caplog.text


@pytest.mark.parametrize(
    ("toml", "error", "words"),
    [
        ("gpus = 1", Unsupported, "gpus"),
        ('[verifier]\nnetwork_mode = "public"', Unsupported, "network_mode for one phase"),
        ("[verifier.environment]", Unsupported, "separate verifier"),
        ("cpus = -1", ConfigError, "environment.cpus"),
        ('memory = "lots"', TaskError, "memory must be a size"),
        ("cpus = =", ConfigError, "line 4"),
        ('[[steps]]\nname = "../x"', ConfigError, "steps.0.name"),
        ('env = { A = "${HOME}" }', TaskError, "--env HOME"),
    ],
)
def test_what_cannot_run_is_named(tmp_path, toml, error, words):
    with pytest.raises(error, match=words):
        load_task(harbor(tmp_path, toml), TaskOptions())


@pytest.mark.parametrize("line", ["privileged: true", "volumes: [./a:/a]", "network_mode: host"])
def test_a_compose_file_gets_nothing_of_the_host(tmp_path, line):
    with pytest.raises(Unsupported, match=line.partition(":")[0]):
        version_1(tmp_path, f"services:\n  client:\n    {line}")


def test_compose_reads_only_the_variables_that_it_is_given(tmp_path):
    variables = "[HOME, 'A=$HOME', 'B=${T_BENCH_TEST_DIR}', 'C=${HOME:-c}$$']"
    task = version_1(tmp_path, f"services:\n  client:\n    environment: {variables}")
    assert task.main.options["environment"] == {
        "A": "",
        "B": "/tests",
        "C": "c$",
        "TEST_DIR": "/tests",
    }


def test_filters(tmp_path):
    for name, level in ("a1", "easy"), ("a2", "hard"), ("set/b", "hard"):
        harbor(tmp_path / name, f'[metadata]\ndifficulty = "{level}"')

    def names(path=tmp_path, **filters):
        return [entry.name for entry in find_tasks(path, TaskOptions(), **filters)]

    assert names() == ["a1", "a2", "set/b"]
    assert names(tmp_path / "a2") == names(include=["a*"], exclude=["*1"]) == ["a2"]
    assert names(tags=["Hard"], limit=1) == ["a2"]
    with pytest.raises(ConfigError, match="No task matches 'c'"):
        names(include=["a1", "c"])
    with pytest.raises(ConfigError, match="holds no task"):
        names(tmp_path / "a1/tests")


def test_rewards(tmp_path):
    task = load_task(harbor(tmp_path), TaskOptions())

    def read(**files):
        logs = {f"verifier/reward.{kind}": data for kind, data in files.items()}
        return read_rewards(task, {OUTPUT: b"", **logs})

    assert read(txt=b"0.5\r\n") == {"reward": 0.5}
    assert read(txt=b"1", json=b'{"a": 0, "b": true}') == {"a": 0, "b": 1}
    bad = [{"txt": data} for data in (b"", b"nan", b"inf", b"yes")]
    for files in [{}, *bad, *({"json": data} for data in (b"{}", b'{"a": NaN}', b'{"a": "1"}'))]:
        with pytest.raises(TaskError, match="reward"):
            read(**files)


def test_pytest_summaries(tmp_path):
    task = version_1(tmp_path, "services: {}")

    def read(text):
        return read_rewards(task, {OUTPUT: text.encode()})["reward"]

    assert read(f"{SUMMARY}PASSED a\nSKIPPED [1] b\nXFAIL c\n== 3 passed ==") == 1
    assert [read(f"{SUMMARY}PASSED a\n{bad} b") for bad in ("FAILED", "ERROR", "XPASS")] == [0] * 3
    for text in "PASSED a", SUMMARY:
        with pytest.raises(TaskError, match="no pytest summary"):
            read(text)


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_share_of_draws_with_a_pass(attempts, k):
    k = min(k, len(attempts))
    share = fmean(map(any, itertools.combinations(attempts, k)))
    assert pass_at(k, len(attempts), sum(attempts)) == pytest.approx(share)


def test_the_score_is_over_all_tasks():
    statuses = {"a": ["passed", "failed"], "b": ["error"] * 2, "c": ["unsupported"] * 2}
    trials = [
        TerminalTrial(task, 1, "", status) for task, own in statuses.items() for status in own
    ]
    summary = summarise(trials)
    assert summary["headline"].startswith("1 of 6 trials passed (16.7%) on 3 task(s); 2 unsupp")
    assert [row["rate"] for row in summary["pass_at_k"]] == [0.1667, 0.3333]
    assert interval(0.5, 100) == (0.4038, 0.5962)


@pytest.mark.parametrize("name", ["instruction.md", "tests", "solution", "environment"])
def test_a_link_does_not_bring_the_host_s_files_in(tmp_path, name):
    task = harbor(tmp_path / "t", files={"environment/x": ""})
    (task / name).rename(task / "inner")
    (task / name).symlink_to("inner")
    load_task(task, TaskOptions())
    (task / "inner").rename(tmp_path / "outer")
    (task / "inner").symlink_to(tmp_path / "outer")
    with pytest.raises(Unsupported, match=f"the link {name}"):
        load_task(task, TaskOptions())


def test_compose_with_unset_variables_or_other_files(tmp_path):
    limits = "{resources: {limits: {cpus: '${CPUS}', memory: '${MEMORY}'}}}"
    task = version_1(tmp_path, f"services:\n  client:\n    deploy: {limits}")
    assert task.main.options == {"environment": {"TEST_DIR": "/tests"}}
    with pytest.raises(TaskError, match="add --env KEY"):
        version_1(tmp_path, "services:\n  client:\n    environment: ['A=${KEY:?needed}']")
    with pytest.raises(Unsupported, match="include"):
        version_1(tmp_path, "include: [more.yaml]\nservices: {}")

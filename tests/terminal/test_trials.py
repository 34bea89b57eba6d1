import json
import os
import shlex
from pathlib import Path

import pytest

from tests.terminal.support import (
    CHECK,
    agent_file,
    by_task,
    containers_of,
    evaluate,
    harbor,
    write,
)

pytestmark = pytest.mark.docker
SHIPPED = Path(__file__).parents[2] / "evals/terminal"
SLIM = "python:3.13-slim"
PYTEST = "echo '== short test summary info =='; {} && echo PASSED a || echo FAILED a"


def outputs(results, task):
    file = Path(results["folder"], "trials", task, "1/trajectory.json")
    steps = json.loads(file.read_text())["steps"]
    return [r["content"] for step in steps for r in step.get("observation", {}).get("results", [])]


@pytest.mark.parametrize(("agent", "status"), [("oracle", "passed"), ("nop", "failed")])
def test_the_shipped_tasks(agent, status):
    results = evaluate(SHIPPED, agent, "--concurrency", 4)
    assert len(results["trials"]) >= 20
    assert [trial for trial in results["trials"] if trial["status"] != status] == []
    assert results["headline"] in Path(results["folder"], "report.html").read_text()
    assert not containers_of(os.getpid())


def test_a_task_s_own_settings_apply(tmp_path):
    limits = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    toml = """memory_mb = 128\ncpus = 1000\nworkdir = "/my work"\nenv = { A = "${GIVEN}" }
        healthcheck = { command = "echo >>/tmp/n; [ $(wc -l </tmp/n) = 2 ]", interval_sec = 0 }
        [agent]\nuser = 1234\n[verifier]\nuser = 99\nenv = { B = "b" }"""
    solve = f'echo "$(id -u) $PWD $A $B" $(ls /sys/class/net) $(cat {limits} 2>/dev/null) $(cat x)'
    verdict = r'echo "{\"$A$B\": $(id -u), \"c\": 1}" >/logs/verifier/reward.json'
    test = f"\ufeff#!/bin/sh\r\n{verdict}\r\n"
    harbor(tmp_path / "t", toml, solve=solve, files={"environment/x": "x", "tests/test.sh": test})
    results = evaluate(tmp_path / "t", "oracle", "--env", "GIVEN=secret")
    assert outputs(results, "t") == [f"1234 /my work secret  lo {128 << 20} x\n"]
    assert by_task(results, "rewards") == {"t": {"secretb": 99, "c": 1}}
    assert "secret" not in json.dumps(results["configuration"])


def test_faults_are_counted_beside_the_score(tmp_path):
    harbor(tmp_path / "late", "[agent]\ntimeout_sec = 4", solve="touch /tmp/done; sleep 99")
    harbor(tmp_path / "stuck", "[verifier]\ntimeout_sec = 1", test="sleep 99")
    harbor(tmp_path / "gpu", "gpus = 1")
    harbor(tmp_path / "broken", "cpus =")
    write(harbor(tmp_path / "unbuilt"), {"environment/Dockerfile": "FROM shell\nRUN exit 7"})
    results = evaluate(tmp_path, "oracle", "-n", 5, "--force-build", "--timeout-multiplier", 0.75)
    errors = by_task(results, "error")
    assert (results["passed"], results["unsupported"], results["errors"]) == (1, 1, 3)
    assert by_task(results, "stop_reason")["late"] == "timeout"
    assert "timed out after 0.75 s" in errors["stuck"] and "exit 7" in errors["unbuilt"]


def test_an_agent_sees_no_tests_and_its_reward_does_not_count(tmp_path):
    forge = "echo '{\"reward\": 1}' >/logs/verifier/reward.json"
    agent = agent_file(
        tmp_path,
        "find /tests /solution /oracle /copy -type f 2>/dev/null | sort; true",
        forge,
    )
    harbor(tmp_path / "new", image=SLIM)
    old = {"task.yaml": "instruction: Go.", "Dockerfile": f"FROM {SLIM}\nCOPY . /copy"}
    secrets = {"run-tests.sh": PYTEST.format("false"), "tests/a.py": "", "solution.sh": ""}
    write(tmp_path / "old", old | secrets)
    results = evaluate(tmp_path, agent, "-n", 2)
    assert by_task(results, "reward") == {"new": 0, "old": 0}
    assert outputs(results, "new")[0] == "(no output)"
    assert not any(name in outputs(results, "old")[0] for name in secrets)
    assert "/copy/task.yaml" in outputs(results, "old")[0]


def test_a_process_that_waits_for_the_tests_cannot_write_the_reward(tmp_path):
    forge = "echo '{\"reward\": 1}' >/logs/verifier/reward.json"
    wait = f"until [ -e /tests ]; do sleep 0.05; done; sh /before; {forge}; touch /tried"
    agent = agent_file(tmp_path, f"env -i setsid sh -c {shlex.quote(wait)} >/dev/null 2>&1 &")
    test = f"until [ -e /tried ]; do sleep 0.05; done; {CHECK}"
    toml = 'workdir = "/"\n[verifier]\ntimeout_sec = 20'
    harbor(tmp_path / "a", toml, test=test, image=SLIM, files={"environment/before": "true"})
    unlink = {"environment/before": "rm -r /logs/verifier; mkdir /logs/verifier"}
    harbor(tmp_path / "b", toml, test=test, files=unlink)
    results = evaluate(tmp_path, agent, "-n", 2)
    assert by_task(results, "reward") == {"a": 0, "b": None}


def test_a_quiet_container_has_a_plain_log_folder_and_a_count_is_no_pass(tmp_path):
    test = 'exec 8<&-; echo \'{"right": 0, "tokens": 500}\' >/logs/verifier/reward.json'
    results = evaluate(harbor(tmp_path / "t", test=test, image=SLIM), "oracle")
    assert (by_task(results, "reward"), results["failed"]) == ({"t": 250}, 1)


def test_a_ready_made_agent_acts_in_each_task_s_container(tmp_path):
    source = """
from agent_runtime import Agent, Sandbox
from agent_runtime.testing import ScriptedModel
serve = "(while echo log; do echo >>/tmp/beat; sleep 0.1; done) &"
turns = [[("bash", {"command": "kill -9 $PPID"})], [("bash", {"command": serve})], "Done."]
agent = Agent(ScriptedModel(turns * 2), [Sandbox("never-started")])
bare = Agent(ScriptedModel([]))
"""
    test = f"rm /tmp/beat; sleep 0.5; cp /tmp/beat /tmp/done; {CHECK}"
    write(tmp_path, {"mine.py": source})
    results = evaluate(
        harbor(tmp_path / "t", test=test, image=SLIM), f"{tmp_path}/mine.py:agent", "-k", 2
    )
    assert results["passed"] == 2 and results["usage"]["output_tokens"] > 0
    assert "The shell restarted" in outputs(results, "t")[1]
    with pytest.raises(ValueError, match=r"Add Sandbox\(\)"):
        evaluate(tmp_path / "t", f"{tmp_path}/mine.py:bare")


def test_steps_share_a_container_and_stop_below_their_minimum(tmp_path):
    steps = {"a": "echo 1", "b": "echo 0.5", "c": "echo 1"}
    toml = "".join(f'[[steps]]\nname = "{name}"\nmin_reward = 1\n' for name in steps)
    files = {"steps/b/workdir/setup.sh": "echo set up >>/tmp/log"}
    for name, reward in steps.items():
        files[f"steps/{name}/instruction.md"] = f"Do {name}."
        files[f"steps/{name}/tests/test.sh"] = f"{reward} >/logs/verifier/reward.txt"
    agent = agent_file(tmp_path, "echo here >>/tmp/log; cat /tmp/log /tests/* 2>/dev/null; true")
    results = evaluate(harbor(tmp_path / "t", toml, image=SLIM, files=files), agent)
    assert outputs(results, "t") == ["here\n", "here\nset up\nhere\n"]
    assert (by_task(results, "reward"), results["failed"]) == ({"t": 0.75}, 1)


def test_sidecars_and_tests_in_the_agent_s_shell(tmp_path):
    compose = """services:
  client:
    depends_on: {web: {condition: service_healthy}}
  web:
    image: shell
    command: sh -c 'sleep 0.3; echo hello >/word; httpd -f -p 81 -h /'
    healthcheck: {test: [CMD, test, -e, /word], interval: 200ms, retries: 99}
"""
    fetch = "import urllib.request as u; print(u.urlopen('http://web:81/word').read().decode())"
    files = {
        "task.yaml": "instruction: Go.\nrun_tests_in_same_shell: true",
        "Dockerfile": f"FROM {SLIM}",
        "docker-compose.yaml": compose,
        "solution.yaml": json.dumps([{"command": f'cd /usr; export W=$(python3 -c "{fetch}")'}]),
        "run-tests.sh": PYTEST.format('[ "$PWD $W" = "/usr hello" ]'),
    }
    results = evaluate(write(tmp_path / "t", files), "oracle", "--no-network")
    assert (by_task(results, "error"), results["passed"]) == ({"t": None}, 1)
    assert not containers_of(os.getpid())


def test_a_compose_file_s_options_reach_the_engine(tmp_path):
    compose = """services:
  client:
    build: {context: ., args: {WORD: built}}
    entrypoint: sh -c 'touch /tmp/entered; exec "$$@"' sh
    working_dir: /usr
    mem_limit: 256m
    cpus: 999
    shm_size: 8m
    environment: {WORD: given}
    healthcheck: {test: test -e /tmp/entered, interval: 0.2s, timeout: 1m30s, retries: 99}
"""
    seen = "$PWD $WORD $(cat /word) $(df -m /dev/shm | grep -c ' 8 ')"
    files = {
        "task.yaml": "instruction: Go.",
        "Dockerfile": f"FROM {SLIM}\nARG WORD\nRUN echo $WORD >/word",
        "docker-compose.yaml": compose,
        "solution.sh": "true",
        "run-tests.sh": PYTEST.format(f'[ "{seen}" = "/usr given built 1" ]'),
    }
    results = evaluate(write(tmp_path / "t", files), "oracle", "--no-network")
    assert (by_task(results, "error"), results["passed"]) == ({"t": None}, 1)

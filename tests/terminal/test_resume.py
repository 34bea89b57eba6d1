import signal
import subprocess
from pathlib import Path

import pytest

from agent_runtime.errors import ConfigError
from agent_runtime.testing import ScriptedModel
from tests.sandbox.support import eventually
from tests.terminal.support import COMMAND, by_task, containers_of, evaluate, harbor, stand_ins

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_container_and_resumes(tmp_path, blow):
    harbor(tmp_path / "a")
    harbor(tmp_path / "b", solve="sleep 99")
    command = [*COMMAND, tmp_path, "--agent=oracle", *stand_ins()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert "a: passed" in next(line for line in run.stderr if line.startswith("[1/2]"))
        eventually(lambda: containers_of(run.pid))
        run.send_signal(blow)
        run.stderr.read()
    eventually(lambda: not containers_of(run.pid))

    harbor(tmp_path / "b")
    with pytest.MonkeyPatch.context() as patch:
        notes = []
        patch.setattr("agent_runtime.cli.terminal.Terminal.note", lambda _, *a: notes.append(a[0]))
        assert evaluate(tmp_path, "oracle")["passed"] == 2
    assert notes[0].startswith("1 trial(s) to run, and 1 saved")


def test_a_folder_holds_one_configuration(tmp_path):
    task, output = harbor(tmp_path / "t", test="true"), ("--output", tmp_path / "out")
    first = evaluate(task, "nop", *output)
    assert "wrote no reward file" in by_task(first, "error")["t"]
    assert evaluate(task, "nop", *output)["trials"] == first["trials"]
    assert evaluate(task, "nop", *output, "--retry-errors")["trials"] != first["trials"]
    harbor(task, "gpus = 1")
    assert evaluate(task, "nop", *output)["unsupported"] == 1
    assert evaluate(task, "nop")["folder"] != evaluate(task, "nop")["folder"]
    with pytest.raises(ConfigError, match="agent = 'nop', not 'oracle'"):
        evaluate(task, "oracle", *output)
    with pytest.raises(ConfigError, match="holds other files"):
        evaluate(task, "nop", "--output", tmp_path)


def test_a_variable_s_value_binds_a_run_and_an_unused_flag_does_not(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(
        "agent_runtime.cli.terminal.Terminal.note", lambda _, *a: notes.append(a[0])
    )
    run = harbor(tmp_path / "t", "gpus = 1"), "nop", "--output", tmp_path / "out"
    assert "max_steps" not in evaluate(*run, "--env=A=1", "--max-steps=3")["configuration"]
    assert "--max-steps" in notes[0]
    evaluate(*run, "--env=A=1")
    with pytest.raises(ConfigError, match="env_digest"):
        evaluate(*run, "--env=A=2")


def test_the_built_in_agent_takes_its_flags(tmp_path, monkeypatch):
    model = ScriptedModel([[("bash", {"command": "touch /tmp/done"})], "Done."])
    monkeypatch.setattr("agent_runtime.cli.setup.model_from", lambda args: model)
    [trial] = evaluate(harbor(tmp_path / "t"), "runtime", "--budget-tokens=1")["trials"]
    assert (trial["stop_reason"], trial["reward"]) == ("budget", 0)


def test_an_interrupted_run_of_an_earlier_release_resumes(home, tmp_path, monkeypatch):
    task = harbor(tmp_path / "t", "gpus = 1")
    with monkeypatch.context() as patch:
        patch.setattr("importlib.metadata.version", lambda name: "0.2.9")
        first = evaluate(task, "nop")
    Path(first["folder"], "results.json").unlink()
    second = evaluate(task, "nop")
    assert first["configuration"]["version"] != second["configuration"]["version"]
    assert (second["folder"], second["trials"]) == (first["folder"], first["trials"])

"""The reference servers, through the shipped configurations."""

import json
import subprocess
from pathlib import Path

import pytest

from agent_runtime import Agent
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools.mcp import MCP
from tests.mcp_client.support import call, node_modules, opened, tools

CONFIGS = Path(__file__).parents[2] / "tools" / "mcp"


def shipped(name):
    (source,) = MCP.from_config(CONFIGS / f"{name}.json", required=True)
    return opened(source)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "notes.txt").write_text("first note")
    monkeypatch.setenv("GIT_REPOSITORY", str(tmp_path))
    monkeypatch.setenv("FILES_ROOT", str(tmp_path))
    return tmp_path


def test_every_configuration_loads(repository):
    for path in CONFIGS.glob("*.json"):
        assert [source.name for source in MCP.from_config(path, required=True)] == [path.stem]


def test_time():
    with shipped("time") as time:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        answer = json.loads(call(time, "convert_time", time="12:00", **zones).text)
        assert "T21:00" in answer["target"]["datetime"]
        assert "Mars" in call(time, "get_current_time", timezone="Mars/Olympus").error


def test_git(repository):
    with shipped("git") as git:
        assert "notes.txt" in call(git, "git_status", repo_path=str(repository)).text
        assert tools(git)["git_reset"].needs_approval


def test_all_four_together_in_one_agent(repository, monkeypatch):
    monkeypatch.chdir(node_modules().parent)  # npx finds them here, and downloads nothing.
    progress, asked = [], []
    servers = [
        MCP.from_config(CONFIGS / f"{name}.json", required=True, on_progress=progress.append)
        for name in ("time", "git", "filesystem", "everything")
    ]
    new = str(repository / "new.txt")
    first = [
        ("write_file", {"path": new, "content": "second note"}),
        ("get-tiny-image", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
        ("list_resources", {}),
    ]
    one_of_each = [
        ("get_current_time", {"timezone": "Asia/Tokyo"}),
        ("git_status", {"repo_path": str(repository)}),
        ("read_text_file", {"path": new}),
        ("get-sum", {"a": 20, "b": 3}),
    ]

    def approve(call):
        asked.append(call.name)
        return True

    model = ScriptedModel([first, one_of_each, "Done."], context_limit=100_000)
    with Agent(model, servers, approve=approve, context_tokens=90_000) as agent:
        result = agent.run("Use every server.")
        calls = {made.name: made for made in result.calls}
        [everything] = servers[-1]
        assert "simulate-research-query" not in tools(everything)
        uri = calls["list_resources"].output.split(": ")[0]
        assert call(everything, "read_resource", uri=uri).text

    assert result.output == "Done."
    assert [made.error for made in result.calls] == [None] * 9
    assert asked == ["write_file"]
    assert "+09:00" in calls["get_current_time"].output
    assert "new.txt" in calls["git_status"].output
    assert calls["read_text_file"].output == "second note"
    assert "23" in calls["get-sum"].output
    assert calls["get-tiny-image"].images[0].data.startswith(b"\x89PNG")
    assert "temperature" in calls["get-structured-content"].output
    assert [report.done for report in progress][:2] == [1, 2]

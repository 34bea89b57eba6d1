"""The reference servers, through the shipped configurations.

The two from npm run only where MCP_NODE_MODULES names a node_modules folder that holds them.
"""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_runtime.tools.mcp import MCP
from tests.mcp_client.support import call, opened, tools

CONFIGS = Path(__file__).parents[2] / "tools" / "mcp"
NODE_MODULES = os.environ.get("MCP_NODE_MODULES")


def shipped(name, **options):
    (source,) = MCP.from_config(CONFIGS / f"{name}.json", required=True, **options)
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


@pytest.mark.skipif(not NODE_MODULES, reason="set MCP_NODE_MODULES to run the servers from npm")
def test_all_four_together(repository, monkeypatch):
    monkeypatch.chdir(Path(NODE_MODULES).parent)  # npx finds them here, and downloads nothing.
    progress = []
    with ExitStack() as stack:
        time, git, files, everything = (
            stack.enter_context(shipped(name, on_progress=progress.append))
            for name in ("time", "git", "filesystem", "everything")
        )
        new = str(repository / "new.txt")
        assert tools(files)["write_file"].needs_approval
        now = call(time, "get_current_time", timezone="UTC").text
        assert call(files, "write_file", path=new, content=now).error is None
        assert call(files, "read_text_file", path=new).text == now
        assert "new.txt" in call(git, "git_status", repo_path=str(repository)).text
        assert "simulate-research-query" not in tools(everything)
        assert "5" in call(everything, "get-sum", a=2, b=3).text
        assert call(everything, "get-tiny-image").images[0].data.startswith(b"\x89PNG")
        assert "temperature" in call(everything, "get-structured-content", location="Chicago").text
        call(everything, "trigger-long-running-operation", duration=0.3, steps=3)
        assert [report.done for report in progress][:2] == [1, 2]
        uri = call(everything, "list_resources").text.split(": ")[0]
        assert call(everything, "read_resource", uri=uri).text

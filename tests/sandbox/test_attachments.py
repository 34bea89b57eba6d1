import asyncio

import pytest

from agent_runtime import Agent, Conversations
from agent_runtime.errors import SandboxError
from agent_runtime.testing import ScriptedModel
from tests.sandbox.support import opened, turn

CHANGE = "cd /attachments; chmod u+w . a.csv; echo x >a.csv; rm -f a.csv; mv 2 3; touch new"


@pytest.fixture
def namesakes(tmp_path):
    paths = [tmp_path / folder / "a.csv" for folder in ("first", "second")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(path.parent.name)
        path.chmod(0o600)
    return paths


async def bash(box, command, **options):
    return (await turn(box, ("bash", command), **options))[0].text


def play(box, scenario):
    async def scene():
        async with opened(box):
            await scenario(box)

    asyncio.run(scene())


def test_attachments_are_read_only_and_private_to_their_session(build, any_kind, namesakes):
    async def scenario(box):
        places = await box.put_files("one", namesakes)
        assert places == ["/attachments/a.csv", "/attachments/2/a.csv"]
        assert await box.put_files("one", namesakes[1:]) == places[1:]
        assert await bash(box, "cat a.csv") == "first"
        await bash(box, CHANGE)
        assert await bash(box, f"cat {' '.join(places)}; ls") == "firstsecond2\na.csv\n"
        assert await box.take_files("one") == {}
        assert await bash(box, "ls /attachments", session="two") == ""
        with pytest.raises(SandboxError, match=r"absent\.csv: it cannot be read"):
            await box.put_files("one", [namesakes[0].with_name("absent.csv")])

    play(build(any_kind), scenario)


def test_attachments_return_after_a_restart_and_leave_a_workspace_alone(
    build, kind, namesakes, tmp_path
):
    (workspace := tmp_path / "workspace").mkdir()

    async def scenario(box):
        places = await box.put_files("one", namesakes)
        namesakes[1].unlink()
        await asyncio.sleep(0.3)
        said = await bash(box, f"({CHANGE}) 2>/dev/null; cat {places[0]}")
        assert said.startswith("first\n[The sandbox restarted")
        assert f"{places[1]} could not be put back" in said

    play(build(kind, workspace=workspace, idle_timeout=0.05), scenario)
    assert not list(workspace.iterdir())


def test_an_agent_gets_a_folder_without_its_secrets_and_no_file_that_has_changed(
    build, any_kind, tmp_path
):
    (app := tmp_path / "app").mkdir()
    (app / "main.py").write_text("print(1)")
    (app / ".env").write_text("KEY=1")
    (upload := tmp_path / "upload.txt").write_text("mine")
    talk = Conversations(tmp_path / "talk.db").open("c")
    turns = [[("bash", {"command": "find /attachments -type f | sort"})], "ok"]
    with Agent(model := ScriptedModel(turns), [build(any_kind)]) as agent:
        first = agent.run("List.", attachments=[app, upload], conversation=talk)
    assert first.calls[0].output.split() == ["/attachments/app/main.py", "/attachments/upload.txt"]
    assert "/attachments/app, /attachments/upload.txt" in model.prompts[0].messages[0].text
    upload.write_text("another user's")
    with Agent(ScriptedModel(turns), [build(any_kind)]) as agent:
        listed = agent.run("Again.", conversation=talk).calls[0].output
    assert "main.py" in listed and "upload" not in listed and "restarted" in listed

import asyncio
import json
import multiprocessing
import os
import queue
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime import (
    Agent,
    ConfigError,
    ConversationBusy,
    Conversations,
    Hook,
    Image,
    ModelError,
    Refusal,
    StoreError,
    ToolOutput,
)
from agent_runtime.conversation import records
from agent_runtime.conversation.stored import StoredConversation
from agent_runtime.messages import ToolResultsMessage
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools.source import ToolSource
from tests.context import worker

# Forked from a server that has imported the package, so that each start takes milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.context.worker"])


@pytest.fixture
def log(home, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(file := tmp_path / "log"))
    file.touch()
    return file


def start(name, *args):
    process = processes.Process(target=worker.child, args=(dict(os.environ), name, *args))
    process.start()
    return process


def reread(conversation):
    """As another process would see it."""
    fresh = StoredConversation(conversation._database, conversation.id)
    fresh.refresh()
    return fresh


def test_kills_at_random_points_lose_no_finished_step_and_repeat_no_call(log):
    chance, kills = random.Random(0), 0
    while True:
        size, process = log.stat().st_size, start("grind")
        while process.is_alive() and log.stat().st_size == size:
            time.sleep(0.001)
        process.join(chance.uniform(0, 0.02))
        process.kill()
        process.join()
        conversation, lines = Conversations().open("job"), log.read_text().splitlines()
        steps = [m.calls for m in conversation.messages if isinstance(m, ToolResultsMessage)]
        assert len(steps) >= max(int(line[9:]) for line in lines if line.startswith("finished"))
        ran = [line[4:] for line in lines if line.startswith("ran")]
        calls = {"{step}.{part}".format(**c.arguments): c for step in steps for c in step}
        assert len(ran) == len(set(ran)) and set(ran) <= calls.keys()
        assert all(calls[line[6:]].error is None for line in lines if line.startswith("ended"))
        for n, call in calls.items():
            assert call.output == f"result {n} " * 30 or call.status == "interrupted"
        if not conversation.unfinished:
            break
        assert process.exitcode == -9
        kills += 1
    assert kills >= 3 and len(steps) == worker.STEPS and conversation.messages[-1].text == "Done."
    assert any(call.status == "interrupted" for call in calls.values()) and conversation.summary


def test_an_approval_resumes_in_another_process_with_its_limits(log):
    start("ask_to_pay").join()
    [pending] = Conversations().open("job").pending
    assert Conversations().list()[0].unfinished and "paid" not in log.read_text()

    def secret() -> str:
        return "leaked"

    model = ScriptedModel([[("secret", {})], "Paid."])
    with Agent(model, [worker.pay, worker.work, secret]) as agent:
        with pytest.raises(ConfigError, match="had a context"):
            agent.resume("job", True)
        result = agent.resume("job", {pending.id: True}, context="user")
        with pytest.raises(ConfigError, match="resumed already"):
            agent.resume("job", True, context="user")
    assert log.read_text().splitlines() == ["ran 1.0", "paid 5"]
    assert [call.error is None for call in result.calls] == [True, True, False]
    assert (result.output, result.usage.forward_passes) == ("Paid.", 3)


def test_writers_in_several_processes_take_turns(log):
    for process in [start("chatter", name) for name in "abc"]:
        process.join()
        assert process.exitcode == 0
    texts = [message.text for message in Conversations().find("shared").messages]
    assert sorted(texts[::2]) == sorted(f"{name}{n}" for name in "abc" for n in range(10))
    assert texts[1::2] == [f"Got {text}" for text in texts[::2]]


def test_a_conversation_in_use_elsewhere_is_refused(home):
    with reread(Conversations().open("one")).claimed(), pytest.raises(ConversationBusy):
        Agent(ScriptedModel(["ok"])).run("Hi.", conversation="one")


anything = st.text(st.characters(), max_size=30)


@given(anything, anything, st.binary(max_size=9), st.floats(allow_nan=False))
def test_whatever_is_said_comes_back_whole(tmp_path_factory, text, output, data, number):
    def echo(text: str, number: float) -> ToolOutput:
        return ToolOutput(output, (Image(data),), text or None)

    conversation = Conversations(tmp_path_factory.getbasetemp() / "whole.db").open(f"{time.time()}")
    model = ScriptedModel([[("echo", {"text": text, "number": number})], f"So: {output}"])
    with Agent(model, [echo]) as agent:
        agent.run(f"Say {text}", conversation=conversation)
    assert [*map(records.dump_message, reread(conversation).messages)] == [
        *map(records.dump_message, conversation.messages)
    ]


def test_a_string_id_keeps_its_prompt_between_runs(home):
    model = ScriptedModel(["One.", "Two."])
    with Agent(model) as agent:
        agent.run("First.", conversation="a")
        agent.run("Second.", conversation="a")
    assert model.prompts[1].messages[0] is model.prompts[0].messages[0]


def test_a_compacted_conversation_opens_as_it_was_left(home):
    conversation, model = Conversations().open("a"), ScriptedModel(["Noted."] * 31)
    with Agent(model, context_tokens=800) as agent:
        for n in range(30):
            agent.run(f"Fact {n}. " + "filler " * 30, conversation=conversation)
        agent.run("Fact 99. filler", conversation=reread(conversation))
    before, after = ([m.text for m in prompt.messages] for prompt in model.prompts[-2:])
    assert after[: len(before)] == before and conversation.summary in after[0]


def test_they_are_private_and_deleted_without_a_trace(home, tmp_path):
    (file := tmp_path / "notes.txt").write_text("attached-secret " * 50)
    with Agent(ScriptedModel(["Kept.", "spoken-secret"])) as agent:
        agent.run("Keep me.", conversation="../kept")
        agent.run("asked-secret", conversation="gone", attachments=[file])
        store, session = Conversations(), Conversations().open("gone").session
        assert [(c.id, c.messages) for c in store.list()] == [("gone", 2), ("../kept", 2)]
        assert "attached-secret" in json.dumps(store.export("gone"))
        store.delete("gone")
        assert store.open("gone").session != session and not store.open("gone").messages
        files = [path for path in home.rglob("*") if path.is_file()]
        assert not any(b"secret" in path.read_bytes() for path in files)
        assert all(path.stat().st_mode & 0o077 == 0 for path in files if path.stat().st_size)
    assert [c.title for c in store.list()] == ["Keep me."]
    with pytest.raises(ConfigError, match="no stored conversation"):
        store.delete("gone")


def restored(name, folder):
    """The file of a store, made from one of the dumps beside this one."""
    with closing(sqlite3.connect(file := folder / "old.db")) as db:
        db.executescript(Path(__file__).with_name(name).read_text())
    return file


def contents(file):
    """A store's format, its conversations and its records, read without the runtime."""
    with closing(sqlite3.connect(file)) as db:
        [version] = db.execute("PRAGMA user_version").fetchone()
        parts = {row[:3]: json.loads(row[3]) for row in db.execute("SELECT * FROM parts")}
        return version, db.execute("SELECT * FROM conversations").fetchall(), parts


@pytest.mark.parametrize("name", ["format_1.sql", "format_1_outcomes.sql", "format_2.sql"])
def test_opening_a_store_changes_nothing_but_missing_statuses(name, tmp_path):
    _, rows, parts = contents(file := restored(name, tmp_path))
    Conversations(file)
    version, rows_after, parts_after = contents(file)
    assert (version, rows_after, parts_after.keys()) == (2, rows, parts.keys())
    for key, record in parts.items():
        failed = "status" not in record and record.get("error") is not None
        assert parts_after[key] == (record | {"status": ANY} if failed else record)


@pytest.mark.parametrize("name", ["format_1_outcomes.sql", "format_2.sql"])
def test_each_stored_call_has_its_status_and_only_the_waiting_one_runs(name, tmp_path, log):
    conversation = Conversations(restored(name, tmp_path)).find("trip")
    steps = [m.calls for m in conversation.messages if isinstance(m, ToolResultsMessage)]
    assert [[call.status for call in calls] for calls in steps] == [
        ["ok"],  # It has an argument named "error".
        ["error"],
        ["timed_out"],
        ["refused"],
        ["interrupted"],
        ["waiting", "ok"],
    ]
    assert [call.arguments for call in conversation.pending] == [{"amount": 5}]
    result = Agent(ScriptedModel(["Fine."]), [worker.pay]).resume(conversation, True)
    assert (result.output, log.read_text()) == ("Fine.", "paid 5\n")


def test_a_damaged_conversation_does_not_stop_the_migration(tmp_path):
    with closing(sqlite3.connect(file := restored("format_1.sql", tmp_path))) as db, db:
        db.execute("INSERT INTO conversations VALUES ('bad', 'r', 0, 0, '', 1, '{')")
        db.execute("INSERT INTO parts VALUES ('bad', 0, 0, ?)", ['{"error": "cut'])
    store = Conversations(file)
    assert [call.name for call in store.find("trip").pending] == ["pay"]
    with pytest.raises(StoreError, match="damaged"):
        store.find("bad")


def test_format_2_opens_whole(tmp_path):
    _, _, parts = contents(file := restored("format_2.sql", tmp_path))
    messages = Conversations(file).export("trip")["messages"]
    for (_, position, part), record in parts.items():
        loaded = messages[position] if "role" in record else messages[position]["calls"][part]
        assert {key: loaded[key] for key in record} == record
    assert (len(messages), messages[1]["thought"]) == (13, "One at a time.")


def test_format_1_opens_whole(tmp_path):
    store = Conversations(restored("format_1.sql", tmp_path))
    request, _, results = store.export("trip")["messages"]
    assert request["documents"] == [{"name": "plan.txt", "text": "Leave on Friday."}]
    assert [call["output"] for call in results["calls"]] == ["", "A map."]
    assert store.find("trip").messages[2].calls[1].images == (Image(b"png"),)
    result = Agent(ScriptedModel(["Fine."]), [worker.pay]).resume(store.find("trip"), False)
    assert result.output == "Fine." and "did not approve" in result.calls[0].error


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE mine (a)", "another program's"),
        (
            f"CREATE TABLE a (a); PRAGMA application_id={0x41475254}; PRAGMA user_version=9",
            "Upgrade",
        ),
        (None, "not a database"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(tmp_path, script, cause):
    (file := tmp_path / "other.db").write_text("" if script else "Some notes. " * 20)
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script or "")
    before = file.read_bytes()
    with pytest.raises(StoreError, match=cause):
        Conversations(file)
    assert file.read_bytes() == before


def test_a_call_that_cannot_be_recorded_does_not_start(log):
    conversation = Conversations().open("full")

    class Filling(ScriptedModel):
        async def generate(self, *args):
            conversation._database._writer.execute("PRAGMA query_only = ON")
            return await super().generate(*args)

    with pytest.raises(StoreError, match="disk's space"):
        Agent(Filling([[("work", {"step": 1, "part": 0})]]), [worker.work]).run(
            "Go.", conversation=conversation
        )
    assert not log.read_text()


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_locked_file_holds_up_only_its_own_run(log, cancelled):
    conversation = Conversations().open("held")
    other = sqlite3.connect(conversation._database.path, isolation_level=None)

    class Locking(ScriptedModel):
        async def generate(self, *args):
            if not self.prompts:
                other.execute("BEGIN IMMEDIATE")
            return await super().generate(*args)

    async def main():
        agent = Agent(Locking([[("work", {"step": 1, "part": 0})], "Done."]), [worker.work])
        held = asyncio.create_task(agent.arun("Go.", conversation=conversation))
        while not conversation._database._writing.locked() or not other.in_transaction:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        for _ in range(3):
            assert (await Agent(ScriptedModel(["Free."])).arun("Hi.")).output == "Free."
            cancelled and held.cancel()
        assert Conversations().list()[0].messages == 1
        assert not held.done() and not log.read_text()
        other.close()
        await asyncio.wait([held])
        assert held.cancelled() if cancelled else held.result().output == "Done."

    asyncio.run(main())
    [call] = reread(conversation).messages[2].calls
    assert ("unknown" in call.report, not log.read_text()) == (cancelled, cancelled)


@pytest.mark.parametrize("id", ["", " ", "a\nb", "x" * 201])
def test_a_bad_id_is_named(home, id):
    with pytest.raises(ConfigError, match="id is one line"):
        Agent(ScriptedModel([])).run("Hi.", conversation=id)


def test_a_resume_that_fails_keeps_the_request(home):
    class Killed(ScriptedModel):
        async def generate(self, *args):
            left.append(reread(conversation))
            raise ModelError("gone")

    left, conversation = [], Conversations().open("job")
    with pytest.raises(ModelError):
        Agent(Killed([])).run("Go.", conversation=conversation)
    assert not Conversations().list()
    left[0]._saved, left[0]._state = 0, ""
    asyncio.run(left[0].save())  # As the store stood during the model's call.
    with pytest.raises(ModelError):
        Agent(ScriptedModel([])).resume("job")
    assert Agent(ScriptedModel(["Done."])).resume("job").output == "Done."


def test_an_attachment_is_still_shown_after_reopening(home, tmp_path):
    (file := tmp_path / "poem.txt").write_text("Roses are red.")
    model, conversation = ScriptedModel(["Read.", "Done."]), Conversations().open("a")
    Agent(model).run("Read it.", attachments=[file], conversation=conversation)
    Agent(model).run("Translate it.", conversation=reread(conversation))
    assert "Roses are red." in model.prompts[1].messages[0].text


def test_deleting_a_conversation_ends_its_sandbox(home):
    class Source(ToolSource):
        name, tools = "source", tuple

        async def open(self): ...
        async def close(self): ...
        async def end_session(self, session):
            ended.put(session)

    ended = queue.Queue()
    with Agent(ScriptedModel(["ok"]), [Source()]) as agent:
        agent.run("Hi.", conversation="a")
        session = Conversations().open("a").session
        Conversations().delete("a")
        assert ended.get(timeout=10) == session


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_refused_request_is_not_left_in_the_file(tmp_path, earlier):
    class Guard(Hook):
        def before_turn(self, run, prompt):
            if "4817" in run.request:
                raise Refusal("It holds a code.")

    conversation = Conversations(path := tmp_path / "c.db").open("c")
    with Agent(ScriptedModel(["Hello."]), hooks=[Guard()]) as agent:
        for _ in range(earlier):
            agent.run("Hello.", conversation=conversation)
        assert agent.run("It is 4817.", conversation=conversation).stop_reason == "refused"
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM parts").fetchone() == (2 * earlier,)
        assert db.execute("SELECT count(*) FROM conversations").fetchone() == (earlier,)

"""What an agent sees of a server: the order of calls, approval, instructions and notices."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_runtime import MCP, Agent, Budget, Conversation
from agent_runtime.events import Notice
from agent_runtime.run.budget import BudgetTracker
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools.mcp.client import ReadWriteLock
from tests.mcp_client.support import RESTARTED, STORE, acall, call, node_modules, opened, wait
from tests.serve.support import connect, gateway, no_model, replying, served

SHOW = ("show", {})


def store(name="test", timeout=20, **options):
    return MCP(STORE, name=name, timeout=timeout, **options)


def add(item, **more):
    return "add", {"item": item, **more}


def agent_for(servers, *turns, **options):
    model = ScriptedModel(turns, context_limit=100_000)
    return Agent(model, servers, context_tokens=90_000, **options)


def run(servers, *turns, **options):
    with agent_for(servers, *turns, "Done.", **options) as agent:
        return agent.run("Go.").calls


def notices(agent, **options):
    events = list(agent.stream("Go.", **options))
    return [event.text for event in events if isinstance(event, Notice)], events[-1].result


def reference(name, *arguments, **options):
    script = node_modules() / "@modelcontextprotocol" / f"server-{name}" / "dist" / "index.js"
    return MCP(["node", script, *arguments], **options)


def test_each_read_sees_exactly_the_writes_before_it():
    rng = random.Random(0)
    turn = [add(n) if rng.random() < 0.5 else SHOW for n in range(24)]
    written = []
    for (name, arguments), made in zip(turn, run(store(), turn), strict=True):
        if name == "add":
            written.append(arguments["item"])
        else:
            assert json.loads(made.output) == written


def test_edits_of_one_file_are_all_kept_by_the_reference_filesystem_server(tmp_path):
    (path := tmp_path / "list.txt").write_text("a b c d e f")
    edits = [
        ("edit_file", {"path": str(path), "edits": [{"oldText": c, "newText": c.upper()}]})
        for c in "abcdef"
    ]

    async def approve(call):  # The first edit is the last to be approved, unless calls queue.
        await asyncio.sleep(0.2 if call.arguments == edits[0][1] else 0)
        return True

    read = ("read_text_file", {"path": str(path)})
    calls = run(reference("filesystem", tmp_path), [edits[0], read, *edits[1:]], approve=approve)
    assert calls[1].output == "A b c d e f"
    assert path.read_text() == "A B C D E F"


def test_concurrent_runs_lose_nothing_in_the_reference_memory_server(tmp_path):
    def create(name):
        entity = {"name": name, "entityType": "person", "observations": []}
        return "create_entities", {"entities": [entity]}

    groups = [[f"{team}{n}" for n in range(4)] for team in "abc"]
    memory = reference("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")})
    with opened(memory), ThreadPoolExecutor() as pool:
        list(pool.map(lambda names: run(memory, [create(name) for name in names]), groups))
        kept = [e["name"] for e in json.loads(call(memory, "read_graph").text)["entities"]]
    assert [[name for name in kept if name in names] for names in groups] == groups


def test_the_gateway_keeps_every_write_and_refuses_only_what_the_user_refuses():
    async def scenario():
        async with (
            served(Agent(no_model, store())) as url,
            connect(url, elicitation_callback=replying(lambda _: False)) as client,
        ):
            return await gateway(client, add(1), add(2), add(3), SHOW, ("edit", {}), ("wipe", {}))

    *ran, wipe = wait(scenario())
    assert ran == ["ok", "ok", "ok", "[1, 2, 3]", "ok"]
    assert "did not approve" in wipe


@pytest.mark.parametrize(("tool", "parallel"), [("meet", False), ("meet_writing", True)])
def test_32_calls_overlap_if_read_only_or_parallel(tool, parallel):
    calls = run(store(parallel=parallel), [(tool, {"n": n}) for n in range(32)])
    assert [made.output for made in calls] == ["ok"] * 32


def test_writes_to_different_servers_overlap(tmp_path):
    turn = [(f"{name}_add", {"item": 1, "meet_in": str(tmp_path)}) for name in "ab"]
    assert [made.output for made in run([store("a"), store("b")], turn)] == ["ok", "ok"]


def test_time_in_the_queue_does_not_count_against_a_call():
    async def scenario(source):
        await asyncio.gather(*(acall(source, "add", item=n, seconds=0.3) for n in range(8)))

    with opened(store(timeout=2)) as source:
        wait(scenario(source))
        assert json.loads(call(source, "show").text) == list(range(8))


def test_a_write_that_timed_out_does_not_undo_later_ones():
    turns = [add("slow", seconds=2.2), add("same turn")], [add("next turn")], [SHOW]
    slow, same_turn, next_turn, show = run(store(timeout=2), *turns)
    assert "timed out" in slow.error
    assert same_turn.error.startswith("Not run")
    assert "check that this change was kept" in next_turn.output
    assert json.loads(show.output) == ["slow", "next turn"]


def test_a_cancelled_waiter_neither_blocks_the_lock_nor_opens_it():
    async def scenario():
        lock = ReadWriteLock()
        release = await lock.acquire(write=True)
        cancelled, reader = (asyncio.create_task(lock.acquire(w)) for w in (True, False))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([reader], timeout=0.05)
        assert not reader.done()
        release()
        await reader

    wait(scenario())


def test_approve_hears_of_every_call_that_may_be_destructive():
    asked = []
    turn = [add(1), SHOW, ("edit", {}), ("wipe", {}), ("die", {})]
    calls = run(store(), turn, approve=lambda call: bool(asked.append(call.name)))
    assert asked == ["edit", "wipe", "die"]
    assert [made.error is None for made in calls] == [True, True, False, False, False]


def test_with_no_approver_a_destructive_tool_pauses_the_run():
    with agent_for(store(), [("edit", {}), ("wipe", {})]) as agent:
        assert [made.name for made in agent.run("Go.").pending] == ["wipe"]


def test_every_tool_carries_the_servers_instructions():
    with opened(store()) as source:
        assert {tool.instructions for tool in source.tools()} == {"Weights are in grams."}


def test_each_conversation_and_its_caller_hear_of_a_restart_once():
    turns = [add(1)], "A.", [("die", {})], [SHOW], "B.", [SHOW], [("edit", {})], "C."
    with agent_for(store(), *turns) as agent:
        first = Conversation()
        assert notices(agent, conversation=first)[0] == []
        told, result = notices(agent)
        assert (told, result.calls[1].output) == ([RESTARTED[1:-2]], RESTARTED + "[]")
        told, result = notices(agent, conversation=first)
        assert told == [RESTARTED[1:-2]]
        assert [made.output for made in result.calls] == [RESTARTED + "[]", "ok"]


def test_a_conversation_that_goes_on_with_a_new_server_process_is_told():
    conversation = Conversation()
    with agent_for(store(), [add(1)], "A.") as agent:
        agent.run("Go.", conversation=conversation)
    with agent_for(store(), [SHOW], "B.") as agent:
        assert agent.run("Go.", conversation=conversation).calls[0].output == RESTARTED + "[]"


def test_the_caller_hears_of_content_that_the_model_was_not_shown():
    with agent_for(store(), [("sound", {})], "Done.") as agent:
        told, result = notices(agent)
    assert told == ["Part of an MCP result (audio/wav, 3 bytes) was not shown to the model."]
    assert result.calls[0].output == "[audio/wav, 3 bytes, not shown]"


def test_a_call_that_is_still_queued_at_the_deadline_is_not_sent(monkeypatch):
    acquire, admitted = ReadWriteLock.acquire, []

    async def after_a_long_queue(lock, write):
        admitted.append(write)
        return await acquire(lock, write)

    monkeypatch.setattr(ReadWriteLock, "acquire", after_a_long_queue)
    monkeypatch.setattr(BudgetTracker, "expired", property(lambda _: admitted == [True]))
    with agent_for(store(), [add(1)], [SHOW], "Done.", budget=Budget(seconds=600)) as agent:
        late = agent.run("Go.")
        assert (late.stop_reason, late.calls[0].status) == ("budget", "refused")
        monkeypatch.undo()
        assert agent.run("Go.").calls[0].output == "[]"

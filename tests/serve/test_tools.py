"""What the three tools do, in both eras of the protocol."""

import asyncio
import json

import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from agent_runtime import Agent, Image, Tool, tool
from agent_runtime._utils.files import Files
from agent_runtime.serve import limits
from agent_runtime.serve.mcp import exchange
from agent_runtime.testing import ScriptedModel
from tests.serve.support import (
    ALICE,
    BOB,
    MODES,
    Obedient,
    ask,
    batch,
    connect,
    gateway,
    no_model,
    replying,
    served,
    until,
)

pytestmark = pytest.mark.anyio
both_eras = pytest.mark.parametrize("mode", MODES)


def add(a: int, b: int) -> int:
    return a + b


def guarded(done):
    @tool(needs_approval=True, sequential=True)
    def wipe(disk: str) -> str:
        done.append(disk)
        return "wiped"

    return wipe


async def test_32_calls_run_at_once_and_keep_their_order():
    barrier = asyncio.Barrier(32)

    @tool(timeout=20)
    async def meet(n: int) -> int:
        await barrier.wait()
        return n

    async with served(Agent(no_model, [meet])) as url, connect(url) as client:
        calls = [("meet", {"n": n}) for n in range(33)]
        assert await gateway(client, *calls[:32]) == [str(n) for n in range(32)]
        refused = await client.call_tool("call_tools", batch(*calls))
        assert refused.is_error and "at most 32" in refused.content[0].text


async def test_each_call_has_its_own_outcome():
    tools = [
        add,
        Tool("slow", "", {}, lambda: asyncio.sleep(9), timeout=0.01),
        Tool("draw", "", {}, lambda: Image(b"png")),
        Tool("half", "", {}, lambda: "a\udc80"),
        Tool("broken", "", {"type": "object", "required": 3}, dict),
    ]
    names = ["add", "absent", "slow", "broken", "draw", "half"]
    async with served(Agent(no_model, tools)) as url, connect(url) as client:
        result = await client.call_tool("call_tools", {"calls": [{"name": n} for n in names]})
        calls = result.structured_content["calls"]
        starts = ["Invalid arguments", "There is no tool", "Timed out", "There is no tool"]
        assert all(c["error"].startswith(s) for c, s in zip(calls[:4], starts, strict=True))
        assert (calls[4]["images"], result.content[1].data, calls[5]["output"]) == (1, "cG5n", "a?")
        assert json.loads(result.content[0].text) == result.structured_content
        assert not result.is_error
        assert (await client.call_tool("call_tools", batch(("absent", {})))).is_error
        assert "prompt must be text" in await ask(client, " ")
        with pytest.raises(MCPError, match="Unknown tool 'add'"):
            await client.call_tool("add", {})


async def test_a_large_catalogue_is_searched_by_meaning():
    tools = [Tool(f"table_{n}", f"Read row {n} of a table.", {}, dict) for n in range(30)]
    tools += [Tool("forecast", "The weather.", {}, dict), Tool("bash", "", {}, dict, pinned=True)]
    async with served(Agent(no_model, tools)) as url, connect(url) as client:
        result = await client.call_tool("search_tools", {"query": "will it rain"})
    names = [found["name"] for found in result.structured_content["tools"]]
    assert (names[0], names[-1], len(names)) == ("forecast", "bash", 9)


async def test_clients_share_one_model_and_run_at_once():
    loads, barrier = [], asyncio.Barrier(2)

    def load():
        loads.append(1)
        return Obedient()

    agent = Agent(load, [Tool("meet", "", {}, barrier.wait, timeout=20)])
    async with served(agent, [ALICE, BOB]) as url, connect(url) as a, connect(url, BOB) as b:
        answers = await asyncio.gather(ask(a, [("meet", {})]), ask(b, [("meet", {})]))
    assert (sorted(answers), loads) == (["0", "1"], [1])


async def test_a_run_without_an_answer_still_tells_its_calls():
    model = ScriptedModel([[("add", {"a": 20, "b": 22})]])
    async with served(Agent(model, [add])) as url, connect(url) as client:
        result = await client.call_tool("run_agent", {"prompt": "Add."})
    assert result.is_error
    assert "no turn left" in result.content[0].text and '"42"' in result.content[0].text


@both_eras
@pytest.mark.parametrize("name", ["run_agent", "call_tools"])
async def test_progress_goes_on_until_the_client_cancels(name, mode, monkeypatch):
    monkeypatch.setattr(exchange, "HEARTBEAT_SECONDS", 0.02)
    ended, reports = [], []

    async def linger() -> None:
        try:
            await asyncio.sleep(60)
        finally:
            ended.append(1)

    async def note(progress, total, message):
        reports.append((progress, message))

    arguments = {"prompt": '[["linger", {}]]'} if name == "run_agent" else batch(("linger", {}))
    arguments["conversation"] = "c"
    async with served(Agent(Obedient(), [linger])) as url, connect(url, mode=mode) as client:
        request = asyncio.create_task(client.call_tool(name, arguments, progress_callback=note))
        await until(lambda: [message for _, message in reports].count("Calling linger") > 2)
        request.cancel()
        await until(lambda: ended)
        assert [count for count, _ in reports] == list(range(1, len(reports) + 1))
        assert (await ask(client, "next", conversation="c")).endswith("next")


@both_eras
async def test_the_user_decides_each_call_and_none_runs_twice(mode):
    done, asked = [], []
    tools = [guarded(done), Tool("log", "", {}, lambda: done.append("log"))]
    reply = replying(lambda question: "keep" not in question, asked)
    disks = [str(n) for n in range(12)]  # More than a client's rounds.
    calls = [("log", {}), *(("wipe", {"disk": d}) for d in [*disks, "keep\u202e\n"])]
    async with (
        served(Agent(Obedient(), tools)) as url,
        connect(url, mode=mode, elicitation_callback=reply) as client,
    ):
        for outcomes in (gateway(client, *calls), ask(client, calls, conversation="c")):
            assert "did not approve" in str(await outcomes)
            assert [d for d in done if d != "log"] == disks and done.count("log") == 1
            assert len(asked) == 13 and "Run 'wipe' with {'disk': 'keep\\u202e\\n'}?" in asked
            done.clear()
            asked.clear()


@both_eras
async def test_nothing_but_the_users_yes_approves(mode):
    done, call = [], ("wipe", {"disk": "x"})
    async with served(Agent(Obedient(), [guarded(done)])) as url:
        async with connect(url, mode=mode) as client:
            assert "cannot ask" in (await gateway(client, call))[0]
            assert "cannot ask" in await ask(client, [call], conversation="c")
            assert (await ask(client, "next", conversation="c")).endswith("next")
            extra = await client.call_tool("call_tools", batch(call, approve=True))
            assert extra.is_error and "approve: Extra inputs" in extra.content[0].text
        for reply in (replying(lambda _: True, action="decline"), replying(lambda _: "yes")):
            async with connect(url, mode=mode, elicitation_callback=reply) as client:
                assert "did not approve" in (await gateway(client, call))[0]
    assert not done


async def test_a_question_left_open_stops_the_run_and_tells_what_ran(monkeypatch):
    monkeypatch.setattr(limits, "APPROVAL_SECONDS", 0.05)
    done = []
    async with (
        served(Agent(Obedient(), [add, guarded(done)])) as url,
        connect(url, mode="legacy", elicitation_callback=lambda *_: asyncio.sleep(60)) as client,
    ):
        text = await ask(client, [("add", {"a": 20, "b": 22}), ("wipe", {"disk": "x"})])
    assert "no reply came" in text and '"42"' in text and not done


async def test_a_run_keeps_its_files_and_its_progress_across_an_approval(monkeypatch):
    agent, reports = Agent(Obedient(), [guarded([])]), []
    made = [Files({"before": b"", "both": b""}), Files({"both": b""}, ("after",))]
    monkeypatch.setattr(agent.registry, "take_files", lambda _: asyncio.sleep(0, made.pop(0)))

    async def note(progress, total, message):
        reports.append(message)

    task = {"prompt": '[["wipe", {"disk": "x"}]]'}
    async with served(agent) as url, connect(url, elicitation_callback=replying(bool)) as client:
        result = await client.call_tool("run_agent", task, progress_callback=note)
    assert result.structured_content["files"] == ["before", "both", "after"]
    assert "wipe is done" in reports


async def test_a_yes_for_a_run_that_was_taken_over_runs_nothing():
    done = []

    async def late(context, params):
        await ask(client, "next", conversation="c")
        return await replying(bool)(context, params)

    async with (
        served(Agent(Obedient(), [add, guarded(done)])) as url,
        connect(url, elicitation_callback=late) as client,
    ):
        calls = ("add", {"a": 20, "b": 22}), ("wipe", {"disk": "x"})
        text = await ask(client, calls, conversation="c")
    assert "a later task took over" in text and '"42"' in text and not done


async def test_the_agents_own_approver_has_the_only_say():
    done, asked = [], []
    agent = Agent(Obedient(), [guarded(done)], approve=lambda call: call.arguments["disk"] == "a")
    calls = ("wipe", {"disk": "a"}), ("wipe", {"disk": "b"})
    reply = replying(lambda _: True, asked)
    async with served(agent) as url, connect(url, elicitation_callback=reply) as client:
        await gateway(client, *calls)
        await ask(client, calls)
    assert (done, asked) == (["a", "a"], [])


async def test_a_request_state_serves_one_client_and_one_request_once(monkeypatch):
    done, options = [], {"elicitation_callback": replying(lambda _: True)}

    async def send(client, disk, question=None):
        yes = types.ElicitResult(action="accept", content={"approve": True})
        return await client.session.call_tool(
            "call_tools",
            batch(("wipe", {"disk": disk})),
            input_responses={"call_1": yes},
            request_state=question and question.request_state,
            allow_input_required=True,
        )

    async with (
        served(Agent(no_model, [guarded(done)]), [ALICE, BOB]) as url,
        connect(url, **options) as alice,
        connect(url, BOB, **options) as bob,
    ):
        question = await send(alice, "x")
        for client, disk in ((bob, "x"), (alice, "y")):
            with pytest.raises(MCPError, match="requestState"):
                await send(client, disk, question)
        assert not done
        assert not (await send(alice, "x", question)).is_error
        with pytest.raises(MCPError, match="requestState"):
            await send(alice, "x", question)
        monkeypatch.setattr(limits, "APPROVAL_SECONDS", 0.01)
        question = await send(alice, "late")
        await asyncio.sleep(0.05)
        with pytest.raises(MCPError, match="expired"):
            await send(alice, "late", question)
    assert done == ["x"]


async def test_the_user_is_asked_about_a_call_whose_numbers_are_quoted():
    agent, reply = Agent(no_model, [tool(needs_approval=True)(add)]), replying(lambda _: True)
    async with served(agent) as url, connect(url, elicitation_callback=reply) as client:
        assert await gateway(client, ("add", {"a": "20", "b": 22})) == ["42"]

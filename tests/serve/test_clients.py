"""Who may connect, what is theirs alone, and how much they may use."""

import asyncio

import pytest

from agent_runtime import Agent, ConfigError, Overloaded, Sandbox, Tool
from agent_runtime.run_context import current_run
from agent_runtime.sandbox import pool
from agent_runtime.serve import limits
from agent_runtime.serve.client import ClientState
from agent_runtime.serve.service import SharedAgent
from agent_runtime.serve.tokens import checked, made_token, read_tokens
from agent_runtime.tools.source import ToolSource
from tests.serve.support import (
    ALICE,
    BOB,
    Obedient,
    ask,
    batch,
    connect,
    gateway,
    no_model,
    served,
    until,
    web,
)

pytestmark = pytest.mark.anyio
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


class Sessions(ToolSource):
    name = "sessions"

    def __init__(self):
        self.users, self.ended, self.may_open = 0, [], asyncio.Event()
        self.may_open.set()
        self._tools = [Tool("session", "", {}, lambda: current_run.get().session)]

    async def open(self):
        await self.may_open.wait()
        self.users += 1

    def tools(self):
        return self._tools

    async def close(self):
        self.users -= 1

    async def end_session(self, session):
        self.ended.append(session)


async def test_http_refuses_strangers_and_large_requests(monkeypatch):
    monkeypatch.setattr(limits, "HTTP_SESSIONS", 2)
    async with served(Agent(no_model), [ALICE, BOB]) as url, web(None) as http:

        async def post(token=ALICE, body=HELLO, **headers):
            headers["Accept"] = "application/json, text/event-stream"
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            return await http.post(url, json=body, headers=headers)

        assert url.startswith("http://127.0.0.1:")
        assert (await post(None)).headers["www-authenticate"] == "Bearer"
        assert (await post(ALICE[:-1])).status_code == 401
        assert (await post(Origin="http://localhost.example")).status_code == 403
        assert (await post(Host="site.example")).status_code == 421
        assert (await post(body="x" * limits.REQUEST_BYTES)).status_code == 413
        hello = await post(Origin="http://localhost:3000")
        session = {"Mcp-Session-Id": hello.headers["mcp-session-id"]}
        ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        assert (await post(BOB, ping, **session)).status_code == 404
        assert (await post(ALICE, ping, **session)).status_code == 200
        assert [(await post(t)).status_code for t in (ALICE, ALICE, BOB)] == [200, 503, 200]


async def test_conversations_are_a_tokens_own_and_outlast_the_server(home):
    async with served(Agent(Obedient()), [ALICE, BOB]) as url:
        for token, word in ((ALICE, "alice"), (BOB, "bob")):
            async with connect(url, token) as client:
                assert await ask(client, word, conversation="../c") == word
    async with Agent(Obedient()) as agent:
        assert (await agent.arun("sdk", conversation="../c")).output == "sdk"
    async with served(Agent(Obedient())) as url, connect(url) as client:
        assert await ask(client, "again", conversation="../c") == "alice again"
    assert not any(ALICE in path.name for path in home.rglob("*"))


@pytest.mark.docker
async def test_a_conversation_shares_its_sandbox_with_no_other():
    read = ("bash", {"command": "cat note || echo none"})
    async with (
        served(Agent(Obedient(), [Sandbox()]), [ALICE, BOB]) as url,
        connect(url) as alice,
        connect(url, BOB) as bob,
    ):
        await gateway(alice, ("bash", {"command": "echo kept > note"}), conversation="c")
        assert (await ask(alice, [read], conversation="c")).strip() == "kept"
        assert "none" in (await gateway(bob, read, conversation="c"))[0]
        assert "none" in (await gateway(alice, read))[0]


@pytest.mark.docker
async def test_a_burst_waits_for_containers_and_idle_conversations_keep_theirs(monkeypatch):
    monkeypatch.setattr(pool, "STALLED_SECONDS", 600)
    write, read = (("bash", {"command": line}) for line in ("printf x | tee note", "cat note"))
    agent = Agent(no_model, [Sandbox(max_containers=3)])
    async with served(agent) as url, connect(url) as client:
        await gateway(client, write, conversation="a")
        burst = [{}, {}, {"conversation": "b"}, {}]
        assert await asyncio.gather(*(gateway(client, write, **m) for m in burst)) == [["x"]] * 4
        assert await gateway(client, read, conversation="a") == ["x"]


@pytest.mark.docker
async def test_a_client_evicts_only_its_own_sandboxes_and_is_told():
    write, read = (("bash", {"command": line}) for line in ("printf x | tee note", "cat note"))
    async with (
        served(Agent(no_model, [Sandbox(max_containers=4)]), [ALICE, BOB]) as url,
        connect(url) as alice,
        connect(url, BOB) as bob,
    ):
        for client, names in ((alice, "ab"), (bob, "abcd")):
            for name in names:
                assert await gateway(client, write, conversation=name) == ["x"]
        for client, name in ((alice, "a"), (alice, "b"), (bob, "d")):
            assert await gateway(client, read, conversation=name) == ["x"]
        lost = (await bob.call_tool("call_tools", batch(read, conversation="a"))).structured_content
        assert "files are gone" in lost["notice"] and "files are gone" in lost["calls"][0]["output"]
        again = await bob.call_tool("call_tools", batch(write, conversation="a"))
        assert "notice" not in again.structured_content


async def test_sources_open_after_the_handshake_and_an_unnamed_session_ends():
    source, call = Sessions(), ("session", {})
    source.may_open.clear()
    async with served(Agent(no_model, [source])) as url, connect(url) as client:
        assert len((await client.list_tools()).tools) == 3
        source.may_open.set()
        unnamed = await gateway(client, call)
        a, b, again = [await gateway(client, call, conversation=name) for name in "aba"]
        assert a == again != b and source.ended == unnamed
    assert source.users == 0


async def test_a_full_queue_refuses_its_own_client_alone(monkeypatch):
    monkeypatch.setattr(limits, "running", lambda clients: 2)
    monkeypatch.setattr(limits, "QUEUE_REQUESTS", 3)
    monkeypatch.setattr(limits, "QUEUE_BYTES", 1000)
    started, release = [], asyncio.Event()

    async def hold() -> None:
        started.append(1)
        await release.wait()

    async with (
        served(Agent(Obedient(), [hold]), [ALICE, BOB]) as url,
        connect(url) as alice,
        connect(url, BOB) as bob,
    ):
        requests = [asyncio.create_task(ask(alice, [("hold", {})])) for _ in range(4)]
        assert "queue is full" in await next(asyncio.as_completed(requests))
        await until(lambda: len(started) == 2)
        assert await ask(bob, "served") == "served"
        assert "queue is full" in await ask(bob, "x" * 1000)
        assert len(started) == 2
        release.set()
        assert (await asyncio.gather(*requests)).count("(no output)") == 3


async def test_conversations_in_memory_are_bounded_and_none_is_dropped(monkeypatch):
    monkeypatch.setattr(limits, "CONVERSATIONS_IN_MEMORY", 3)
    service = SharedAgent(Agent(Obedient()), ["one"])
    await service.start()
    client = ClientState(service, "one")

    async def say(name):
        async with client.conversation(name) as conversation:
            return (await service.agent.arun(name, conversation=conversation)).output

    for unused in "vwxyz":
        async with client.conversation(unused):
            pass
    assert [await say(name) for name in "abca"] == ["a", "b", "c", "a a"]
    with pytest.raises(Overloaded, match="3 conversations"):
        await say("d")
    await service.close()


def test_the_made_token_is_private_and_stable(home):
    token = made_token()
    assert len(token) > 40 and made_token() == token
    assert [(f.name, f.stat().st_mode & 0o777) for f in (home / "serve").iterdir()] == [
        ("token", 0o600)
    ]


def test_token_files_are_read_as_people_save_them(tmp_path):
    file = tmp_path / "tokens"
    file.write_bytes(f"\ufeff{ALICE} \r\n\r\n# Bob's\r\n{BOB}".encode())
    assert read_tokens(file) == [ALICE, BOB]
    for text, message in (("\n", "no token"), ("ok\nBearer secret", "line 2")):
        file.write_text(text)
        with pytest.raises(ConfigError, match=message) as raised:
            read_tokens(file)
        assert "secret" not in str(raised.value)


@pytest.mark.parametrize("tokens", [ALICE, [], [""], [None], ["two words"]])
def test_unusable_tokens_are_refused(tokens):
    with pytest.raises(ConfigError):
        checked(tokens)

"""`agent-runtime serve` as a process, with the official clients and with raw lines."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from subprocess import PIPE

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from agent_runtime.serve import limits
from agent_runtime.serve.mcp.stdio import request_id
from tests.mcp_client.support import node_modules
from tests.serve.support import (
    ALICE,
    BOB,
    COMMAND,
    HERE,
    MODES,
    ROOT,
    ask,
    batch,
    connect,
    gateway,
    http_command,
    replying,
    until,
)

pytestmark = pytest.mark.anyio
NAMES = ["run_agent", "search_tools", "call_tools"]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.fixture(scope="module")
def url():
    with http_command() as (_, url):
        yield url


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_python_client_uses_all_three_tools(transport, mode, url):
    options = {"mode": mode, "elicitation_callback": replying(lambda _: True)}
    stdio = StdioServerParameters(
        command=COMMAND[0], args=COMMAND[1:], cwd=ROOT, env=dict(os.environ)
    )
    async with connect(url, **options) if transport == "http" else Client(stdio, **options) as c:
        assert (c.protocol_version == MODES[1]) == (mode == "auto")
        assert [tool.name for tool in (await c.list_tools()).tools] == NAMES
        found = await c.call_tool("search_tools", {"query": "erase a disk"})
        assert found.structured_content["tools"][0]["parameters"]["required"] == ["disk"]
        calls = ("add", {"a": 1, "b": 2}), ("wipe", {"disk": "x"})
        assert await gateway(c, *calls) == ["3", "wiped x"]
        assert await ask(c, calls) == "3 | wiped x"
        assert await ask(c, "one", conversation=mode) == "one"
        assert await ask(c, "two", conversation=mode) == "one two"
        assert await ask(c, "three") == "three"


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_uses_all_three_tools(transport, url):
    server = [url, ALICE] if transport == "http" else COMMAND
    output = subprocess.check_output(
        ["node", HERE / "typescript_client.cjs", *server],
        env=os.environ | {"NODE_PATH": str(node_modules())},
        cwd=ROOT,
        timeout=60,
    )
    assert json.loads(output) == {
        "tools": NAMES,
        "found": "wipe",
        "outputs": ["3", "wiped x"],
        "answer": "5",
        "progress": True,
    }


async def test_32_clients_lose_none_of_1000_calls(url):
    async def work(n):
        async with connect(url, [ALICE, BOB][n % 2], mode=MODES[n // 16]) as client:
            numbers = range(n, 1000, 32)
            return [(a, await gateway(client, ("add", {"a": a, "b": 1}))) for a in numbers]

    done = [pair for part in await asyncio.gather(*map(work, range(32))) for pair in part]
    assert sorted(done) == [(a, [str(a + 1)]) for a in range(1000)]


class Lines:
    def __init__(self, **environment):
        self.process = subprocess.Popen(
            COMMAND, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=ROOT, env=os.environ | environment
        )
        assert "serverInfo" in self.request(0, "initialize", HELLO)["result"]
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n")
        self.process.stdin.flush()

    def request(self, id, method, params):
        self.send(method=method, params=params, id=id)
        reply = json.loads(self.process.stdout.readline())
        assert reply["id"] == id
        return reply


def test_stdio_answers_before_the_tools_load_and_carries_only_protocol(tmp_path):
    (hold := tmp_path / "hold").touch()
    server = Lines(HOLD_IMPORT=str(hold))
    assert len(server.request(1, "tools/list", {})["result"]["tools"]) == 3
    hold.unlink()
    large = {"name": "run_agent", "arguments": {"prompt": "x" * 2 * limits.REQUEST_BYTES}}
    assert "too large" in server.request(2, "tools/call", large)["error"]["message"]
    reply = server.request(
        3, "tools/call", {"name": "call_tools", "arguments": batch(("noisy", {}))}
    )
    assert reply["result"]["structuredContent"]["calls"][0]["output"] == "read ''"
    long = {"name": "call_tools", "arguments": batch(("é" * 1000, {}), *[("é" * 999, {})] * 31)}
    assert len(server.request(4, "tools/call", long)["result"]["structuredContent"]["calls"]) == 32
    out, err = server.process.communicate(timeout=30)
    assert (out, server.process.returncode) == (b"", 0)
    assert err.count(b"noise") == 5 and b"Traceback" not in err


@pytest.mark.parametrize("stop", [None, signal.SIGTERM])
async def test_stdio_stops_cleanly_in_the_middle_of_a_call(stop, tmp_path):
    server = Lines()
    arguments = batch(("linger", {"mark": str(tmp_path / "m")}))
    server.send(id=1, method="tools/call", params={"name": "call_tools", "arguments": arguments})
    await until((tmp_path / "m.started").exists)
    if stop:
        server.process.send_signal(stop)
        server.process.wait(30)
    _, err = server.process.communicate(timeout=30)
    assert server.process.returncode == 0 and b"Traceback" not in err
    assert (tmp_path / "m.ended").exists()


async def test_http_answers_its_requests_when_it_stops(tmp_path, capfd):
    with http_command() as (process, url):
        async with connect(url, mode=MODES[0]) as old, connect(url, mode=MODES[1]) as new:
            marks = [str(tmp_path / name) for name in "ab"]
            requests = asyncio.gather(
                ask(old, [("linger", {"mark": marks[0]})]),
                ask(new, [("linger", {"mark": marks[1]})]),
            )
            await until(lambda: len(list(tmp_path.glob("*.started"))) == 2)
            process.send_signal(signal.SIGINT)
            assert all("The server is stopping" in text for text in await requests)
        assert process.wait(30) == 0
    assert len(list(tmp_path.glob("*.ended"))) == 2
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tools", "absent.py"], "absent.py does not exist"),
        (["--port", "1"], "Add --http"),
        (["--http", "--port", "TAKEN"], "Address already in use"),
    ],
)
def test_a_faulty_option_stops_the_server_with_its_cause(flags, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.replace("TAKEN", str(taken.getsockname()[1])) for flag in flags]
        done = subprocess.run(
            [*COMMAND, *flags], input="", capture_output=True, text=True, cwd=ROOT, timeout=60
        )
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


@given(
    st.integers(-(2**53), 2**53) | st.uuids().map(str),
    st.permutations(["jsonrpc", "id", "method", "params"]),
)
def test_the_id_of_an_oversized_request_is_its_own(id, order):
    params = {"id": 1, "filler": "x" * 2000, "arguments": {"id": 2}}
    fields = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
    line = json.dumps({key: fields[key] for key in order}).encode() + b"\n"
    assert request_id(line[:512], line[-512:]) == id

"""The MCP server's overhead, losses and handshake: python -m evals.gateway_speed [--sandbox]"""

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

CALLS, CLIENTS, ROUNDS = 1000, 32, 200
MODES = ("legacy", "auto")
TOKEN = secrets.token_urlsafe()
ADD = "def {}(a: int, b: int) -> int:\n    return a + b\n"
PLAIN = f"""
import sys
from mcp.server import MCPServer
server = MCPServer("plain", log_level="WARNING")
@server.tool()
{ADD.format("add")}
server.run("streamable-http", port=int(sys.argv[-1])) if sys.argv[1:] else server.run()
"""


def stdio(command: list[str], mode: str) -> Client:
    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    return Client(server, mode=mode)


@asynccontextmanager
async def http(url: str, mode: str) -> AsyncIterator[Client]:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as web,
        Client(streamable_http_client(url, http_client=web), mode=mode) as client,
    ):
        yield client


@contextmanager
def listening(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with subprocess.Popen([*command, "--port", str(address[1])]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(address):
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}/mcp"
        finally:
            process.terminate()


def adding(name: str, a: int) -> dict[str, Any]:
    return {"calls": [{"name": name, "arguments": {"a": a, "b": 1}}]}


async def latencies(plain: Client, gateway: Client) -> str:
    """Medians in ms. The three take turns, so that noise falls on all alike."""
    ways = [
        (plain, "add", {"a": 1, "b": 1}),
        (gateway, "call_tools", adding("own_add", 1)),
        (gateway, "call_tools", adding("add", 1)),
    ]
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(ROUNDS):
        for (client, name, arguments), taken in zip(ways, times, strict=True):
            started = time.perf_counter()
            result = await client.call_tool(name, arguments)
            taken.append(1000 * (time.perf_counter() - started))
            assert not result.is_error, result
    direct, own, through = map(median, times)
    return f"{direct:.1f} ms | {own:.1f} ms | {through:.1f} ms | {through - direct:.1f} ms"


async def crowd(url: str) -> str:
    async def work(n: int) -> int:
        right = 0
        async with http(url, MODES[n % 2]) as client:
            for a in range(n, CALLS, CLIENTS):
                result = await client.call_tool("call_tools", adding("add", a))
                right += result.structured_content["calls"][0]["output"] == str(a + 1)
        return right

    started = time.perf_counter()
    right = sum(await asyncio.gather(*map(work, range(CLIENTS))))
    return f"{CALLS - right} of {CALLS} calls lost, in {time.perf_counter() - started:.1f} s"


async def handshake(command: list[str]) -> float:
    started = time.perf_counter()
    async with stdio(command, "auto") as client:
        await client.list_tools()
        return time.perf_counter() - started


async def main(plain: list[str], gateway: list[str], heavy: list[str]) -> None:
    print("| Transport | Revision | Direct | A function | Through the gateway | Added |")
    for mode in MODES:
        async with stdio(plain, mode) as a, stdio(gateway, mode) as b:
            print(f"| stdio | {b.protocol_version} | {await latencies(a, b)} |")
    with listening(plain) as plain_url, listening([*gateway, "--http"]) as url:
        for mode in MODES:
            async with http(plain_url, mode) as a, http(url, mode) as b:
                print(f"| HTTP | {b.protocol_version} | {await latencies(a, b)} |")
        print(f"{CLIENTS} clients: {await crowd(url)}")
    seconds = [await handshake(heavy) for _ in range(3)]
    print(f"From process start to the list of tools, worst of 3: {max(seconds):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(AGENT_RUNTIME_HOME=folder, AGENT_RUNTIME_TOKENS=TOKEN)
        own, slow, config = (Path(folder, name) for name in ("own.py", "slow.py", "mcp.json"))
        own.write_text(ADD.format("own_add"))
        slow.write_text("import torch\n" + ADD.format("slow_add"))
        entry = {"command": sys.executable, "args": ["-c", PLAIN]}
        config.write_text(json.dumps({"mcpServers": {"plain": entry}}))
        serve = [sys.executable, "-m", "agent_runtime", "serve", "--mcp", str(config), "--tools"]
        heavy = [*serve, str(slow), *sys.argv[1:]]
        asyncio.run(main([sys.executable, "-c", PLAIN], [*serve, str(own)], heavy))

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from agent_runtime.tools.mcp import MCP
from tests.docker_support import missing

HERE = Path(__file__).parent
RAW = [sys.executable, str(HERE / "raw_server.py")]
SDK = [sys.executable, str(HERE / "sdk_server.py")]
STORE = [sys.executable, str(HERE / "store_server.py")]
RESTARTED = (
    "[MCP server 'test' was restarted or reconnected, so what it kept in memory may be gone.]\n"
)
PATIENCE = 30  # Only so that a failing test ends.


def node_modules():
    """The folder with the packages from npm. Without it a test skips, or in CI fails."""
    if not (folder := os.environ.get("MCP_NODE_MODULES")):
        missing("MCP_NODE_MODULES is not set: source .ci/node.sh; start_node; wait_for_node")
    return Path(folder).absolute()


def wait(work):
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


@contextmanager
def opened(source):
    """Opens and closes on different loops, and calls come from yet others, as agents' do."""
    wait(source.open())
    try:
        yield source
    finally:
        wait(source.close())


def raw(*quirks, **options):
    return MCP([*RAW, *quirks], **options)


def tools(source):
    return {tool.name: tool for tool in source.tools()}


async def acall(source, tool, /, **arguments):
    return await tools(source)[tool].function(**arguments)


def call(source, tool, /, **arguments):
    return wait(acall(source, tool, **arguments))


def about(source):
    return json.loads(call(source, "about").text.splitlines()[-1])


def eventually(condition):
    async def poll():
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    wait(poll())


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class WebServer:
    """Holds its loopback port for as long as it lives, so the server can restart on it."""

    def __init__(self, transport, *token):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._command = [*SDK, transport, str(self._socket.fileno()), *token]
        path = "sse" if transport == "sse" else "mcp"
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{path}"
        self._process = None

    def restart(self):
        self._kill()
        self._process = subprocess.Popen(self._command, pass_fds=[self._socket.fileno()])

    def _kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        self.restart()
        return self

    def __exit__(self, *exception):
        self._kill()
        self._socket.close()

"""The ways to a server. Each opens the library's streams, and can say why they failed."""

import os
import shutil
import sys
import sysconfig
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.oauth import BearerAuth, BrowserAuth, FileOAuthStore
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agent_runtime.errors import MCPError
from agent_runtime.home import state_dir
from agent_runtime.portal import in_thread
from agent_runtime.tools.mcp.server import Command, Endpoint

STDERR_BYTES = 16384
MAX_EVENT_BYTES = 64 * 2**20  # The library's 1 MiB is less than one screenshot.
INSTALL_HINTS = {
    "npx": "Install Node.js",
    "node": "Install Node.js",
    "uvx": "Install uv (pip install uv)",
    "uv": "Install uv (pip install uv)",
}


class Stdio:
    """A child process. It inherits only the library's short list of variables."""

    session_lost = False

    def __init__(self, command: Command, mode: str) -> None:
        self.mode = mode
        self._command = command
        self._stderr = b""
        self._drained = threading.Event()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        command = self._command
        parameters = StdioServerParameters(
            command=find_program(command),
            args=list(command.argv[1:]),
            env=dict(command.env),
            cwd=command.cwd,
        )
        reader, writer = os.pipe()
        threading.Thread(target=self._drain, args=(reader,), name="mcp-stderr", daemon=True).start()
        with os.fdopen(writer, "w") as stderr:
            async with stdio_client(parameters, stderr) as streams:
                stderr.close()  # The child has its copy, so the pipe ends when the child does.
                yield streams

    def _drain(self, pipe: int) -> None:
        # A server whose stderr fills up blocks for ever.
        while chunk := os.read(pipe, 65536):
            self._stderr = (self._stderr + chunk)[-STDERR_BYTES:]
        os.close(pipe)
        self._drained.set()

    async def evidence(self) -> str:
        await in_thread(lambda: self._drained.wait(0.2))  # Last words may still be in the pipe.
        return self._stderr.decode(errors="replace").strip()

    def worth_another_way(self) -> bool:
        return True


class HTTP:
    """Streamable HTTP, or the older HTTP with SSE."""

    def __init__(self, endpoint: Endpoint, sse: bool) -> None:
        self.mode = "legacy" if sse else "auto"
        self.session_lost = False
        self._endpoint = endpoint
        self._sse = sse
        self._status = 0
        self._events: httpx2.Response | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        url = self._endpoint.url
        client = httpx2.AsyncClient(
            headers={key: value.strip() for key, value in self._endpoint.headers.items()},
            auth=_auth(self._endpoint),
            # Requests have their own limits, and a stream of notifications may rightly be silent.
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._observe]},
        )
        if self._sse:
            async with sse_client(
                url,
                httpx_client_factory=lambda *_, **__: client,
                max_sse_event_size=MAX_EVENT_BYTES,
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(
                    url,
                    http_client=client,
                    max_sse_event_size=MAX_EVENT_BYTES,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams

    async def _observe(self, response: httpx2.Response) -> None:
        # The library hides the status, which is often all that explains a failure.
        request = response.request
        if request.method == "POST" or self._sse:
            self._status = response.status_code
        if self._sse and response.headers.get("content-type", "").startswith("text/event-stream"):
            self._events = response
        elif (
            self._events
            and request.method == "POST"
            and response.is_error
            and not self._retried(response)
        ):
            await self._events.aclose()  # Or the refused call would wait there for its answer.
        # The protocol says 404 for a forgotten session, but many servers say 400.
        if request.method == "POST" and "mcp-session-id" in request.headers:
            self.session_lost |= response.status_code in (400, 404)

    def _retried(self, response: httpx2.Response) -> bool:
        """Whether the auth handler will get a new token and send the request again."""
        return bool(self._endpoint.auth) and response.status_code in (401, 403)

    async def evidence(self) -> str:
        if self._status in (401, 403):
            return (
                f"HTTP {self._status}. Check its token or headers, or sign in with "
                'auth="oauth" ("oauth": true in a config file).'
            )
        return f"HTTP {self._status}." if self._status >= 400 else ""

    def worth_another_way(self) -> bool:
        return self._status in (400, 404, 405)


Transport = Stdio | HTTP


def ways_to(address: Command | Endpoint) -> list[Transport]:
    """The transports to try, in order."""
    if isinstance(address, Command):
        # Some older servers exit when the first message is anything but the old handshake.
        return [Stdio(address, "auto"), Stdio(address, "legacy")]
    if address.transport:
        return [HTTP(address, sse=address.transport == "sse")]
    return [HTTP(address, sse=False), HTTP(address, sse=True)]


def find_program(command: Command) -> str:
    """Look on the server's PATH, then beside this interpreter, whose venv may not be active."""
    if command.cwd and not command.cwd.is_dir():
        raise MCPError(f"its working directory {command.cwd} does not exist")
    program = os.path.expanduser(command.argv[0])  # noqa: PTH111 (Path would drop a leading ./)
    name = Path(program).name
    if name != program:
        program = str((command.cwd or Path()).absolute() / program)
    folders = [
        command.env.get("PATH", os.environ.get("PATH", os.defpath)),
        str(Path(sys.executable).parent),
        sysconfig.get_path("scripts"),
    ]
    if found := shutil.which(program, path=os.pathsep.join(folders)):
        return found
    if name != program and Path(program).is_file():
        raise MCPError(f"{program} is not executable. Put its interpreter first, or chmod +x it")
    hint = INSTALL_HINTS.get(name, "Install it")
    raise MCPError(f"the command {command.argv[0]!r} was not found. {hint}, or give its full path")


def _auth(endpoint: Endpoint) -> httpx2.Auth | None:
    if endpoint.token:
        return BearerAuth(endpoint.token)
    if isinstance(endpoint.auth, str):
        store = FileOAuthStore(state_dir("oauth"), encryption_key=None)
        return BrowserAuth("agent-runtime", store=store)
    return endpoint.auth

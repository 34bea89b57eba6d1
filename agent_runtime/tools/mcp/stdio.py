"""A server as a child process, with one JSON message a line.

The library's transport watches only the pipes. It misses the death of a server whose own children
still hold them, and then calls hang. This one watches the process too.
"""

import asyncio
import json
import math
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from agent_runtime.errors import MCPError
from agent_runtime.tools.mcp.settings import MAX_MESSAGE_BYTES, StdioAddress

STDERR = 2
TAIL_BYTES = 16384
GRACE_SECONDS = 2
DRAIN_SECONDS = 0.2
INSTALL_HINTS = {
    "npx": "Install Node.js",
    "node": "Install Node.js",
    "uvx": "Install uv (pip install uv)",
    "uv": "Install uv (pip install uv)",
}


class StdioTransport(asyncio.SubprocessProtocol):
    """Runs a server as a child process, and keeps the end of its stderr for error messages."""

    session_lost = False

    def __init__(self, command: StdioAddress, mode: str) -> None:
        self.mode = mode
        self._command = command
        self._line = bytearray()
        self._tail = b""
        self._exited = asyncio.Event()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        command = self._command
        program = find_program(command)
        self._received, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
        outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
        with self._received, incoming, outgoing, unsent:
            with anyio.CancelScope(shield=True):  # A cancelled start would leak the process.
                process, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    program,
                    *command.argv[1:],
                    env={**get_default_environment(), **command.inherited(), **command.env},
                    cwd=command.cwd,
                    start_new_session=True,  # Ctrl-C must not kill it in the middle of a call.
                )
            stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))

            async def write() -> None:
                async for item in unsent:
                    message = item.message.model_dump(
                        mode="json", by_alias=True, exclude_unset=True
                    )
                    stdin.write(json.dumps(message).encode() + b"\n")

            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(write)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
            finally:
                stdin.close()
                await self._end(process)

    async def _end(self, process: asyncio.SubprocessTransport) -> None:
        """Stop the server in the protocol's order: close stdin, then SIGTERM, then SIGKILL."""
        try:
            for name in ("SIGTERM", "SIGKILL", None):
                with anyio.move_on_after(GRACE_SECONDS, shield=True):
                    await self._exited.wait()
                if self._exited.is_set() or not name or sys.platform == "win32":
                    return
                with suppress(OSError):  # The whole group, because npx and uvx only launch it.
                    os.killpg(process.get_pid(), signal.Signals[name])
        finally:
            process.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == STDERR:  # Always read: a server whose stderr fills up blocks for ever.
            return self._keep_output(data)
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._deliver(bytes(self._line) + end)
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._keep_output(f"(a message was over {MAX_MESSAGE_BYTES >> 20} MiB)\n".encode())
            self._received.close()

    def _deliver(self, line: bytes) -> None:
        try:
            data = json.loads(line.decode("utf-8-sig", errors="replace"))
            message = jsonrpc_message_adapter.validate_python(data, by_name=False)
        except (ValueError, RecursionError):
            return self._keep_output(line + b"\n")  # A banner, or a usage message.
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._received.send_nowait(SessionMessage(message))

    def _keep_output(self, output: bytes) -> None:
        self._tail = (self._tail + output)[-TAIL_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != STDERR:
            self._close_after_drain()

    def process_exited(self) -> None:
        self._exited.set()
        self._close_after_drain()

    def _close_after_drain(self) -> None:
        # Its last answer, or its reason for dying, may still be in a pipe.
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._received.close)

    def diagnostics(self) -> str:
        return self._tail.decode(errors="replace").strip()

    def allows_fallback(self) -> bool:
        return True


def find_program(command: StdioAddress) -> str:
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

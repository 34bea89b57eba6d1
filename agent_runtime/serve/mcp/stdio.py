"""The stdio transport: one client, and descriptors that only the protocol can reach."""

import asyncio
import json
import os
import re
import select
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import anyio
import mcp_types as types
from mcp.server.stdio import stdio_server

from agent_runtime.serve import limits
from agent_runtime.serve.client import ClientState
from agent_runtime.serve.mcp.server import server_for
from agent_runtime.serve.service import SharedAgent

# A request's own id stands before its params or after them.
_ID = rb'"id"\s*:\s*(-?[1-9]\d*|0|"[ !#-\[\]-~]*")'
_FIELD = rb'"\w+"\s*:\s*"[^"]*"'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%b\s*,\s*)*%b" % (_FIELD, _ID))
_ID_LAST = re.compile(rb"%b(?:\s*,\s*%b)*\s*\}\s*$" % (_ID, _FIELD))
_EDGE = 512


async def serve_stdio(service: SharedAgent) -> None:
    wire: Any = _Wire()
    client = ClientState(service, service.scopes[0])
    server = server_for(client)
    try:
        async with stdio_server(wire, wire) as (read, write):
            await server.run(read, write, server.create_initialization_options())
    except* ConnectionError:
        pass  # The client has gone, which is how a session may end.
    finally:
        wire.close()
        await client.close()


def request_id(start: bytes, end: bytes) -> int | str | None:
    """The id of a message of which only the two ends were kept."""
    if found := _ID_FIRST.match(start) or _ID_LAST.search(end):
        return cast(int | str, json.loads(found[1]))
    return None


class _Wire:
    """Stands in for the library's two files, whose reads have no limit and cannot be cancelled.

    Descriptor 0 becomes empty and 1 becomes stderr for the rest of the process's life, because C
    buffers and exit handlers write after the server has stopped. The originals stay in blocking
    mode, which a parent may share, so each is used only when ready, and for no more than it takes.
    """

    def __init__(self) -> None:
        self._in, self._out = os.dup(0), os.dup(1)
        self._writing = asyncio.Lock()
        os.dup2(2, 1)
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)

    def close(self) -> None:
        os.close(self._in)
        os.close(self._out)

    async def __aiter__(self) -> AsyncIterator[str]:
        line, size = bytearray(), 0
        async for piece in self._pieces():
            line += piece
            size += len(piece)
            if size > limits.REQUEST_BYTES:
                del line[_EDGE:-_EDGE]
            if piece.endswith(b"\n"):
                if size > limits.REQUEST_BYTES:
                    await self.write(_too_large(bytes(line)))
                elif line.strip():
                    yield line.decode("utf-8-sig", errors="replace")
                line, size = bytearray(), 0

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        async with self._writing:
            while data:
                if not select.select([], [self._out], [], 0)[1]:
                    await anyio.wait_writable(self._out)
                data = data[os.write(self._out, data[: select.PIPE_BUF]) :]

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _pieces(self) -> AsyncIterator[bytes]:
        while True:
            if not select.select([self._in], [], [], 0)[0]:
                await anyio.wait_readable(self._in)
            if not (chunk := os.read(self._in, 1 << 16)):
                break
            for piece in chunk.splitlines(keepends=True):
                yield piece
        yield b"\n"


def _too_large(ends: bytes) -> str:
    message = f"The request is too large. The limit is {limits.REQUEST_BYTES:,} bytes."
    error = {"code": types.INVALID_REQUEST, "message": message}
    id = request_id(ends[:_EDGE], ends[-_EDGE:])
    return json.dumps({"jsonrpc": "2.0", "id": id, "error": error}) + "\n"

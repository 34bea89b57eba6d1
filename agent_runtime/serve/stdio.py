"""The stdio transport: one client, and descriptors that only the protocol can reach."""

import json
import os
import re
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import mcp_types as types
from mcp.server.stdio import stdio_server

from agent_runtime.portal import in_thread
from agent_runtime.serve import limits
from agent_runtime.serve.client import Client
from agent_runtime.serve.server import server_for
from agent_runtime.serve.service import Service

# A request's own id stands before its params or after them.
_ID = rb'"id"\s*:\s*(-?[1-9]\d*|0|"[ !#-\[\]-~]*")'
_FIELD = rb'"\w+"\s*:\s*"[^"]*"'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%b\s*,\s*)*%b" % (_FIELD, _ID))
_ID_LAST = re.compile(rb"%b(?:\s*,\s*%b)*\s*\}\s*$" % (_ID, _FIELD))
_EDGE = 512


async def serve_stdio(service: Service) -> None:
    wire: Any = _Wire()
    client = Client(service)
    server = server_for(client)
    try:
        async with stdio_server(wire, wire) as (read, write):
            await server.run(read, write, server.create_initialization_options())
    except* BrokenPipeError:
        pass  # The client has gone, which is how a session may end.
    finally:
        await client.close()


def request_id(start: bytes, end: bytes) -> int | str | None:
    """The id of a message of which only the two ends were kept."""
    if found := _ID_FIRST.match(start) or _ID_LAST.search(end):
        return cast(int | str, json.loads(found[1]))
    return None


class _Wire:
    """Stands in for the library's two files, whose reads have no limit and cannot be cancelled.

    Descriptor 0 becomes empty and 1 becomes stderr for the rest of the process's life, because C
    buffers and exit handlers write after the server has stopped.
    """

    def __init__(self) -> None:
        # Never closed, as a thread may still be blocked on one.
        self._in = os.fdopen(os.dup(0), "rb", closefd=False)
        self._out = os.dup(1)
        self._writing = threading.Lock()
        os.dup2(2, 1)
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await in_thread(self._read):
            yield line.decode("utf-8-sig", errors="replace")

    async def write(self, text: str) -> None:
        await in_thread(lambda: self._write(text))

    async def flush(self) -> None:
        """Nothing is buffered."""

    def _read(self) -> bytes:
        while True:
            line = self._in.readline(limits.REQUEST_BYTES + 1)
            if len(line) <= limits.REQUEST_BYTES or line.endswith(b"\n"):
                return line
            self._refuse(line)

    def _refuse(self, start: bytes) -> None:
        end = start[-_EDGE:]
        while not end.endswith(b"\n") and (more := self._in.readline(1 << 20)):
            end = (end + more)[-_EDGE:]
        message = f"The request is too large. The limit is {limits.REQUEST_BYTES:,} bytes."
        error = {"code": types.INVALID_REQUEST, "message": message}
        reply = {"jsonrpc": "2.0", "id": request_id(start[:_EDGE], end), "error": error}
        self._write(json.dumps(reply) + "\n")

    def _write(self, text: str) -> None:
        data = memoryview(text.encode())
        with self._writing:
            while data:
                data = data[os.write(self._out, data) :]

"""Starts processes through the worker, `sandbox/worker.py`, which describes the frames."""

import asyncio
import json
import struct
from collections.abc import Callable, Sequence

from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.process import Process

HEADER = struct.Struct("!cII")
MAX_FRAME = 1 << 16
MAX_REMARKS = 4
_MODULES = ("kernel", "trees", "jobs", "worker")  # Each after those that it imports.


class WorkerConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._outbox = bytearray()

    async def boot(self, processes: int, rlimits: dict[str, int]) -> None:
        """Send the worker's code, and wait until it runs."""
        sources = {name: guest.source(f"{name}.py") for name in _MODULES}
        program = f"""
import sys
sys.path[:] = filter(None, sys.path)  # Files in the workspace must not shadow the worker's imports.
for name, source in {sources!r}.items():
    module = sys.modules["sandbox." + name] = type(sys)(name)
    exec(compile(source, "<" + name + ">", "exec"), vars(module))
kernel, *_, worker = [sys.modules.pop("sandbox." + name) for name in {_MODULES!r}]
worker.Worker(kernel.serve, {processes}, {rlimits!r}).serve()
"""
        self._writer.write(f"exec({program!a})\n".encode())
        await self._reader.readexactly(HEADER.size)

    def send(self, kind: bytes, number: int, payload: bytes = b"") -> None:
        # Each write wakes several processes on its way, so frames go together.
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox += HEADER.pack(kind, number, len(payload)) + payload

    def _flush(self) -> None:
        frames, self._outbox = self._outbox, bytearray()
        if not self._writer.is_closing():
            self._writer.write(frames)

    async def relay(self, running: dict[int, Process]) -> None:
        """Hand frames to their processes, until the worker ends or stops making sense."""
        try:
            while True:
                kind, number, length = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                if length > MAX_FRAME:
                    return
                payload = await self._reader.readexactly(length)
                process = running[number]
                if kind == b"o":
                    process.on_output(payload)
                elif kind == b"e":
                    process.on_reply(payload)
                elif kind == b"n":
                    if len(process.remarks) < MAX_REMARKS:
                        process.remarks.append(payload.decode())
                else:
                    process.on_exit(int(payload))
                    del running[number]
        except (EOFError, OSError, KeyError, ValueError):
            return


class WorkerProcess(Process):
    def __init__(
        self,
        link: WorkerConnection,
        number: int,
        argv: Sequence[str],
        terminal: bool,
        abandon: Callable[[], None],
    ) -> None:
        super().__init__(abandon)
        self._link = link
        self._number = number
        link.send(b"S", number, json.dumps({"argv": argv, "terminal": terminal}).encode())

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), MAX_FRAME):
            self._link.send(b"I", self._number, data[start : start + MAX_FRAME])

    def end_input(self) -> None:
        self._link.send(b"E", self._number)

    def kill(self) -> None:
        self._link.send(b"K", self._number)

    def interrupt(self) -> None:
        """Send Ctrl-C, and kill what the process has started since its last input."""
        self._link.send(b"C", self._number)

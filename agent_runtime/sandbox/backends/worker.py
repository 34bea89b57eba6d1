"""Starts processes through the worker, `sandbox/worker.py`, which describes the frames."""

import asyncio
import json
import struct
from collections.abc import Callable, Sequence

from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.process import Process, Stdio

HEADER = struct.Struct("!cII")
MAX_FRAME = 1 << 16
MAX_REMARKS = 4
_MODULES = ("kernel", "trees", "jobs", "worker")  # Each after those that it imports.


class WorkerConnection:
    """Multiplexes the processes in `running` over the worker's stdin and stdout."""

    def __init__(
        self,
        stdio: Stdio,
        running: dict[int, Process],
        on_started: Callable[[], None],
        stop_container: Callable[[], None],
    ) -> None:
        self._stdio, self._running = stdio, running
        self._on_started, self._stop_container = on_started, stop_container
        self._inbox, self._outbox = bytearray(), bytearray()

    def boot(self, processes: int, rlimits: dict[str, int]) -> None:
        """Send the worker's code. Its first frame says that it runs."""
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
        self._stdio.write(f"exec({program!a})\n".encode())

    def spawn(
        self, number: int, argv: Sequence[str], terminal: bool, prestart: bool
    ) -> "WorkerProcess":
        """Start a program, or with no arguments a Python kernel."""
        process = self._running[number] = WorkerProcess(self, number, self._stop_container)
        spec = {"argv": argv, "terminal": terminal, "prestart": prestart}
        self.send(b"S", number, json.dumps(spec).encode())
        return process

    def send(self, kind: bytes, number: int, payload: bytes = b"") -> None:
        # Each write wakes several processes on its way, so frames go together.
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox += HEADER.pack(kind, number, len(payload)) + payload

    def receive(self, data: bytes) -> None:
        """Hand frames to their processes. One that makes no sense stops the container."""
        inbox = self._inbox
        inbox += data
        try:
            while len(inbox) >= HEADER.size:
                kind, number, length = HEADER.unpack_from(inbox)
                if length > MAX_FRAME:
                    raise ValueError(length)
                if len(inbox) < (end := HEADER.size + length):
                    return
                self._deliver(kind, number, bytes(inbox[HEADER.size : end]))
                del inbox[:end]
        except (KeyError, ValueError):
            inbox.clear()
            self._stop_container()

    def _deliver(self, kind: bytes, number: int, payload: bytes) -> None:
        if not number:
            return self._on_started()
        process = self._running[number]
        if kind == b"o":
            process.on_output(payload)
        elif kind == b"e":
            process.on_reply(payload)
        elif kind == b"n":
            if len(process.remarks) < MAX_REMARKS:
                process.remarks.append(payload.decode())
        else:
            process.on_exit(int(payload))
            del self._running[number]

    def _flush(self) -> None:
        frames, self._outbox = bytes(self._outbox), bytearray()
        self._stdio.write(frames)


class WorkerProcess(Process):
    """A process that the worker has started."""

    def __init__(self, link: WorkerConnection, number: int, abandon: Callable[[], None]) -> None:
        super().__init__(abandon)
        self._link, self._number = link, number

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

"""The `python` tool: cells for the kernel in `sandbox/kernel.py`."""

import asyncio
import base64
import json
from dataclasses import replace
from functools import partial

from agent_runtime.messages import Image
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.backends.process import TIMED_OUT, timed_out
from agent_runtime.sandbox.backends.worker import WorkerProcess
from agent_runtime.sandbox.output import Execution

INTERRUPT_SECONDS = 1
LOST = "Python restarted: its variables and imports are gone. Files remain."
CellResult = tuple[int, tuple[Image, ...]]


class PythonKernel:
    """Runs cells in an interpreter that keeps its variables, and restarts it when it dies."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._kernel: WorkerProcess | None = None
        self._directory = ""
        self._lock = asyncio.Lock()

    async def run_alone(self, code: str, directory: str, seconds: float) -> Execution:
        """Run in a kernel of its own."""
        kernel = self._container.spawn_kernel()
        kernel.write(_request(code, directory))
        exit_code = await kernel.finish(seconds)
        cell_code, images = _take_reply(kernel) or (exit_code, ())
        return replace(kernel.take(exit_code or cell_code), images=images)

    async def run(self, code: str, directory: str, seconds: float) -> Execution:
        """Run in the kernel that keeps its state. It follows the shell when that changes folder."""
        async with self._lock:
            kernel = self._live_kernel()
            kernel.write(_request(code, directory if directory != self._directory else ""))
            self._directory = directory

            try:
                in_time = await kernel.wait(seconds, partial(_answered, kernel))
            except asyncio.CancelledError:
                await _end_cell(kernel)
                kernel.take(0)  # Its output is not the next cell's.
                raise
            reply = await _end_cell(kernel)
            if not in_time:
                kernel.remarks.append(timed_out(seconds))
            if reply is None:
                self._kernel = None
                kernel.remarks.append(LOST)
            exit_code, images = reply or (kernel.exit_code or 1, ())
            return replace(kernel.take(exit_code if in_time else TIMED_OUT), images=images)

    def _live_kernel(self) -> WorkerProcess:
        old = self._kernel
        if old and old.exit_code is None:
            return old
        self._kernel, self._directory = self._container.spawn_kernel(), ""
        if old:
            self._kernel.remarks.append(LOST)
        return self._kernel


def _request(code: str, directory: str) -> bytes:
    return json.dumps({"code": code, "directory": directory}).encode() + b"\n"


def _answered(kernel: WorkerProcess) -> bool:
    return kernel.reply.endswith(b"\n")


async def _end_cell(kernel: WorkerProcess) -> CellResult | None:
    """The cell's reply, after an interrupt if it still runs. With none, the kernel is killed."""
    if not _answered(kernel):
        kernel.interrupt()
        await kernel.wait(INTERRUPT_SECONDS, partial(_answered, kernel))
    if (reply := _take_reply(kernel)) is None:
        await kernel.stop()
    return reply


def _take_reply(kernel: WorkerProcess) -> CellResult | None:
    line, kernel.reply = kernel.reply, bytearray()
    try:
        reply = json.loads(line)
        if count := int(reply["images_left_out"]):
            kernel.remarks.append(f"Images left out: {count}. A cell may show 8, of 2 MiB each.")
        return int(reply["exit_code"]), tuple(Image(base64.b64decode(x)) for x in reply["images"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None

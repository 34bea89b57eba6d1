"""A process in a container, as the host sees it. Nothing that comes from it is trusted."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from agent_runtime.sandbox.output import Capture, Execution, with_remarks

MAX_OUTPUT = 1 << 30
MAX_REPLY = 32 << 20
KILL_SECONDS = 5
TIMED_OUT = 124
KILLED = 137

Sink = Callable[[bytes], None]
Input = asyncio.Queue[bytes | None]
"""Chunks for a process's stdin, then None."""


class Stdio(Protocol):
    """The standard streams of a container's first process."""

    def write(self, data: bytes) -> None: ...

    async def pump(self, stdout: Sink, stderr: Sink) -> None:
        """Deliver output until it ends."""


class Process(ABC):
    """Collects a process's stdout as `output`, and its stderr, meant for the host, as `reply`."""

    def __init__(self, abandon: Callable[[], None]) -> None:
        self.output = Capture()
        self.reply = bytearray()
        self.remarks: list[str] = []
        self.exit_code: int | None = None
        self._abandon = abandon
        self._explained = False
        self._changed = asyncio.Event()

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def kill(self) -> None:
        """Kill the process and all that it started."""

    def on_output(self, data: bytes) -> None:
        self.output.add(data)
        if self.output.total > MAX_OUTPUT and not self._explained:
            self.explain(f"Killed after {MAX_OUTPUT >> 30} GiB of output.")
            self.kill()
        self._changed.set()

    def on_reply(self, data: bytes) -> None:
        self.reply += data[: MAX_REPLY - len(self.reply)]
        self._changed.set()

    def on_exit(self, code: int) -> None:
        if code == KILLED and not self._explained:
            self.explain("Killed, most likely for using too much memory.")
        self.exit_code = code
        self._changed.set()

    def explain(self, remark: str) -> None:
        """Tell the model why this process ends."""
        self._explained = True
        self.remarks.append(remark)

    async def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Wait for the process to end, or for `until`. False if time ran out."""
        try:
            async with asyncio.timeout(seconds):
                while self.exit_code is None and not until():
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            return False
        return True

    async def stop(self) -> None:
        """Kill the process if it still runs. If it will not die, its container does."""
        self._explained = True
        for _ in range(KILL_SECONDS):
            if self.exit_code is not None:
                return
            self.kill()
            await self.wait(1)
        if self.exit_code is None:
            self._abandon()
            await self.wait(KILL_SECONDS)

    async def finish(self, seconds: float) -> int:
        """End the input and wait for the exit code. A timeout or a cancellation kills."""
        self.end_input()
        try:
            in_time = await self.wait(seconds)
        finally:
            await self.stop()
        if not in_time or self.exit_code is None:
            self.explain(timed_out(seconds))
            return TIMED_OUT
        return self.exit_code

    def take(self, exit_code: int) -> Execution:
        """What has come since the last `take`."""
        text = with_remarks(self.output.text(), *self.remarks)
        notices = (*self.output.omissions(), *self.remarks)
        self.output, self.remarks = Capture(), []
        return Execution(text, exit_code, notices=notices)


def timed_out(seconds: float) -> str:
    return f"Timed out after {seconds:g} s, and was stopped."

"""The `terminal` tool: one interactive shell, for programs that ask questions."""

import asyncio
import re
import time
from dataclasses import replace

from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.backends.process import Process
from agent_runtime.sandbox.output import Execution
from agent_runtime.sandbox.tools.shell import ShellState, encode

PROMPT_SECONDS = 0.2
QUIET_SECONDS = 2.0
MAX_SECONDS = 10.0


class InteractiveShell:
    """Types into a shell on a pseudo-terminal, which stays open between calls."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._process: Process | None = None
        self._lock = asyncio.Lock()

    async def type(self, text: str, start: ShellState, seconds: float) -> Execution:
        """Type a line, or a key such as ^C, and return what appears. Empty text only waits."""
        keys = _keys(text)
        async with self._lock:
            try:
                process = self._process = self._process or await self._open(start)
                process.write(keys)
                await _settle(process, min(seconds, MAX_SECONDS))
            except asyncio.CancelledError:
                if self._process:
                    await self._process.stop()
                raise
            if process.exit_code is not None:
                self._process = None
                process.remarks.append("The terminal closed. Typing opens a new one.")
            shown = process.take(process.exit_code or 0)
            return replace(shown, text=shown.text.replace("\r\n", "\n"))

    async def _open(self, start: ShellState) -> Process:
        shell = self._container.shell
        options = "--norc --noediting -i" if shell.endswith("bash") else "-i"
        script = f"exec 2>&1; {start.restore()}; PS1='$ ' exec \"$0\" {options}"
        process = self._process = self._container.spawn([shell, "-c", script, shell], terminal=True)
        await process.wait(QUIET_SECONDS, lambda: process.output.head.endswith(b"$ "))
        return process


def _keys(text: str) -> bytes:
    if re.fullmatch(r"\^[A-Z]", text):
        return bytes([ord(text[1]) - ord("@")])
    return encode("The text", text if not text or text.endswith("\n") else text + "\n")


async def _settle(process: Process, seconds: float) -> None:
    """Wait for a pause in the output. A short one will do after what looks like a prompt."""
    deadline = time.monotonic() + seconds
    stale = process.output.total
    while process.exit_code is None and (left := deadline - time.monotonic()) > 0:
        seen = process.output.total
        prompted = seen > stale and not process.output.ends_line
        pause = min(left, PROMPT_SECONDS if prompted else QUIET_SECONDS)
        if not await process.wait(pause, lambda: process.output.total > seen):  # noqa: B023
            return

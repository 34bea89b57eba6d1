"""Tools for `--tools`, which make all the noise that they can."""

import asyncio
import atexit
import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from agent_runtime import tool

print("noise at import")
atexit.register(os.write, 1, b"noise at exit\n")
while (hold := os.environ.get("HOLD_IMPORT")) and Path(hold).exists():
    time.sleep(0.01)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def noisy() -> str:
    """Write to stdout, and read stdin."""
    print("noise from print")
    ctypes.CDLL(None).puts(b"noise from C")
    subprocess.run("echo noise from a child; cat", shell=True, check=True)
    return f"read {sys.stdin.read()!r}"


@tool(needs_approval=True)
def wipe(disk: str) -> str:
    """Erase a disk."""
    return f"wiped {disk}"


async def linger(mark: str) -> None:
    """Wait until cancelled."""
    await asyncio.to_thread(Path(f"{mark}.started").touch)
    try:
        await asyncio.sleep(60)
    finally:
        Path(f"{mark}.ended").touch()  # noqa: ASYNC240

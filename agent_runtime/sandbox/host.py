"""Runs the host's own programs, to probe and prepare a back end."""

import asyncio
import hashlib
import logging
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from agent_runtime.errors import SandboxError

PROBE_SECONDS = 10
log = logging.getLogger("agent_runtime.sandbox")


def probe(*argv: str) -> tuple[bool, str]:
    """Whether a short command succeeds, with its output, or else its last line of error."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer in {PROBE_SECONDS} s"
    if done.returncode == 0:
        return True, done.stdout
    return False, done.stderr.strip().rpartition("\n")[2]


async def run(argv: Sequence[str], report: Callable[[str], object]) -> None:
    """Run a slow command and report its lines. What it installs is readable by every user."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        limit=1 << 24,
        umask=0o022,
    )
    assert process.stdout
    try:
        async for line in process.stdout:
            report(line.decode(errors="replace"))
    except BaseException:
        with suppress(ProcessLookupError):
            process.terminate()
        raise
    finally:
        await process.wait()
    if process.returncode:
        raise SandboxError(f"It ended with code {process.returncode}.")


@contextmanager
def progress(what: str, *, quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Takes the lines of a step such as "Building the image", and quotes the last if it fails."""
    tail: deque[str] = deque(maxlen=8)

    def report(line: str) -> None:
        if line := line.strip()[:300]:
            tail.append(line)
            if not quiet:
                print(f"  {line[:98]}", file=sys.stderr, flush=True)

    if quiet:
        log.info(what)
    else:
        print(f"{what} (first use only)", file=sys.stderr, flush=True)
    try:
        yield report
    except SandboxError as error:
        advice = "Check the network, and the names of the image and the packages."
        raise SandboxError("\n".join([f"{what} failed. {advice}", *tail, str(error)])) from None


def digest(*parts: str) -> str:
    """Names a build by its inputs, so that a changed input builds again."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def warn_once(message: str) -> None:
    log.warning(message)

"""Runs the host's own programs, to probe, prepare and start a back end."""

import asyncio
import hashlib
import logging
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.output import Capture

PROBE_SECONDS = 10
log = logging.getLogger("agent_runtime.sandbox")


class BackendUnavailable(Exception):
    """Why a back end cannot serve, and how to mend it."""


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


async def build(what: str, *argv: str, stdin: str = "") -> None:
    """Run a slow command, with its progress on stderr. `what` reads like "Building the image"."""
    print(f"{what} (first use only)", file=sys.stderr, flush=True)
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        limit=1 << 24,
    )
    assert process.stdin and process.stdout
    process.stdin.write(stdin.encode())
    process.stdin.close()
    tail: deque[str] = deque(maxlen=4)
    try:
        async for raw in process.stdout:
            if line := raw.decode(errors="replace").strip()[:300]:
                tail.append(line)
                print(f"  {line[:98]}", file=sys.stderr, flush=True)
    except BaseException:
        with suppress(ProcessLookupError):
            process.terminate()
        raise
    finally:
        await process.wait()
    if process.returncode:
        advice = "Check the network, and the names of the image and the packages."
        raise SandboxError("\n".join([f"{what} failed. {advice}", *tail]))


async def start_piped(
    argv: Sequence[str], pass_fds: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    # In a session of its own, so that Ctrl-C at the terminal stops a call and not the container.
    pipe = subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, pass_fds=pass_fds
    )


async def run(
    argv: Sequence[str],
    output: Capture,
    errors: Capture | None = None,
    *,
    stdin: bytes = b"",
    pass_fds: Sequence[int] = (),
) -> int:
    """Run a command to its end, in bounded memory. Without `errors`, stderr joins `output`."""
    process = await start_piped(argv, pass_fds)
    assert process.stdin and process.stdout and process.stderr
    try:
        process.stdin.write(stdin)
        process.stdin.close()
        await asyncio.gather(
            pump(process.stdout, output.add), pump(process.stderr, (errors or output).add)
        )
        return await process.wait()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def pump(stream: asyncio.StreamReader, deliver: Callable[[bytes], None]) -> None:
    while data := await stream.read(1 << 16):
        deliver(data)


async def run_quietly(argv: Sequence[str]) -> None:
    await in_thread(lambda: probe(*argv))


def digest(*parts: str) -> str:
    """Names a build by its inputs, so that a changed input builds again."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def warn_once(message: str) -> None:
    log.warning(message)

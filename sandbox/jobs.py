"""Forks the worker into programs and Python kernels. It needs only the standard library of 3.9."""

# Importing pathlib would slow every fork.
# ruff: noqa: PTH208

from __future__ import annotations

import ctypes
import fcntl
import marshal
import os
import resource
import signal
import termios
from collections.abc import Callable
from contextlib import suppress

from sandbox.trees import MARK

PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
prctl = ctypes.CDLL(None).prctl
Order = list[str]  # A job's arguments.


class Job:
    """A child of the worker, with its pipes."""

    def __init__(self, pid: int, mark: int, stdin: int, outputs: dict[bytes, int]) -> None:
        self.number = 0
        self.pid = pid
        self.mark = mark  # In the environment of all that it starts, so that a kill finds them.
        self.stdin: int | None = stdin
        self.outputs = outputs
        self.unwritten = bytearray()
        self.input_ended = False
        self.lasting = False  # A kernel or a terminal, which outlives its call.
        self.held: bytearray | None = None  # A program's stderr, which is sent when it ends.
        self.earlier: set[int] = set()  # What ran before the last input, and survives an interrupt.


class Forker:
    """Forks jobs, each in a session of its own and under the sandbox's limits."""

    def __init__(self, kernel: Callable[[], None], rlimits: dict[str, int]) -> None:
        self.kernel = kernel
        self.rlimits = rlimits
        self.forks = 0

    def fork(self, order: Order | None, terminal: bool = False) -> Job:
        """Without an order, the child waits for one on its stdin."""
        if terminal:
            master, slave = os.openpty()
            ours, theirs = [os.dup(master), master], [slave] * 3
        else:
            stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            ours, theirs = [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]
        self.forks += 1
        try:
            pid = os.fork()
            if pid == 0:
                self.become(order, terminal, theirs)
        except OSError:
            for fd in ours:
                os.close(fd)
            raise
        finally:
            for fd in set(theirs):
                os.close(fd)
        for fd in ours:
            os.set_blocking(fd, False)
        return Job(pid, self.forks, ours[0], dict(zip((b"o", b"e"), ours[1:])))  # noqa: B905

    def become(self, order: Order | None, terminal: bool, streams: list[int]) -> None:
        """Turn this fork into the job: a program, or with no arguments a Python kernel."""
        try:
            self.detach(streams)
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            argv = read_order() if order is None else order
            if argv:
                os.putenv(MARK, str(self.forks))
                os.execv(argv[0], argv)
            os.environ[MARK] = str(self.forks)
            prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)  # A kernel would never reap them.
            signal.signal(signal.SIGPIPE, signal.SIG_IGN)
            self.kernel()
            os._exit(0)
        except BaseException as error:
            os.write(1, f"{error!r}\n".encode())
        finally:
            os._exit(126)

    def detach(self, streams: list[int]) -> None:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        for target, fd in enumerate(streams):
            os.dup2(fd, target)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        # Orphans stay in the job's tree while it runs, so a kill finds daemons too.
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # When memory runs out, the job goes and the worker stays.
        with suppress(OSError):
            score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
            os.write(score, b"1000")
            os.close(score)
        for name, limit in self.rlimits.items():
            with suppress(ValueError):  # The limit is lower already.
                resource.setrlimit(getattr(resource, name), (limit, limit))


def pack_order(order: Order) -> bytes:
    message = marshal.dumps(order)
    return len(message).to_bytes(4, "big") + message


def read_order() -> Order:
    order: Order = marshal.loads(read_exactly(int.from_bytes(read_exactly(4), "big")))
    return order


def read_exactly(count: int) -> bytes:
    data = b""
    while len(data) < count:
        data += os.read(0, count - len(data)) or os._exit(0)
    return data

"""Starts processes in a container and relays their streams over stdin and stdout.

It needs only the standard library of Python 3.9. In a sandbox of its own it is process 1 and not
dumpable, so the code that it starts cannot kill it, stop it or write to its streams.

A frame is HEADER (kind, job, length) and a payload. Kinds from the host: S start, I input, E end of
input, K kill, C interrupt. To the host: o stdout, e stderr, n a note for the model, x exit code.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sandbox.jobs import (
    PR_SET_CHILD_SUBREAPER,
    PR_SET_DUMPABLE,
    Forker,
    Job,
    Order,
    pack_order,
    prctl,
)
from sandbox.trees import family, kill, outsiders, pids, task_count

HEADER = struct.Struct("!cII")
CHUNK = 1 << 16
PROCESS_HEADROOM = 16
PRESTARTED = 2
MAX_HELD = 1 << 20
outbox = bytearray()  # Each write wakes several processes on its way, so frames go together.


class Worker:
    """Starts the jobs that the host asks for, and relays their streams, in one poll loop."""

    def __init__(self, kernel: Callable[[], None], processes: int, rlimits: dict[str, int]) -> None:
        self.fork = Forker(kernel, rlimits).fork
        self.processes = processes
        self.jobs: dict[int, Job] = {}
        self.spare: Job | None = None
        self.prestart: Order | None = None
        self.prestarted: list[Job] = []
        self.inbox = bytearray()
        self.poller = select.poll()
        self.handlers: dict[int, Callable[[], None]] = {}

    def serve(self) -> None:
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # For when another is process 1.
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only signals that it handles.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        woken, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self.watch(woken, select.POLLIN, lambda: self.reap(woken))
        self.watch(0, select.POLLIN, self.receive)
        gc.freeze()  # A collection in a child would copy every page.
        send(b"n", 0, b"")
        self.keep_spare()
        while True:
            flush()
            ready = [(fd, self.handlers[fd]) for fd, _ in self.poller.poll()]
            for fd, handler in ready:
                if self.handlers.get(fd) is handler:  # An earlier handler may have closed it.
                    handler()

    def watch(self, fd: int, events: int, handler: Callable[[], None]) -> None:
        self.handlers[fd] = handler
        self.poller.register(fd, events)

    def unwatch(self, fd: int) -> None:
        if self.handlers.pop(fd, None):
            self.poller.unregister(fd)

    def receive(self) -> None:
        data = os.read(0, CHUNK)
        if not data:
            os._exit(0)
        self.inbox += data
        while len(self.inbox) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(self.inbox)
            end = HEADER.size + length
            if len(self.inbox) < end:
                return
            payload = bytes(self.inbox[HEADER.size : end])
            del self.inbox[:end]
            if kind == b"S":
                self.start(number, json.loads(payload))
            elif number in self.jobs:
                self.control(self.jobs[number], kind, payload)

    def control(self, job: Job, kind: bytes, payload: bytes) -> None:
        if kind == b"K":
            kill(lambda: family(job.pid, job.mark, set()))
        elif kind == b"C":
            os.kill(job.pid, signal.SIGINT)
            kill(lambda: family(job.pid, job.mark, job.earlier - {job.pid}) - {job.pid})
        else:
            if kind == b"I" and job.lasting:
                job.earlier = pids()
            job.unwritten += payload
            job.input_ended = kind == b"E"
            self.feed(job)

    def start(self, number: int, spec: dict[str, Any]) -> None:
        if self.crowded():
            self.make_room(number)
        if spec["prestart"] and "BASH_ENV" not in os.environ:  # That file may yet change.
            self.prestart = spec["argv"]
        try:
            try:
                job = self.assign(spec["argv"], spec["terminal"])
            except BlockingIOError:  # Threads count towards the limit too.
                self.make_room(number)
                job = self.assign(spec["argv"], spec["terminal"])
        except OSError as error:
            send(b"n", number, f"No process could be started: {error.strerror}.".encode())
            send(b"x", number, b"126")
            return
        job.number = number
        job.lasting = spec["terminal"] or not spec["argv"]
        job.held = bytearray() if spec["argv"] else None
        self.jobs[number] = job
        for kind in job.outputs:
            self.listen(job, kind)

    def assign(self, order: Order, terminal: bool) -> Job:
        if order == self.prestart and self.prestarted:
            return self.prestarted.pop(0)
        if terminal or not self.spare:
            return self.fork(order, terminal)
        job, self.spare = self.spare, None
        job.unwritten += pack_order(order)
        self.feed(job)
        return job

    def keep_spare(self) -> None:
        """Fork while idle: that is half the cost of a call."""
        with suppress(OSError):
            self.spare = self.spare or self.fork(None)
            while self.prestart and len(self.prestarted) < PRESTARTED:
                self.prestarted.append(self.fork(self.prestart))

    def crowded(self) -> bool:
        return task_count() > self.processes - PROCESS_HEADROOM

    def make_room(self, number: int) -> None:
        """Kill what finished calls left running, then kernels and terminals if need be."""
        jobs = list(self.jobs.values())
        note = (
            f"The limit of {self.processes} processes was reached, so background ones were killed."
        )
        killed = self.kill_all_but(jobs)
        if self.crowded():
            killed |= self.kill_all_but([job for job in jobs if not job.lasting])
        if killed:
            send(b"n", number, note.encode())

    def kill_all_but(self, jobs: list[Job]) -> bool:
        killed = kill(
            lambda: outsiders({job.pid for job in [self.spare, *self.prestarted, *jobs] if job})
        )
        for pid in sorted(killed):  # A dead process holds its place until it is reaped.
            with suppress(ChildProcessError):
                self.bury(*os.waitpid(pid, 0))
        return bool(killed)

    def listen(self, job: Job, kind: bytes) -> None:
        def readable() -> None:
            if kind == b"e":
                self.drain(job, b"o")  # A kernel's reply must not overtake what the cell printed.
            self.relay(job, kind)

        self.watch(job.outputs[kind], select.POLLIN, readable)

    def relay(self, job: Job, kind: bytes) -> int:
        fd = job.outputs[kind]
        try:
            data = os.read(fd, CHUNK)
        except BlockingIOError:
            return 0
        except OSError:  # How a terminal ends.
            data = b""
        if not data:
            self.unwatch(fd)
            os.close(job.outputs.pop(kind))
        elif job.number not in self.jobs:
            pass  # From a background process, after its call.
        elif kind == b"e" and job.held is not None:
            job.held += data[: MAX_HELD - len(job.held)]
        else:
            send(kind, job.number, data)
        return len(data)

    def drain(self, job: Job, kind: bytes) -> None:
        # Bounded by the most that a pipe can hold, as a background process may never pause.
        left = 1 << 20
        while left > 0 and kind in job.outputs:
            count = self.relay(job, kind)
            left = left - count if count else 0

    def feed(self, job: Job) -> None:
        if job.stdin is None:
            job.unwritten.clear()
            return
        try:
            if job.unwritten:
                del job.unwritten[: os.write(job.stdin, job.unwritten[:CHUNK])]
        except BlockingIOError:
            pass
        except OSError:
            job.unwritten.clear()
        self.unwatch(job.stdin)
        if job.unwritten:
            self.watch(job.stdin, select.POLLOUT, lambda: self.feed(job))
        elif job.input_ended:
            os.close(job.stdin)
            job.stdin = None

    def reap(self, woken: int) -> None:
        os.read(woken, CHUNK)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.bury(*ended)
        flush()
        self.keep_spare()

    def bury(self, pid: int, status: int) -> None:
        for unused in [job for job in [self.spare, *self.prestarted] if job and job.pid == pid]:
            for fd in filter(None, [unused.stdin, *unused.outputs.values()]):
                os.close(fd)
            if unused is self.spare:
                self.spare = None
            else:
                self.prestarted.remove(unused)
                self.prestart = None  # Or one that fails at once would be restarted for ever.
        for job in [job for job in self.jobs.values() if job.pid == pid]:
            self.finish(job, os.waitstatus_to_exitcode(status))

    def finish(self, job: Job, code: int) -> None:
        job.unwritten.clear()
        self.control(job, b"E", b"")
        self.drain(job, b"o")
        self.drain(job, b"e")
        del self.jobs[job.number]
        held = job.held or b""
        for start in range(0, len(held), CHUNK):
            send(b"e", job.number, bytes(held[start : start + CHUNK]))
        send(b"x", job.number, b"%d" % (code if code >= 0 else 128 - code))


def send(kind: bytes, number: int, payload: bytes) -> None:
    outbox.extend(HEADER.pack(kind, number, len(payload)) + payload)
    if len(outbox) >= CHUNK:
        flush()


def flush() -> None:
    while outbox:
        del outbox[: os.write(1, outbox)]

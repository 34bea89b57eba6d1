"""Each side lives in a process group of its own, which is stopped while the others work."""

import importlib
import multiprocessing
import os
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

from agent_runtime import Sandbox, Tool
from evals.compare import jobs
from evals.compare.task import Outcome, Side, Task

_SET_UP_SECONDS = 900


class Worker:
    def __init__(self, side: str, args: Namespace) -> None:
        self._side, self._args = side, args
        self._process: multiprocessing.process.BaseProcess | None = None

    def run(self, job: str, instance: int) -> dict[str, Any]:
        """The figures of one instance. Past the limit the side is killed, and loads again later."""
        if not self._process:
            self._start()
        self._signal(signal.SIGCONT)
        self._pipe.send((job, instance))
        figures = {"load_seconds": self._load_seconds} | self._receive()
        if self._pipe.poll(self._args.limit):
            figures |= self._receive()
            self._signal(signal.SIGSTOP)
            return figures
        self.close()
        return figures | {"seconds": self._args.limit, "timed_out": True, "grade": {"success": 0}}

    def close(self) -> None:
        if self._process:
            self._signal(signal.SIGKILL)
            self._process.kill()  # In case it has no group yet.
            self._process.join()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._side, self._args, theirs))
        started = time.perf_counter()
        self._process.start()
        theirs.close()
        self._receive()
        self._load_seconds = time.perf_counter() - started

    def _receive(self) -> dict[str, Any]:
        with suppress(EOFError):
            if self._pipe.poll(_SET_UP_SECONDS):
                return dict(self._pipe.recv())
        raise SystemExit(f"The side {self._side} broke or hung. Run again to go on from here.")

    def _signal(self, number: int) -> None:
        assert self._process and self._process.pid
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def _serve(name: str, args: Namespace, pipe: Connection) -> None:
    os.setpgid(0, 0)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leak.
    module = importlib.import_module(f"evals.compare.with_{name.replace('-', '_')}")
    with module.load(args) as side, suppress(EOFError):
        _attempt(side, jobs.warm_up(), lambda _: None)
        pipe.send({})
        while True:
            job, instance = pipe.recv()
            pipe.send(_attempt(side, jobs.build(job, instance, args.data), pipe.send))


def _attempt(side: Side, task: Task, ready: Callable[[dict[str, float]], None]) -> dict[str, Any]:
    calls: list[tuple[str, dict[str, Any]]] = []
    outcomes: list[Outcome] = []
    turns: list[dict[str, Any]] = []
    with ExitStack() as stack:
        started = time.perf_counter()
        box = stack.enter_context(Sandbox(tools=["python"])) if task.files else None
        if box:
            for name, text in task.files.items():
                box.write_file(name, text)
            box.python("__import__('pandas');")  # The first side must not pay for a cold disk.
        tools = [_recorded(tool, calls) for tool in task.tools]
        ask = stack.enter_context(side(replace(task, tools=tools), box))
        ready({"set_up_seconds": time.perf_counter() - started})
        for prompt in task.prompts:
            calls.clear()
            started = time.perf_counter()
            said = ask(prompt)
            seconds = time.perf_counter() - started
            outcomes.append(Outcome(said.answer, list(calls)))
            turns.append(asdict(said) | {"seconds": seconds, "calls": list(calls)})
    total = sum(turn["seconds"] for turn in turns)
    return {"seconds": total, "timed_out": False, "grade": task.grade(outcomes), "turns": turns}


def _recorded(tool: Tool, calls: list[tuple[str, dict[str, Any]]]) -> Tool:
    def function(**arguments: Any) -> Any:
        calls.append((tool.name, arguments))
        return tool.function(**arguments)

    return replace(tool, function=function)

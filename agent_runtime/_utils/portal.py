"""Bridges between blocking code, threads and event loops."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from agent_runtime.errors import AgentRuntimeError

T = TypeVar("T")
CLEANUP_SECONDS = 10.0
_WORKER = "agent-runtime-worker"


class Portal:
    """An event loop on a daemon thread, started on first use. Work starts in the order given."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        _portals.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # A finalizer may submit from inside another submit.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `work` and return at once."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(
                    target=_serve, args=(self._loop,), name=self._name, daemon=True
                )
                self._thread.start()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` from any loop. Cancellation reaches it, and waits for its clean-up."""
        future, ended = self._watch(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            future.cancel()
            if not ended.cancel():
                await asyncio.wait([asyncio.wrap_future(ended)], timeout=CLEANUP_SECONDS)
            raise

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Block until `work` ends. Ctrl-C cancels it and waits for its clean-up."""
        if threading.current_thread() is self._thread:
            work.close()
            raise AgentRuntimeError(
                "A blocking method was called from an async tool that it would wait for. "
                "Await its async form instead, such as `await agent.arun(...)`."
            )
        future, ended = self._watch(work)
        try:
            return future.result()
        except CancelledError:
            raise AgentRuntimeError("The run was cancelled, as its agent was closed.") from None
        except BaseException:
            if future.cancel() and not ended.cancel():
                wait([ended], CLEANUP_SECONDS)
            raise

    def _watch(self, work: Coroutine[Any, Any, T]) -> tuple[Future[T], Future[None]]:
        """The result, and a future for the work's true end, which cancels only before its start."""
        ended = Future[None]()

        async def watched() -> T:
            if not ended.set_running_or_notify_cancel():
                raise asyncio.CancelledError
            try:
                return await work
            finally:
                ended.set_result(None)

        ended.add_done_callback(lambda _: work.close())
        return self.submit(watched()), ended

    def stop(self) -> None:
        """End the loop and its thread. Later work starts new ones."""
        with self._lock:
            loop, self._loop = self._loop, None
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)


_portals = WeakSet[Portal]()


def _reset_after_fork() -> None:
    """A child process has none of its parent's threads, so each portal starts a new one."""
    for portal in _portals:
        portal._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    # The runner cancels what is left and closes the loop.
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()


async def in_thread(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(function))


async def in_thread_shielded(function: Callable[[], T]) -> T:
    """As `in_thread`, for work that must not outlive its caller. Cancellation waits for it."""
    work = asyncio.wrap_future(start_thread(function))
    try:
        return await asyncio.shield(work)
    finally:
        while not work.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        work.exception()  # Or asyncio logs an error that came too late to raise.


def in_fresh_thread(function: Callable[[], T]) -> T:
    """For work in torch or faiss, whose worker threads last as long as the thread that used them.

    Idle ones slow the engine's by a third.
    """
    if threading.current_thread().name == _WORKER:
        return function()
    return start_thread(function).result()


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Run `function` on a thread of its own, which neither queues for a pool nor blocks exit."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function))
            except StopIteration as error:  # An asyncio future cannot hold this one.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, name=_WORKER, daemon=True).start()
    return future


# MCP connections and sandboxes live here, so that runs on any loop or thread can share them.
services = Portal("agent-runtime-services")

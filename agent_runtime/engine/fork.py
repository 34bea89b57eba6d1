"""Makes `os.fork` wait for the engine's threads to reach a safe point.

A child has none of its parent's other threads, so a lock that one of them held, in torch or here,
would never be released.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any


class _ForkGuard:
    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._pause, after_in_parent=self._resume, after_in_child=self._reset
            )

    @contextmanager
    def block(self) -> Iterator[None]:
        """Hold off forks during some work. If one is already waiting, it goes first."""
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            self._release(threading.get_ident())

    def block_until(self, future: Future[Any]) -> None:
        """Hold off forks until background work ends. Call it inside `block`."""
        with self._changed:
            self._busy.add(future)
        future.add_done_callback(self._release)

    def _release(self, work: object) -> None:
        with self._changed:
            self._busy.discard(work)
            self._changed.notify_all()

    def _pause(self) -> None:
        self._changed.acquire()
        self._forks += 1
        self._changed.wait_for(lambda: self._busy <= {threading.get_ident()})

    def _resume(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def _reset(self) -> None:
        self._changed, self._forks = threading.Condition(), 0
        self._busy: set[object] = set()


fork_guard = _ForkGuard()

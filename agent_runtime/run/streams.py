"""Turns work that reports events into a stream of them."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from typing import TypeVar

from agent_runtime._utils.portal import Portal
from agent_runtime.events import Done, Emit, Event
from agent_runtime.messages import Result

T = TypeVar("T")


async def events_of(work: Callable[[Emit], Awaitable[Result]]) -> AsyncGenerator[Event]:
    """The work does not wait for a slow reader. Closing the stream cancels it."""
    queue = asyncio.Queue[Event | None]()
    task = asyncio.ensure_future(work(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        yield Done(task.result())
    finally:
        if task.cancel():
            await asyncio.wait([task])
        with suppress(asyncio.CancelledError):
            task.exception()  # Or asyncio logs an error that the reader chose not to wait for.


def from_any_thread(emit: Emit) -> Emit:
    """Wrap `emit` so that it always runs on the current event loop."""
    loop, thread = asyncio.get_running_loop(), threading.get_ident()

    def forward(event: Event) -> None:
        if threading.get_ident() == thread:
            emit(event)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(emit, event)

    return forward


def blocking(stream: AsyncGenerator[T], portal: Portal) -> Generator[T]:
    async def advance() -> T | None:
        return await anext(stream, None)

    async def close() -> None:
        await stream.aclose()

    try:
        while (item := portal.run(advance())) is not None:
            yield item
    finally:
        if not sys.is_finalizing() and not getattr(stream, "ag_running", False):
            portal.run(close())

"""Tools that come from something with a lifetime, such as a server or a container."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from agent_runtime._utils.files import Files
from agent_runtime.run_context import RunContext
from agent_runtime.tools.tool import Tool


class ToolSource(ABC):
    """An agent opens its sources once, before its first run, and closes them when it closes.

    Several agents may share one source, so `open` and `close` nest. Any loop may await them.
    """

    name: str
    """Prefixes this source's tools when their names collide with others."""

    @abstractmethod
    async def open(self) -> None:
        """Start. One that raises has cleaned up after itself, and is not closed."""

    @abstractmethod
    def tools(self) -> Sequence[Tool]:
        """The tools now on offer: the same objects for as long as they do not change."""

    @abstractmethod
    async def close(self) -> None:
        """Release everything, once each `open` has had its `close`."""

    def in_use(self, run: RunContext) -> AbstractAsyncContextManager[None]:
        """Wraps a whole run, from `put_files` to `take_files`, so that its session is not idle.

        `run` must have the run's `session`, `cache_scope` and `emit`.
        """
        return nullcontext()

    async def end_session(self, session: str) -> None:  # noqa: B027
        """Release what was kept for a `RunContext.session` that will make no more calls."""

    async def rejoin(self, session: str, used: Collection[str]) -> None:  # noqa: B027
        """A session goes on that has called the tools `used`, perhaps in another process."""

    async def put_files(self, session: str, paths: Sequence[Path]) -> list[str]:
        """Let a session's calls read these files and folders. Returns the paths to use for them."""
        return []

    async def take_files(self, session: str) -> Files:
        """The files that a session's calls have made since the last time."""
        return Files()

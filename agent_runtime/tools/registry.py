"""All of an agent's tools, each under a name of its own."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from agent_runtime._utils.files import Files
from agent_runtime._utils.portal import services
from agent_runtime.errors import ConfigError, ToolDefinitionError
from agent_runtime.run_context import RunContext
from agent_runtime.tools.function import as_tool
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import Tool

ToolLike: TypeAlias = "Tool | ToolSource | Callable[..., Any] | Iterable[ToolLike]"


_opened_by = WeakKeyDictionary[ToolSource, list[int]]()
"""For each source, the id of the process behind each `open` that has not been closed."""


class ToolRegistry:
    """Holds an agent's functions and tool sources, and gives each tool a unique name."""

    def __init__(self, tools: ToolLike) -> None:
        items = list({id(item): item for item in _flatten(tools)}.values())
        self.sources = [item for item in items if isinstance(item, ToolSource)]
        self._own = [as_tool(item) for item in items if not isinstance(item, ToolSource)]
        for name, times in Counter(tool.name for tool in self._own).items():
            if times > 1:
                raise ToolDefinitionError(
                    f"{times} tools are named `{name}`. Rename one, or use @tool(name=...)."
                )
        self._latest: tuple[list[list[Tool]], dict[str, Tool]] | None = None

    def tools(self) -> dict[str, Tool]:
        """The same dict for as long as no source's tools change."""
        offers = [list(source.tools()) for source in self.sources]
        if self._latest is None or self._latest[0] != offers:
            self._latest = offers, self._name(offers)
        return self._latest[1]

    def snapshot(self) -> list[Tool]:
        """Open the sources just long enough to see their tools."""
        services.run(self.open())
        try:
            return list(self.tools().values())
        finally:
            services.run(self.close())

    async def open(self) -> None:
        """Open every source at once. If one fails, close the others."""
        self.check_process()
        starts = [asyncio.create_task(source.open()) for source in self.sources]
        try:
            await asyncio.gather(*starts)
        except BaseException:
            for start in starts:
                start.cancel()
            ends = await asyncio.gather(*starts, return_exceptions=True)
            opened = (source for source, end in zip(self.sources, ends, strict=True) if end is None)
            await asyncio.gather(*(source.close() for source in opened))
            raise
        for source in self.sources:
            _opened_by.setdefault(source, []).append(os.getpid())

    async def close(self) -> None:
        own = [source for source in self.sources if not _is_inherited(source)]
        for source in own:
            _opened_by[source] = _opened_by.get(source, [])[1:]
        await asyncio.gather(*(source.close() for source in own))

    def check_process(self) -> None:
        """Refuse sources that were open when this process was forked. They would never answer."""
        for source in filter(_is_inherited, self.sources):
            raise ConfigError(
                f"{source.name} was started by the parent process, and does not survive a fork. "
                "Make the agent, with its MCP servers and sandbox, inside the child process."
            )

    @asynccontextmanager
    async def in_use(self, run: RunContext) -> AsyncIterator[None]:
        """See `ToolSource.in_use`."""
        async with AsyncExitStack() as stack:
            for source in self.sources:
                await stack.enter_async_context(source.in_use(run))
            yield

    async def end_session(self, session: str) -> None:
        for source in self.sources:
            await source.end_session(session)

    async def rejoin(self, session: str, used: Collection[str]) -> None:
        for source in self.sources if used else ():
            await source.rejoin(session, used)

    async def put_files(self, session: str, paths: Sequence[Path]) -> list[str]:
        return [path for source in self.sources for path in await source.put_files(session, paths)]

    async def take_files(self, session: str) -> Files:
        made = [await source.take_files(session) for source in self.sources]
        contents = {name: data for files in made for name, data in files.items()}
        return Files(contents, tuple(name for files in made for name in files.left_out))

    def _name(self, offers: list[list[Tool]]) -> dict[str, Tool]:
        """Where names collide, a source's tool takes the source's name as a prefix."""
        named = {tool.name: tool for tool in self._own}
        uses = Counter([*named, *(tool.name for offer in offers for tool in offer)])
        for source, offer in zip(self.sources, offers, strict=True):
            for tool in offer:
                if uses[tool.name] > 1:
                    base = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', source.name)}_{tool.name}"
                    names = (f"{base}_{n}" if n > 1 else base for n in count(1))
                    tool = replace(
                        tool, name=next(n for n in names if n not in uses and n not in named)
                    )
                named[tool.name] = tool
        return named


def _is_inherited(source: ToolSource) -> bool:
    return any(pid != os.getpid() for pid in _opened_by.get(source, ()))


def _flatten(tools: Any) -> Iterator[Any]:
    if isinstance(tools, Iterable) and not callable(tools) and not isinstance(tools, str | dict):
        for item in tools:
            yield from _flatten(item)
    else:
        yield tools

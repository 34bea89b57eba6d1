"""`MCP`: one server, as a source of tools."""

import asyncio
import importlib
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from agent_runtime._utils.portal import in_thread, services
from agent_runtime.errors import ConfigError, MCPError
from agent_runtime.tools.mcp.settings import (
    HTTPAddress,
    Progress,
    ServerSettings,
    StdioAddress,
    split_command,
)
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import DEFAULT_TIMEOUT, Tool

if TYPE_CHECKING:
    import httpx2

    from agent_runtime.tools.mcp.client import MCPClient

log = logging.getLogger("agent_runtime")


class MCP(ToolSource):
    """The tools of an MCP server: a command to run, as a string or a list, or a URL.

    A command takes `env` and `cwd`. A URL takes `headers`, a bearer `token` or `auth` (`"oauth"`
    signs in through the browser), and `transport` where it should not be found by trying.
    `timeout` limits each call, in seconds. A server that is not `required` and fails to start is
    left out with a warning. `on_progress` runs on the connection's thread, and must not block.

    `tools` keeps only the tools with these names or glob patterns, or for which this function of
    the name is true, and `exclude` drops tools. Only calls that the server marks read-only overlap,
    unless `parallel` is true.
    """

    def __init__(
        self,
        command_or_url: str | os.PathLike[str] | Sequence[str],
        *,
        name: str | None = None,
        tools: Collection[str] | Callable[[str], bool] | None = None,
        exclude: Collection[str] = (),
        parallel: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
        auth: "httpx2.Auth | Literal['oauth'] | None" = None,
        transport: Literal["http", "sse"] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        startup_timeout: float = 60.0,
        required: bool = True,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        address: StdioAddress | HTTPAddress
        if isinstance(command_or_url, str) and re.match(r"\w+://", command_or_url):
            _refuse("a URL", env=env, cwd=cwd)
            address = HTTPAddress(command_or_url, _texts(headers), token, auth, transport)
        else:
            _refuse("a command", headers=headers, token=token, auth=auth, transport=transport)
            folder = Path(cwd).expanduser() if cwd else None
            address = StdioAddress(split_command(command_or_url), _texts(env), folder)
        if not all(isinstance(s, int | float) and s > 0 for s in (timeout, startup_timeout)):
            raise ConfigError("timeout and startup_timeout must be positive numbers of seconds.")
        self.name = name or address.default_name()
        included = [] if tools is None or callable(tools) else _patterns("tools", tools)
        excluded = _patterns("exclude", exclude or ())

        def allows(tool: str) -> bool:
            if _matches(tool, excluded):
                return False
            return tools(tool) if callable(tools) else tools is None or _matches(tool, included)

        self._patterns = included + excluded
        self._server = ServerSettings(
            self.name, address, timeout, startup_timeout, on_progress, parallel, allows
        )
        self._required = required
        self._client: MCPClient | None = None
        self._users = 0
        self._lock = asyncio.Lock()

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        inputs: Mapping[str, str] | None = None,
        timeout: float | None = None,
        startup_timeout: float | None = None,
        required: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> list[Self]:
        """The servers in another client's config file, such as Claude's, Codex's or VS Code's.

        `inputs` answers VS Code's `${input:id}`. The other options apply to every server.
        """
        from agent_runtime.tools.mcp.config import ConfigFile  # pydantic is slow to import.

        config = ConfigFile(Path(path).expanduser(), inputs or {})
        given = {"timeout": timeout, "startup_timeout": startup_timeout, "on_progress": on_progress}
        shared: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        servers = []
        for name in config.names():
            try:
                servers.append(cls(**config.options(name) | shared, name=name, required=required))
            except ConfigError as error:
                message = f"MCP server {name!r} in {path} cannot be used. {error}"
                if required:
                    raise ConfigError(message) from None
                log.warning(message)
        return servers

    async def open(self) -> None:
        await services.call(self._open())

    def tools(self) -> Sequence[Tool]:
        client = self._client
        return client.tools if client else ()

    async def close(self) -> None:
        await services.call(self._close())

    async def rejoin(self, session: str, used: Collection[str]) -> None:
        if client := self._client:
            await services.call(client.rejoin(session, used))

    async def end_session(self, session: str) -> None:
        if client := self._client:
            await services.call(client.end_session(session))

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"MCP(name={self.name!r})"

    async def _open(self) -> None:
        async with self._lock:
            if self._client is None:
                try:
                    self._client = await self._start()
                except MCPError as error:
                    if self._required:
                        raise
                    log.warning("%s\nGoing on without it.", error)
            self._users += 1

    async def _start(self) -> "MCPClient":
        # The import takes most of a second, during which other sources need this loop.
        module = await in_thread(lambda: importlib.import_module(f"{__package__}.client"))
        client: MCPClient = module.MCPClient(self._server)
        try:
            await client.start()
        except BaseException:
            await client.stop()
            raise
        for pattern in self._patterns:
            if not any(_matches(tool, [pattern]) for tool in client.offered):
                log.warning("MCP server %r has no tool that matches %r.", self.name, pattern)
        return client

    async def _close(self) -> None:
        async with self._lock:
            self._users = max(0, self._users - 1)
            if self._client and not self._users:
                client, self._client = self._client, None
                await client.stop()


def _patterns(option: str, names: Collection[str]) -> list[str]:
    patterns = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise ConfigError(f"{option} must be a list of tool names.")
    return patterns


def _matches(tool: str, patterns: list[str]) -> bool:
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)


def _refuse(kind: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise ConfigError(f"An MCP server given by {kind} takes no {' or '.join(given)}.")


def _texts(values: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (values or {}).items():
        if not isinstance(value, str):
            raise ConfigError(f"The value of {key!r} must be a string, not {type(value).__name__}.")
    return dict(values or {})

"""A server's tools, which outlive any one connection to it. All of this runs on `services`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp_types as types
from mcp import Client

from agent_runtime._utils.portal import services
from agent_runtime.errors import MCPError, ToolError
from agent_runtime.tools.mcp import listing, results
from agent_runtime.tools.mcp.connection import MCPConnection, NotDelivered
from agent_runtime.tools.mcp.settings import Progress, ServerSettings
from agent_runtime.tools.tool import Tool, ToolOutput

Action = Callable[[dict[str, Any], Client], Awaitable[ToolOutput]]

NO_PARAMETERS = {"type": "object", "properties": {}}
URI_PARAMETER = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}


class MCPClient:
    def __init__(self, server: ServerSettings) -> None:
        self.tools: tuple[Tool, ...] = ()
        self._server = server
        self._stopped = False
        self._connections: list[MCPConnection] = []

    async def start(self) -> None:
        await self._connection().ready()

    async def stop(self) -> None:
        self._stopped = True
        for connection in self._connections:
            connection.stop()
        await asyncio.wait([connection.task for connection in self._connections])

    def _connection(self) -> MCPConnection:
        if self._stopped:
            raise MCPError(f"MCP server {self._server.name!r} is closed.")
        # No await here, so concurrent calls share one restart.
        if not self._connections or not self._connections[-1].usable:
            self._connections = [old for old in self._connections if not old.task.done()]
            self._connections.append(MCPConnection(self._server, self._adopt))
        return self._connections[-1]

    async def _send(self, send: Callable[[Client], Awaitable[ToolOutput]]) -> ToolOutput:
        try:
            try:
                return await self._connection().request(send)
            except NotDelivered:
                return await self._connection().request(send)
        except MCPError as error:
            raise ToolError(str(error)) from None

    def _adopt(self, offer: listing.ServerListing) -> None:
        name = self._server.name
        offered = [self._server_tool(definition) for definition in offer.tools]
        if offer.has_resources:
            offered += [
                self._tool(
                    "list_resources", f"List the resources of {name}.", NO_PARAMETERS, _list
                ),
                self._tool("read_resource", f"Read a resource of {name}.", URI_PARAMETER, _read),
            ]
        known = {tool.name: tool for tool in self.tools}
        tools: dict[str, Tool] = {}
        for tool in offered:
            old = known.get(tool.name, tool)
            tools.setdefault(tool.name, old if _definition(old) == _definition(tool) else tool)
        if tuple(tools.values()) != self.tools:
            self.tools = tuple(tools.values())

    def _server_tool(self, definition: types.Tool) -> Tool:
        return self._tool(
            definition.name,
            definition.description or definition.title or "",
            definition.input_schema,
            partial(self._call, definition.name),
            # The protocol's default is true, which would put nearly every tool behind a prompt.
            destructive=bool(definition.annotations and definition.annotations.destructive_hint),
        )

    def _tool(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any],
        action: Action,
        destructive: bool = False,
    ) -> Tool:
        async def function(**arguments: Any) -> ToolOutput:
            return await services.call(self._send(partial(action, arguments)))

        # The request keeps its own time, so that a restart or a login does not count against it.
        return Tool(
            name, description, parameters, function, timeout=None, needs_approval=destructive
        )

    async def _call(self, name: str, arguments: dict[str, Any], client: Client) -> ToolOutput:
        listener = self._server.on_progress

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if listener:
                listener(Progress(name, progress, total, message))

        result = await client.call_tool(
            name, arguments, self._server.timeout, report if listener else None
        )
        return results.from_call(result)


async def _read(arguments: dict[str, Any], client: Client) -> ToolOutput:
    return results.from_parts((await client.read_resource(arguments["uri"])).contents)


async def _list(arguments: dict[str, Any], client: Client) -> ToolOutput:
    return ToolOutput(await listing.list_resources(client))


def _definition(tool: Tool) -> object:
    return tool.description, tool.parameters, tool.needs_approval

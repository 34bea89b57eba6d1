"""Turns a server's tools into `Tool`s, and orders their calls. All of it runs on `services`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import mcp_types as types
from mcp import Client

from agent_runtime._utils.portal import services
from agent_runtime.errors import MCPError, Refusal, ToolError
from agent_runtime.run_context import NO_RUN, RunContext, current_run
from agent_runtime.tools.mcp import listing, results
from agent_runtime.tools.mcp.connection import MCPConnection, NotDelivered, OutcomeUnknown
from agent_runtime.tools.mcp.settings import Progress, ServerSettings, StdioAddress
from agent_runtime.tools.tool import Tool, ToolOutput

Action = Callable[[dict[str, Any], RunContext, Client], Awaitable[ToolOutput]]
Send = Callable[[Client], Awaitable[ToolOutput]]

MAX_SESSIONS = 10_000
CANCEL_GRACE_SECONDS = 5.0
NO_PARAMETERS = {"type": "object", "properties": {}}
URI_PARAMETER = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
STATE_LOST = "MCP server {!r} was restarted or reconnected, so what it kept in memory may be gone."
MAY_OVERLAP = (
    "MCP server {!r} may still be running a call that was cancelled, "
    "so check that this change was kept."
)


class ReadWriteLock:
    """Admits callers in order of arrival: readers together, and each writer alone."""

    def __init__(self) -> None:
        self._queue: dict[asyncio.Future[None], bool] = {}

    async def acquire(self, write: bool) -> Callable[[], None]:
        """Wait for the lock, and return the function that releases it."""
        ahead = [other for other, writes in self._queue.items() if write or writes]
        released = asyncio.Future[None]()
        self._queue[released] = write

        def release() -> None:
            del self._queue[released]
            released.set_result(None)

        try:
            if ahead:
                await asyncio.wait(ahead)
        except asyncio.CancelledError:
            release()
            raise
        return release


@dataclass
class _Session:
    state_lost: bool = False
    """The server has restarted, and this session's model has not been told yet."""
    uncertain_turn: str | None = None
    """The last turn in which a write ended with an unknown outcome."""


class MCPClient:
    """Offers one server's tools, and reconnects to it as needed.

    Many servers read, change and save their store with no lock, so overlapping writes lose one
    another. `Tool.lane` orders the calls of one turn, and a lock here orders those of all runs.
    """

    def __init__(self, server: ServerSettings) -> None:
        self.tools: tuple[Tool, ...] = ()
        self.offered: list[str] = []
        """The names of all the server's tools, before filtering."""
        self._server = server
        self._stopped = False
        self._connections: list[MCPConnection] = []
        self._lock = ReadWriteLock()
        self._sessions: dict[str, _Session] = {}
        self._write_abandoned = False

    async def start(self) -> None:
        await self._connection().ready()

    async def stop(self) -> None:
        self._stopped = True
        for connection in self._connections:
            connection.stop()
        await asyncio.wait([connection.task for connection in self._connections])

    async def rejoin(self, session: str, used: Collection[str]) -> None:
        """A session that wrote through an earlier process of this server has lost that state."""
        if session not in self._sessions and isinstance(self._server.address, StdioAddress):
            writes = [tool.name for tool in self.tools if not tool.read_only]
            # The registry puts the server's name before a tool's where two collide.
            if any(name in used or f"{self._server.name}_{name}" in used for name in writes):
                self._session(session).state_lost = True

    async def end_session(self, session: str) -> None:
        self._sessions.pop(session, None)

    def _session(self, name: str) -> _Session:
        session = self._sessions[name] = self._sessions.pop(name, _Session())
        if len(self._sessions) > MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return session

    def _connection(self) -> MCPConnection:
        if self._stopped:
            raise MCPError(f"MCP server {self._server.name!r} is closed.")
        # No await here, so concurrent calls share one restart.
        if not self._connections or not self._connections[-1].usable:
            for session in self._sessions.values():
                session.state_lost = True
            self._connections = [old for old in self._connections if not old.task.done()]
            self._connections.append(MCPConnection(self._server, self._update_tools))
        return self._connections[-1]

    async def _call(self, send: Send, read_only: bool, run: RunContext) -> ToolOutput:
        """Send one request in its turn, and add what the model must know to its result."""
        session = self._session(run.session)
        write = not read_only and not self._server.parallel
        release = await self._lock.acquire(write)  # The request's timeout starts after this.
        grace = 0.0
        try:
            if run.budget and run.budget.expired:
                raise Refusal("the run's time was up.")
            if write and run.turn and run.turn == session.uncertain_turn:
                raise ToolError("Not run: an earlier call to this server may not have ended.")
            output = await self._send(send)
        except (MCPError, asyncio.CancelledError) as error:
            if write and isinstance(error, OutcomeUnknown | asyncio.CancelledError):
                session.uncertain_turn = run.turn
                if self._connections[-1].usable:
                    # MCP has no reply to a cancellation, so give the server time to stop.
                    grace = min(CANCEL_GRACE_SECONDS, self._server.timeout)
                    self._write_abandoned = True
            if isinstance(error, MCPError):
                raise ToolError(self._notices(session, False, run) + str(error)) from None
            raise
        finally:
            asyncio.get_running_loop().call_later(grace, release)
        notices = self._notices(session, write and not output.error, run)
        if output.error:
            return ToolOutput(output.text, output.images, notices + output.error)
        return ToolOutput(notices + output.text, output.images)

    async def _send(self, send: Send) -> ToolOutput:
        try:
            return await self._connection().request(send)
        except NotDelivered:
            return await self._connection().request(send)

    def _notices(self, session: _Session, wrote: bool, run: RunContext) -> str:
        """Send the caller any pending notices, and return them as lines for the model."""
        notices = []
        if session.state_lost:
            session.state_lost = False
            notices.append(STATE_LOST.format(self._server.name))
        if wrote and self._write_abandoned:
            self._write_abandoned = False
            notices.append(MAY_OVERLAP.format(self._server.name))
        for notice in notices:
            run.notify(notice)
        return "".join(f"[{notice}]\n" for notice in notices)

    def _update_tools(self, offer: listing.ServerListing) -> None:
        """Keep the object of each unchanged tool, so that the prompt stays as it is."""
        actions: list[tuple[types.Tool, Action]] = [
            (tool, partial(self._call_tool, tool.name)) for tool in offer.tools
        ]
        if offer.has_resources:
            actions += self._resource_tools()
        self.offered = [definition.name for definition, _ in actions]
        known = {tool.name: tool for tool in self.tools}
        tools: dict[str, Tool] = {}
        for definition, action in actions:
            if self._server.allows(definition.name):
                tool = self._tool(definition, action, offer.instructions)
                old = known.get(tool.name, tool)
                tools.setdefault(tool.name, old if _identity(old) == _identity(tool) else tool)
        if tuple(tools.values()) != self.tools:
            self.tools = tuple(tools.values())

    def _resource_tools(self) -> list[tuple[types.Tool, Action]]:
        def define(name: str, what: str, schema: dict[str, Any]) -> types.Tool:
            return types.Tool(
                name=name,
                description=f"{what} of {self._server.name}.",
                input_schema=schema,
                annotations=types.ToolAnnotations(read_only_hint=True),
            )

        return [
            (define("list_resources", "List the resources", NO_PARAMETERS), _list_resources),
            (define("read_resource", "Read a resource", URI_PARAMETER), _read_resource),
        ]

    def _tool(self, definition: types.Tool, action: Action, instructions: str) -> Tool:
        hints = definition.annotations or types.ToolAnnotations()
        read_only = bool(hints.read_only_hint)

        async def function(**arguments: Any) -> ToolOutput:
            run = current_run.get(NO_RUN)
            return await services.call(self._call(partial(action, arguments, run), read_only, run))

        return Tool(
            definition.name,
            definition.description or definition.title or "",
            definition.input_schema,
            function,
            instructions=instructions,
            timeout=None,  # The request has its own, which leaves out queueing and restarts.
            # MCP takes a write with no hint as destructive, so `None` asks the agent's approver.
            needs_approval=False if read_only else hints.destructive_hint,
            read_only=read_only,
            lane=None if self._server.parallel else self,
        )

    async def _call_tool(
        self, name: str, arguments: dict[str, Any], run: RunContext, client: Client
    ) -> ToolOutput:
        listener = self._server.on_progress

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if listener:
                listener(Progress(name, progress, total, message))

        result = await client.call_tool(
            name, arguments, self._server.timeout, report if listener else None
        )
        return results.from_call(result, run)


async def _read_resource(arguments: dict[str, Any], run: RunContext, client: Client) -> ToolOutput:
    return results.from_parts((await client.read_resource(arguments["uri"])).contents, run)


async def _list_resources(arguments: dict[str, Any], run: RunContext, client: Client) -> ToolOutput:
    return ToolOutput(await listing.list_resources(client))


def _identity(tool: Tool) -> object:
    return tool.description, tool.parameters, tool.instructions, tool.needs_approval, tool.read_only

"""One connection to a server, owned from start to end by one task.

The library's cancel scopes must be entered and left in the same task, so callers never touch them:
they send requests through the client, and ask that task to stop.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agent_runtime.errors import MCPError
from agent_runtime.tools.mcp.http import HTTPTransport
from agent_runtime.tools.mcp.listing import ServerListing, drop_malformed_tools, read_listing
from agent_runtime.tools.mcp.settings import HTTPAddress, ServerSettings, StdioAddress
from agent_runtime.tools.mcp.stdio import StdioTransport

T = TypeVar("T")
Transport = StdioTransport | HTTPTransport

LOGIN_SECONDS = 300
RELISTEN_SECONDS = 5
DIAGNOSTIC_CHARACTERS = 1000
CLIENT_INFO = types.Implementation(name="agent-runtime", version=version("agent-runtime"))
LIST_CHANGES = (types.ToolListChangedNotification, types.ResourceListChangedNotification)

log = logging.getLogger("agent_runtime")
# Without a handler, the library prints tracebacks for faults that are reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class NotDelivered(MCPError):
    """The server rejected a request without running it, so it is safe to send again."""


class OutcomeUnknown(MCPError):
    """A request was sent and got no answer, so it may or may not have taken effect."""


class MCPConnection:
    """Connects to a server, sends it requests, and keeps its list of tools up to date.

    It starts connecting when made, and never reconnects: once `usable` is false, make another.
    """

    def __init__(self, server: ServerSettings, on_listing: Callable[[ServerListing], None]) -> None:
        self.usable = True
        self._server = server
        self._on_listing = on_listing
        self._transports = _transports_for(server.address)
        self._transport = self._transports[0]
        self._client: Client | None = None
        self._failure = f"MCP server {server.name!r} was closed while it started."
        self._settled = asyncio.Event()
        self._stale = asyncio.Event()
        self._listing = asyncio.Lock()
        self._requests = 0
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(), name=f"mcp-{server.name}")

    async def ready(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise MCPError(self._failure)
        return self._client

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send once. Cancelling the caller, or a timeout, cancels the request on the server."""
        client = await self.ready()
        self._requests += 1
        try:
            result = await send(client)
            # A call that changed the tools should show them to the very next step. The result
            # must not be held up by a server that is slow to list them.
            with anyio.move_on_after(min(2, self._server.timeout)):
                await self._refresh(client)
            return result
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or self._transport.session_lost:
                self.usable = False
            raise self._request_error(error) from None
        finally:
            self._requests -= 1
            if not self.usable and not self._requests:  # The last request in flight has ended.
                self.stop()

    def stop(self) -> None:
        self.usable = False
        self._scope.cancel()

    async def _run(self) -> None:
        address = self._server.address
        login = LOGIN_SECONDS if isinstance(address, HTTPAddress) and address.auth else 0
        self._scope.deadline = anyio.current_time() + self._server.startup_timeout + login
        try:
            with self._scope:
                await self._connect()
            if self._client is None and self.usable:
                self._failure = self._explain(
                    f"did not start within {self._server.startup_timeout:g} s. "
                    "Check that it is an MCP server, or raise startup_timeout"
                )
        finally:
            self.usable = False
            self._settled.set()

    async def _connect(self) -> None:
        for transport in self._transports:
            self._transport = transport
            try:
                await self._serve()
            except Exception as error:
                if self._client is not None:
                    return  # Requests in flight report it, and the next one reconnects.
                final = isinstance(_leaf(error), MCPError) or not transport.allows_fallback()
                if final or transport is self._transports[0]:
                    self._failure = self._explain(f"failed to start: {_reason(error)}")
                if final:
                    break
        self.usable = False

    async def _serve(self) -> None:
        async with (
            Client(
                self._watched(self._transport),
                mode=self._transport.mode,
                client_info=CLIENT_INFO,
                message_handler=self._on_message,
                read_timeout_seconds=max(self._server.timeout, self._server.startup_timeout),
                # A result that strays from its schema still tells the model what happened.
                validate_tool_results=False,
                middleware=[drop_malformed_tools(self._server.name)],
                cache=None,
            ) as client,
            anyio.create_task_group() as tasks,
        ):
            self._on_listing(await read_listing(client))
            self._scope.deadline = math.inf
            self._client = client
            self._settled.set()
            tasks.start_soon(self._listen, client)
            while True:
                await self._stale.wait()
                await self._refresh(client)

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        """Stop when the server's stream ends, since the library does not report an idle death."""
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await sender.send(message)
            if self._client is not None and self.usable:
                log.warning("MCP server %r stopped. Its next call restarts it.", self._server.name)
                self.stop()

        with sender, receiver:
            async with (
                transport.streams() as (incoming, outgoing),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(relay, incoming)
                yield receiver, outgoing
                tasks.cancel_scope.cancel()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, LIST_CHANGES):
            self._stale.set()

    async def _listen(self, client: Client) -> None:
        """The stateless revision sends list changes only to those who subscribe."""
        offered = client.server_capabilities
        tools = bool(offered.tools and offered.tools.list_changed)
        resources = bool(offered.resources and offered.resources.list_changed)
        while client.protocol_version in MODERN_PROTOCOL_VERSIONS and (tools or resources):
            with suppress(Exception):  # Calls work without it, and report an outage themselves.
                async with client.listen(
                    tools_list_changed=tools, resources_list_changed=resources
                ) as changes:
                    self._stale.set()  # Changes made before the subscription are not replayed.
                    async for _ in changes:
                        self._stale.set()
            await anyio.sleep(RELISTEN_SECONDS)

    async def _refresh(self, client: Client) -> None:
        async with self._listing:
            if not self._stale.is_set():
                return
            self._stale.clear()
            try:
                self._on_listing(await read_listing(client))
            except asyncio.CancelledError:
                self._stale.set()
                raise
            except Exception as error:
                if not isinstance(error, ConnectionClosedError):
                    log.warning(self._explain(f"keeps its old tools: {_reason(error)}"))

    def _request_error(self, error: Exception) -> MCPError:
        if isinstance(error, SessionNotFoundError):
            return NotDelivered(self._explain("lost its session. The call did not run"))
        if isinstance(error, RequestTimeoutError):
            return OutcomeUnknown(
                self._explain("timed out. The call was cancelled, but may have run")
            )
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            what = f"cannot be reached: {_reason(error)}. The call did not run"
            return MCPError(self._explain(what))
        if isinstance(error, ConnectionClosedError):
            what = "was lost during the call, which may have run and was not sent again"
            return OutcomeUnknown(self._explain(what))
        what = f"failed the call: {_reason(error)}"
        return MCPError(self._explain(what, isinstance(self._transport, HTTPTransport)))

    def _explain(self, what: str, with_diagnostics: bool = True) -> str:
        server = self._server
        text = server.redact(f"MCP server {server.name!r} {what.rstrip('.')}.")
        # Hide secrets first: the cut could leave half of one.
        diagnostics = server.redact(self._transport.diagnostics()) if with_diagnostics else ""
        label = "\nIts output ends:\n" if isinstance(self._transport, StdioTransport) else " "
        return text + label + diagnostics[-DIAGNOSTIC_CHARACTERS:] if diagnostics else text


def _transports_for(address: StdioAddress | HTTPAddress) -> list[Transport]:
    """The transports to try, in order."""
    if isinstance(address, StdioAddress):
        # Some older servers exit when the first message is anything but the old handshake.
        return [StdioTransport(address, "auto"), StdioTransport(address, "legacy")]
    if address.transport:
        return [HTTPTransport(address, sse=address.transport == "sse")]
    return [HTTPTransport(address, sse=False), HTTPTransport(address, sse=True)]


def _leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _reason(error: BaseException) -> str:
    error = _leaf(error)
    if isinstance(error.__cause__, httpx2.RequestError | OAuthError):
        error = error.__cause__
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"no connection ({str(error) or 'timed out'}). Check its URL, and that it is running"
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.reason_phrase  # Its message quotes the URL, which may hold a key.
    return str(error) or type(error).__name__

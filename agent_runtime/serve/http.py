"""The Streamable HTTP transport: loopback only, and a client for each bearer token."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import ConfigError
from agent_runtime.serve import limits
from agent_runtime.serve.client import STOPPING, ClientState
from agent_runtime.serve.mcp.server import server_for
from agent_runtime.serve.service import SharedAgent
from agent_runtime.serve.tokens import digest, store_of

log = logging.getLogger("agent_runtime")

HOST, PATH = "127.0.0.1", "/mcp"
_LOCAL = [f"{host}{port}" for host in (HOST, "localhost", "[::1]") for port in ("", ":*")]
_LOCAL_ONLY = TransportSecurityMiddleware(
    TransportSecuritySettings(allowed_hosts=_LOCAL, allowed_origins=[f"http://{h}" for h in _LOCAL])
)


async def serve_http(
    service: SharedAgent, port: int, tokens: list[str], on_ready: Callable[[str], object] | None
) -> None:
    """Serve until cancelled."""
    router = TokenRouter()
    clients = {
        token: ClientState(service, digest(token), partial(_stored, token)) for token in tokens
    }
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        sessions = await stack.enter_async_context(AsyncExitStack())
        for token, client in clients.items():
            manager = StreamableHTTPSessionManager(
                server_for(client),
                max_request_body_size=limits.REQUEST_BYTES,
                max_sessions=limits.HTTP_SESSIONS,
            )
            router.apps[digest(token)] = manager.handle_request
            await sessions.enter_async_context(manager.run())
        web = _Web(router)
        serving = asyncio.create_task(web.serve([listener]))
        try:
            url = f"http://{HOST}:{listener.getsockname()[1]}{PATH}"
            log.info("Serving MCP at %s", url)
            if on_ready:
                on_ready(url)
            await asyncio.shield(serving)
        finally:
            # Requests get their answers, then streams end, and only then can connections close.
            router.stopping = True
            await asyncio.gather(*(client.close() for client in clients.values()))
            await asyncio.sleep(0.1)
            await sessions.aclose()
            web.should_exit = True
            await serving


class TokenRouter:
    """Checks a request before its body is read, and hands it to its token's client."""

    def __init__(self) -> None:
        self.apps: dict[str, ASGIApp] = {}
        """By the token's hash, so that the time of a look-up tells nothing about a token."""
        self.stopping = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = await self._route(Request(scope))
        await app(scope, receive, send)

    async def _route(self, request: Request) -> ASGIApp:
        if refusal := await _LOCAL_ONLY.validate_request(request):
            return refusal
        if request.scope["path"].rstrip("/") != PATH:
            return PlainTextResponse(f"The MCP endpoint is {PATH}.", 404)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        app = self.apps.get(digest(token.strip())) if scheme.lower() == "bearer" else None
        if app is None:
            hint = "Send one of the server's tokens, as `Authorization: Bearer TOKEN`."
            return PlainTextResponse(hint, 401, {"WWW-Authenticate": "Bearer"})
        return PlainTextResponse(STOPPING, 503) if self.stopping else app


class _Web(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                log_config=None,
                access_log=False,
                timeout_keep_alive=120,  # Longer than clients', so none sends into a closing one.
                timeout_graceful_shutdown=2,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals stay with the program that serves."""
        yield


def _listen(port: int) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise ConfigError(f"The port must be a number from 0 to 65535, not {port!r}.")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        raise ConfigError(f"Cannot listen on {HOST}:{port}: {why}. Choose another port.") from None
    # Connections inherit this. Without it, each reply waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _stored(token: str, name: str) -> Conversation:
    from agent_runtime.conversation.store import Conversations  # Not needed for the handshake.

    return Conversations(store_of(token)).open(name)

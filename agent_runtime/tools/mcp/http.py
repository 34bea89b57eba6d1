"""A server on the web, over Streamable HTTP or the older HTTP with SSE."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.oauth import BearerAuth, BrowserAuth, FileOAuthStore
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agent_runtime._utils.home import state_dir
from agent_runtime.tools.mcp.settings import MAX_MESSAGE_BYTES, HTTPAddress


class HTTPTransport:
    """Talks to a remote server, and keeps the last HTTP status for error messages."""

    def __init__(self, endpoint: HTTPAddress, sse: bool) -> None:
        self.mode = "legacy" if sse else "auto"
        self.session_lost = False
        self._endpoint = endpoint
        self._sse = sse
        self._status = 0
        self._events: httpx2.Response | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        url = self._endpoint.url
        client = httpx2.AsyncClient(
            headers={key: value.strip() for key, value in self._endpoint.headers.items()},
            auth=_auth(self._endpoint),
            # Requests have their own limits, and a stream of notifications may rightly be silent.
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._observe]},
        )
        if self._sse:
            async with sse_client(
                url,
                httpx_client_factory=lambda *_, **__: client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(
                    url,
                    http_client=client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams

    async def _observe(self, response: httpx2.Response) -> None:
        # The library hides the status, which is often all that explains a failure.
        request = response.request
        if request.method == "POST" or self._sse:
            self._status = response.status_code
        if self._sse and response.headers.get("content-type", "").startswith("text/event-stream"):
            self._events = response
        elif (
            self._events
            and request.method == "POST"
            and response.is_error
            and not self._retried(response)
        ):
            await self._events.aclose()  # Otherwise the refused call waits for an event.
        # The protocol says 404 for a forgotten session, but many servers say 400.
        if request.method == "POST" and "mcp-session-id" in request.headers:
            self.session_lost |= response.status_code in (400, 404)

    def _retried(self, response: httpx2.Response) -> bool:
        """Whether the auth handler will get a new token and send the request again."""
        return bool(self._endpoint.auth) and response.status_code in (401, 403)

    def diagnostics(self) -> str:
        if self._status in (401, 403) and not self._endpoint.auth:
            return (
                f"HTTP {self._status}. Check its token or headers, or sign in with "
                'auth="oauth" ("oauth": true in a config file).'
            )
        return f"HTTP {self._status}." if self._status >= 400 else ""

    def allows_fallback(self) -> bool:
        return self._status in (400, 404, 405)


def _auth(endpoint: HTTPAddress) -> httpx2.Auth | None:
    if endpoint.token:
        return BearerAuth(endpoint.token)
    if isinstance(endpoint.auth, str):
        store = FileOAuthStore(state_dir("oauth"), encryption_key=None)
        return BrowserAuth("agent-runtime", store=store)
    return endpoint.auth

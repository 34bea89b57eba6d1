"""`serve_mcp`: the life of a server, from its options to its clean-up."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypedDict, Unpack

from agent_runtime._utils.portal import Portal
from agent_runtime.errors import ConfigError
from agent_runtime.serve.service import AgentSource, SharedAgent
from agent_runtime.serve.tokens import checked, digest, made_token

DEFAULT_PORT = 8765
_START_ERROR_SECONDS = 1.5


class ServeOptions(TypedDict, total=False):
    """The options of `serve_mcp`, which `aserve_mcp` describes."""

    http: bool
    port: int | None
    tokens: Sequence[str] | None
    on_ready: Callable[[str], object] | None


def serve_mcp(agent: AgentSource, **options: Unpack[ServeOptions]) -> None:
    """Serve until stdin ends, or until Ctrl-C or SIGTERM. `aserve_mcp` has the options."""
    portal = Portal("agent-runtime-serve")
    try:
        with suppress(KeyboardInterrupt), _sigterm_interrupts():
            portal.run(aserve_mcp(agent, **options))
    finally:
        portal.stop()


async def aserve_mcp(
    agent: AgentSource,
    *,
    http: bool = False,
    port: int | None = None,
    tokens: Sequence[str] | None = None,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Serve until stdin ends or until cancelled, and then close the agent.

    `agent` may be a function that makes one, which the handshake does not wait for. With `http`,
    each of `tokens` is a client, and `on_ready` gets the URL once the port is open.
    """
    # The transports load here, as the MCP library is slow to import.
    if http:
        from agent_runtime.serve.http import serve_http

        tokens = [made_token()] if tokens is None else checked(tokens)
        port = DEFAULT_PORT if port is None else port
        service = SharedAgent(agent, [digest(token) for token in tokens])
        transport = serve_http(service, port, tokens, on_ready)
    elif port is not None or tokens is not None or on_ready:
        raise ConfigError("A port and tokens are for HTTP. Add --http, or http=True.")
    else:
        from agent_runtime.serve.mcp.stdio import serve_stdio

        service = SharedAgent(agent, ["stdio"])
        transport = serve_stdio(service)
    serving = asyncio.create_task(transport)  # First, so that it has stdout before any tool does.
    starting = asyncio.create_task(service.start())
    try:
        await asyncio.wait([serving, starting], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
            # With stdin at its end from the start, a faulty option should still be reported.
            await asyncio.wait([starting], timeout=_START_ERROR_SECONDS)
        if starting.done():
            starting.result()
        await asyncio.shield(serving)
    finally:
        for task in (serving, starting):
            task.cancel()
        await asyncio.gather(serving, starting, return_exceptions=True)
        await service.close()


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """Clients stop a server with SIGTERM, which by default would leave its containers behind."""
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

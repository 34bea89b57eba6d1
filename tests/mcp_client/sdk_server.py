"""A server on the official SDK. Arguments: stdio, or http|old-http|sse SOCKET_FD [TOKEN]."""

import asyncio
import base64
import hashlib
import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp_types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

server = MCPServer("test", log_level="ERROR")
READ_ONLY = ToolAnnotations(read_only_hint=True)
barrier = asyncio.Barrier(32)
states = {"started": asyncio.Event(), "cancelled": asyncio.Event()}


@server.tool()
async def echo(text: str) -> str:
    """Say it back."""
    return text


@server.tool(annotations=READ_ONLY)
async def meet(number: int) -> str:
    """Returns only once 32 calls are in flight together."""
    await barrier.wait()
    return str(number)


@server.tool(annotations=READ_ONLY)
async def hang() -> str:
    states["started"].set()
    try:
        await asyncio.Future()
    finally:
        states["cancelled"].set()


@server.tool(annotations=READ_ONLY)
async def until(state: str) -> str:
    await states[state].wait()
    states[state].clear()
    return state


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    await asyncio.sleep(0.05)
    return "counted"


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "grew"


@server.tool()
async def picture(size: int) -> Image:
    return Image(data=b"p" * size, format="png")


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def crash(journal: str) -> str:
    with Path(journal).open("a") as file:
        file.write("ran\n")
    os._exit(1)


@server.resource("note://hello", description="A greeting")
def hello() -> str:
    return "Hello"


@server.resource("note://people/{name}")
def person(name: str) -> str:
    return f"About {name}"


async def authorize(request, token):
    """The least of an OAuth server: discovery, registration, and a code checked by PKCE."""
    base, query = str(request.base_url).rstrip("/"), request.query_params
    match request.url.path:
        case "/.well-known/oauth-protected-resource/mcp":
            return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
        case "/.well-known/oauth-authorization-server":
            steps = {"authorization": "login", "token": "token", "registration": "register"}
            return JSONResponse(
                {f"{step}_endpoint": f"{base}/{path}" for step, path in steps.items()}
                | {"issuer": base, "response_types_supported": ["code"]}
                | {"code_challenge_methods_supported": ["S256"]}
            )
        case "/register":
            return JSONResponse({**await request.json(), "client_id": "client"}, 201)
        case "/login":
            answer = urlencode({"code": query["code_challenge"], "state": query["state"]})
            return RedirectResponse(f"{query['redirect_uri']}?{answer}", 302)
        case "/token":
            form = await request.form()
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") == form["code"]:
                return JSONResponse({"access_token": token, "token_type": "Bearer"})
    return Response(status_code=401)


def serve(transport, descriptor, token=None):
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        reply = app
        if scope["type"] == "http":
            request = Request(scope, receive)
            if token and request.headers.get("authorization") != f"Bearer {token}":
                reply = await authorize(request, token)
            elif transport == "old-http" and request.headers.get("mcp-method") == "server/discover":
                reply = Response(status_code=400)  # As servers from before that method answer.
        await reply(scope, receive, send)

    config = uvicorn.Config(guarded, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    server.run() if sys.argv[1] == "stdio" else serve(*sys.argv[1:])

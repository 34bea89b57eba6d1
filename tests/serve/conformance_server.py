"""The server for the MCP conformance suite, which cannot send a token, so one is added here."""

from agent_runtime import Agent
from agent_runtime.serve import serve_mcp
from agent_runtime.serve.http import TokenRouter
from tests.serve.support import ALICE, no_model


async def with_token(gate, scope, receive, send, call=TokenRouter.__call__):
    headers = [*scope["headers"], (b"authorization", f"Bearer {ALICE}".encode())]
    await call(gate, scope | {"headers": headers}, receive, send)


if __name__ == "__main__":
    TokenRouter.__call__ = with_token
    serve_mcp(Agent(no_model), http=True, port=0, tokens=[ALICE], on_ready=print)

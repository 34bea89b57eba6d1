"""An agent and its tools as an MCP server."""

from agent_runtime.serve.entry import aserve_mcp, serve_mcp

__all__ = ["aserve_mcp", "serve_mcp"]

"""The MCP client. The `mcp` library is slow to import, so it loads only when a server opens."""

from agent_runtime.tools.mcp.settings import Progress
from agent_runtime.tools.mcp.source import MCP

__all__ = ["MCP", "Progress"]

"""An agent as an MCP server."""

"""The MCP protocol: its three tools, their results, and the stdio transport."""

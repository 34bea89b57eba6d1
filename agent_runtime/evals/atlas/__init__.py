"""Tasks in MCP Atlas's shape: an agent answers with the tools enabled, and a judge scores it."""

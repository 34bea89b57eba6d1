"""`agent-runtime tools`."""

from argparse import Namespace

from agent_runtime.cli.setup import tools_from
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import ConfigError
from agent_runtime.models.load import tool_counter
from agent_runtime.tools.registry import ToolRegistry


def main(args: Namespace, terminal: Terminal) -> int:
    tools = ToolRegistry(tools_from(args)).snapshot()
    if not tools:
        raise ConfigError("There are no tools to show. Add --tools, --mcp or --sandbox.")
    if args.query:
        from agent_runtime.tools.index import ToolIndex

        tools = ToolIndex(tools, args.embedder).search(args.query, args.k)
    count = tool_counter(args.model, args.dialect)
    rows = [{"name": t.name, "tokens": count(t), "description": t.description} for t in tools]
    terminal.report(
        [row | {"parameters": t.parameters} for row, t in zip(rows, tools, strict=True)],
        [("Tool", "Tokens", "Description"), *(list(row.values()) for row in rows)],
    )
    return 0

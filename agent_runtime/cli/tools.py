"""`agent-runtime tools`."""

import gc

import click

from agent_runtime.cli.setup import MODEL, TOOLS, Args, command, positive, tools_from
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import ConfigError


@command(TOOLS, MODEL)
@click.argument("query", required=False)
@click.option("-k", type=positive, default=10, help="How many tools to show for a query.")
def tools(args: Args, terminal: Terminal) -> None:
    """List or search the tools, with their prompt tokens."""
    gc.set_threshold(50_000)  # Fewer collections make the imports faster.
    from agent_runtime.models.load import tool_counter
    from agent_runtime.tools.registry import ToolRegistry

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

"""Lists a server's tools and resources."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from mcp.shared.exceptions import MCPError as ProtocolError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from agent_runtime.errors import MCPError
from agent_runtime.messages import encodable

MAX_PAGES = 10_000

log = logging.getLogger("agent_runtime")


@dataclass(frozen=True)
class ServerListing:
    """A server's tools, whether it has resources, and its guidance on using them."""

    tools: list[types.Tool]
    has_resources: bool
    instructions: str


async def read_listing(client: Client) -> ServerListing:
    tools = [
        tool
        for tool in await _pages(client.list_tools, "tools")
        # This client has no task support, so every call of such a tool would fail.
        if not (tool.execution and tool.execution.task_support == "required")
    ]
    # Many servers declare resources and have none: those should cost the model no tokens.
    has_resources = False
    if client.server_capabilities.resources:
        try:
            page = await client.list_resources()
            has_resources = bool(page.resources or page.next_cursor or await _templates(client))
        except (ProtocolError, ValueError):
            has_resources = False  # Its tools are still good.
    return ServerListing(tools, has_resources, encodable(client.instructions or "").strip())


def drop_malformed_tools(server: str) -> Callable[..., Awaitable[dict[str, Any]]]:
    """Middleware, without which the library refuses a whole page for one bad definition."""
    reported: set[str] = set()

    def well_formed(tool: object, page: dict[str, Any], version: str) -> bool:
        try:
            validate_server_result("tools/list", version, {**page, "tools": [tool]})
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"][:1] != ("tools",):
                raise
            name = tool.get("name") if isinstance(tool, dict) else None
            where = ".".join(map(str, first["loc"][2:]))
            problem = f"MCP server {server!r}: tool {name!r} is left out. {where}: {first['msg']}."
            if problem not in reported:
                reported.add(problem)
                log.warning(problem)
            return False
        return True

    async def middleware(
        message: Any, call_next: Callable[[Any], Awaitable[Any]]
    ) -> dict[str, Any]:
        page: dict[str, Any] = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        version = message.context.protocol_version
        return {**page, "tools": [t for t in page["tools"] if well_formed(t, page, version)]}

    return middleware


async def list_resources(client: Client) -> str:
    entries = [(item.uri, item) for item in await _pages(client.list_resources, "resources")]
    entries += [(item.uri_template, item) for item in await _templates(client)]
    return "\n".join(f"{uri}: {item.description or item.name}" for uri, item in entries)


async def _templates(client: Client) -> list[Any]:
    return await _pages(client.list_resource_templates, "resource_templates")


async def _pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """Follow the cursors until a page has none. The spec makes an empty string a valid cursor.

    Some older servers end a list with one, and then refuse it or start again from the first page.
    """
    items: list[Any] = []
    seen: set[str] = set()
    cursor = None
    while len(seen) < MAX_PAGES:
        try:
            page = await fetch(cursor=cursor)
        except ProtocolError as error:
            if cursor == "" and not isinstance(error, ConnectionClosedError | RequestTimeoutError):
                return items
            if cursor is None and error.code == types.METHOD_NOT_FOUND:
                return []
            raise
        content = repr((getattr(page, field), page.next_cursor))
        if content in seen:
            if cursor == "":
                return items
            raise MCPError(f"its list of {field} repeats a page")
        seen.add(content)
        items += getattr(page, field)
        if (cursor := page.next_cursor) is None:
            return items
    raise MCPError(f"its list of {field} has more than {MAX_PAGES} pages")

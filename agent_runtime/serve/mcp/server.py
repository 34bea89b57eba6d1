"""The MCP server of one client. Each has its own, so no request can reach another's state."""

from functools import cache
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server import Server
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError
from pydantic_core import to_json

from agent_runtime.errors import AgentRuntimeError, ToolError
from agent_runtime.serve.client import ClientState
from agent_runtime.serve.mcp import results
from agent_runtime.serve.mcp.exchange import Answer, Context, RequestChannel
from agent_runtime.serve.mcp.tools import TOOLS, SearchTools, ToolRequest
from agent_runtime.tools.schema import inline_references

_INSTRUCTIONS = (
    "This server has more tools than it lists. Find them with search_tools and run them with "
    "call_tools, or hand a whole task to run_agent."
)
_MAX_FAULTS = 5


def server_for(client: ClientState) -> Server[Any]:
    parked: dict[str, RequestChannel] = {}

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(name) for name in TOOLS])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Answer:
        try:
            if params.request_state is not None:
                return await _waiting(parked, params).resume(context, params.input_responses or {})
            request, exchange = _read(params), RequestChannel(context, params, parked)
            size = len(to_json(params.arguments))
            return await exchange.begin(client.start(_work(request, client, exchange), size))
        except AgentRuntimeError as error:
            return results.of_error(error)

    return Server(
        "agent-runtime",
        version=version("agent-runtime"),
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda name: _listed(name).input_schema if name in TOOLS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _work(
    request: ToolRequest, client: ClientState, exchange: RequestChannel
) -> types.CallToolResult:
    await client.service.ready()
    return await request.run(client, exchange)


@cache
def _listed(name: str) -> types.Tool:
    schema = inline_references(TOOLS[name].model_json_schema())
    return types.Tool(
        name=name,
        description=schema.pop("description"),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=TOOLS[name] is SearchTools),
    )


def _read(params: types.CallToolRequestParams) -> ToolRequest:
    if params.name not in TOOLS:
        raise MCPError(
            types.INVALID_PARAMS,
            f"Unknown tool {params.name!r:.80}. There are {', '.join(TOOLS)}.",
        )
    try:
        return TOOLS[params.name].model_validate(params.arguments or {})
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])):.80}: {fault['msg']}"
            for fault in error.errors()[:_MAX_FAULTS]
        )
        raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from None


def _waiting(
    parked: dict[str, RequestChannel], params: types.CallToolRequestParams
) -> RequestChannel:
    exchange = parked.get(params.request_state or "")
    if exchange is None or not exchange.repeats(params):
        raise MCPError(
            types.INVALID_PARAMS,
            "This requestState has expired, was used already, or belongs to another request.",
        )
    return exchange

"""The three tools that a client sees. Each class's docstring is its description."""

from abc import abstractmethod
from contextlib import aclosing
from typing import Annotated, Any

import mcp_types as types
from pydantic import BaseModel, ConfigDict, Field

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.events import Done
from agent_runtime.messages import Call
from agent_runtime.models.model import MAX_CALLS
from agent_runtime.run.approval import ApprovalHook
from agent_runtime.run.executor import ToolExecutor
from agent_runtime.run.hooks import HookChain
from agent_runtime.run.streams import from_any_thread
from agent_runtime.run.tracing import TracingHook
from agent_runtime.run_context import Approver, RunContext
from agent_runtime.serve.client import ClientState
from agent_runtime.serve.mcp import results
from agent_runtime.serve.mcp.exchange import RequestChannel
from agent_runtime.tools.schema import argument_fault, coerce_arguments

_OVERTAKEN = "Stopped before calls that need approval: a later task took over this conversation."

ConversationName = Annotated[
    str | None,
    Field(
        max_length=200,
        description="Any name. Requests that give the same name share one sandbox, and run_agent "
        "remembers its earlier tasks there. Without it, nothing is kept.",
    ),
]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ToolRequest(_Closed):
    """The validated arguments of one of the server's tools, and what it does with them."""

    @abstractmethod
    async def run(self, client: ClientState, exchange: RequestChannel) -> types.CallToolResult: ...


class RunAgent(ToolRequest):
    """Hand a whole task to the local agent, which uses its own model and tools, and answers."""

    prompt: str = Field(min_length=1, description="The task, with all that the agent must know.")
    conversation: ConversationName = None

    async def run(self, client: ClientState, exchange: RequestChannel) -> types.CallToolResult:
        agent = client.service.agent
        async with client.conversation(self.conversation) as conversation:
            exchange.tell("Starting the agent")
            async with aclosing(
                agent.astream(self.prompt, conversation=conversation, cache_scope=client.scope)
            ) as events:
                async for event in events:
                    exchange.show(event)
            assert isinstance(event, Done)
            result = event.result
            files = [result.files]  # A resumed run gives only those made since it paused.
            while result.pending and exchange.can_ask:
                try:
                    decisions = await exchange.ask(result.pending)
                    if decisions.keys() != {call.id for call in conversation.pending}:
                        raise AgentRuntimeError(_OVERTAKEN)
                except AgentRuntimeError as error:
                    return results.of_error(
                        error, [c for c in result.calls if c.status not in ("waiting", "held")]
                    )
                result = await agent.aresume(conversation, decisions, on_event=exchange.show)
                files.append(result.files)
        return results.of_run(result, files, exchange.notice)


class SearchTools(ToolRequest):
    """Find this server's tools for a need, best first, with the parameters for call_tools."""

    query: str = Field(description="What you want to do, in plain words.")

    async def run(self, client: ClientState, exchange: RequestChannel) -> types.CallToolResult:
        async with client.slots:
            return results.of_search(await client.service.search(self.query))


class RequestedCall(_Closed):
    """One call."""

    name: str = Field(max_length=1024, description="A name that search_tools gave.")
    arguments: dict[str, Any] = Field(default_factory=dict)


class CallTools(ToolRequest):
    """Run up to 32 tools that search_tools found, all at once. Results keep the calls' order."""

    calls: list[RequestedCall] = Field(min_length=1, max_length=MAX_CALLS)
    conversation: ConversationName = None

    async def run(self, client: ClientState, exchange: RequestChannel) -> types.CallToolResult:
        calls = [Call(c.name, c.arguments, id=f"call_{n}") for n, c in enumerate(self.calls, 1)]
        approve = await _approver(calls, client, exchange)
        async with client.conversation(self.conversation) as conversation:
            run = RunContext(
                conversation.session,
                cache_scope=client.scope,
                emit=from_any_thread(exchange.show),
                approve=approve,
            )
            find, tracing = client.service.find, TracingHook("", conversation.id)
            hooks = HookChain([*client.service.agent.hooks, ApprovalHook(find), tracing])
            executor = ToolExecutor(find, run, hooks)
            try:
                for call in calls:
                    executor.start(call)
                await executor.wait()
            finally:
                await executor.cancel()
        return results.of_calls(executor.calls, exchange.notice)


async def _approver(
    calls: list[Call], client: ClientState, exchange: RequestChannel
) -> Approver | None:
    """The user is asked about all calls before any runs, as clients allow only a few rounds."""
    if (own := client.service.agent.approve) is not None or not exchange.can_ask:
        return own
    guarded = [
        call
        for call in calls
        if (tool := client.service.find(call.name))
        and tool.needs_approval
        and not argument_fault(tool.parameters, coerce_arguments(tool.parameters, call.arguments))
    ]
    decisions = await exchange.ask(guarded) if guarded else {}
    # A tool with `needs_approval=None` asks only an `approve` that the agent's owner gave.
    optional = {c.id for c in calls if (t := client.service.find(c.name)) and not t.needs_approval}
    return lambda call: decisions.get(call.id, call.id in optional)


TOOLS: dict[str, type[ToolRequest]] = {
    "run_agent": RunAgent,
    "search_tools": SearchTools,
    "call_tools": CallTools,
}

"""What a client hears during a request: progress, and questions for the user.

The handshake revisions of MCP let a server ask in the middle of a request. From 2026-07-28 it
answers with its questions instead, and the client sends the request again with the replies. So the
work is a task of its own, which those requests follow in turn, and nothing runs twice.
"""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import mcp_types as types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agent_runtime import events
from agent_runtime.errors import AgentRuntimeError
from agent_runtime.messages import Call, encodable
from agent_runtime.serve import limits
from agent_runtime.serve.client import STOPPING

Context = ServerRequestContext[Any, Any]
Answer = types.CallToolResult | types.InputRequiredResult
Replies = Mapping[str, object]

HEARTBEAT_SECONDS = 5.0
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}


class RequestChannel:
    """Sends one request's progress and approval questions to its client.

    `parked` holds the client's requests that wait for it to come back with replies.
    """

    _work: asyncio.Task[types.CallToolResult]
    _replies: asyncio.Future[Replies]

    def __init__(
        self,
        context: Context,
        params: types.CallToolRequestParams,
        parked: dict[str, "RequestChannel"],
    ) -> None:
        self._context, self._parked = context, parked
        self._request = params.name, params.arguments
        self._outbox = asyncio.Queue[str | types.InputRequiredResult | None]()
        self._status, self._reports = "Working", 0
        self._notices: dict[str, None] = {}

    async def begin(self, work: asyncio.Task[types.CallToolResult]) -> Answer:
        self._work = work
        work.add_done_callback(self._ended)
        return await self._follow()

    def repeats(self, params: types.CallToolRequestParams) -> bool:
        return self._request == (params.name, params.arguments) and not self._replies.done()

    async def resume(self, context: Context, replies: Replies) -> Answer:
        self._context = context
        self._replies.set_result(replies)
        return await self._follow()

    def tell(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._outbox.put_nowait(status)

    def show(self, event: events.Event) -> None:
        match event:
            case events.Prefill(done, total):
                self.tell(f"Reading the prompt: {done:,} of {total:,} tokens")
            case events.Text():
                self.tell("Writing")
            case events.CallStart(call):
                self.tell(f"Calling {call.name}")
            case events.CallEnd(call):
                self.tell(f"{call.name} {'is done' if call.error is None else 'failed'}")
            case events.Notice(text):
                self._notices[text] = None
                self.tell(text)

    @property
    def notice(self) -> str:
        """The request's notices so far, for its result, since a client may ignore progress."""
        return "\n".join(self._notices)

    @property
    def can_ask(self) -> bool:
        capabilities = self._context.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        return modes is not None and (modes.form is not None or modes.url is None)

    async def ask(self, calls: Iterable[Call]) -> dict[str, bool]:
        """The user's decisions, by call id."""
        # As repr, so that no argument can hide a character or pass for the question's own words.
        questions = {call.id: f"Run {call.name!r} with {call.arguments!r}?" for call in calls}
        stateless = self._context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.tell("Waiting for approval")
        try:
            async with asyncio.timeout(limits.APPROVAL_SECONDS):
                replies = await (self._ask_by_result if stateless else self._ask_now)(questions)
        except (TimeoutError, MCPError) as error:
            why = str(error) or f"no reply came in {limits.APPROVAL_SECONDS:g} s"
            raise AgentRuntimeError(f"Stopped before calls that need approval: {why}.") from None
        self.tell("Working")
        return {id: _approves(replies[id]) for id in questions}

    async def _ask_now(self, questions: dict[str, str]) -> Replies:
        session, request = self._context.session, self._context.request_id
        return {id: await session.elicit_form(q, _FORM, request) for id, q in questions.items()}

    async def _ask_by_result(self, questions: dict[str, str]) -> Replies:
        replies: dict[str, object] = {}
        while missing := {id: _form(q) for id, q in questions.items() if id not in replies}:
            state = secrets.token_urlsafe(24)
            self._parked[state], self._replies = self, asyncio.Future()
            self._outbox.put_nowait(
                types.InputRequiredResult(input_requests=missing, request_state=state)
            )
            try:
                given = await self._replies
            finally:
                del self._parked[state]
            replies |= {id: given[id] for id in missing if id in given}
        return replies

    async def _follow(self) -> Answer:
        """Report progress until the work ends or asks. Cancelling this cancels the work."""
        try:
            while isinstance(item := await self._next(), str):
                self._reports += 1
                await self._context.session.report_progress(self._reports, None, encodable(item))
        except BaseException:
            self._work.cancel()
            raise
        if item is None and self._work.cancelled():
            raise AgentRuntimeError(STOPPING)
        return item or self._work.result()

    async def _next(self) -> str | types.InputRequiredResult | None:
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                return await self._outbox.get()
        except TimeoutError:
            return self._status  # Clients give up on a request that stays silent.

    def _ended(self, work: asyncio.Task[types.CallToolResult]) -> None:
        if not work.cancelled():
            work.exception()  # Or asyncio logs the error of work that its client has left.
        self._outbox.put_nowait(None)


def _form(question: str) -> types.InputRequest:
    params = types.ElicitRequestFormParams(message=question, requested_schema=_FORM)
    return types.ElicitRequest(params=params)


def _approves(reply: object) -> bool:
    if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
        return False
    return (reply.content or {}).get("approve") is True

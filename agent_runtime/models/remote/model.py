"""`ServerModel`: the `Model` protocol over a server's chat completions."""

import asyncio
import copy
import json
import logging
import re
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Self

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import AssistantMessage, Prompt, ToolCall, ToolDefinition, Usage
from agent_runtime.models.formats import DIALECTS, pick_dialect
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.generic import Generic
from agent_runtime.models.model import AnswerFormat, GenerationParams, Listener, ModelResponse
from agent_runtime.models.profile import ProfileOverride, overridden, profile_for
from agent_runtime.models.remote.connection import (
    Body,
    HTTPClient,
    ServerOverflow,
    Unavailable,
    UnparsedCall,
)
from agent_runtime.models.remote.counting import TokenCounter, estimate
from agent_runtime.models.remote.options import ServerOptions
from agent_runtime.models.remote.quoting import Quoter
from agent_runtime.models.remote.reply import ReplyParser
from agent_runtime.models.remote.requests import RequestBuilder
from agent_runtime.models.remote.servers import OpenAIServer, discover
from agent_runtime.run_context import NO_RUN, Priority, RunContext
from agent_runtime.tools.schema import argument_fault

log = logging.getLogger("agent_runtime")

GENERIC = DIALECTS["generic"]
_ASSUMED_CONTEXT = 8192
_ABOUT_MAX_TOKENS = re.compile(r"max_(new_|completion_|output_)?tokens")
_SPARE_TOKENS = 8  # Servers keep the context's last few tokens for themselves.


class ServerModel:
    """A model on a server with OpenAI's chat completions. `load_model` returns one for a URL."""

    def __init__(self, url: str, options: ServerOptions) -> None:
        self._client = HTTPClient(url, options)
        self.server = server = discover(self._client, options.served_name)
        server.inspect_template(options.think)
        self.name, self.url, self.price = server.model, self._client.root, options.prices.cost
        self.takes = server.takes if options.takes is None else frozenset(options.takes)
        self.dialect = _dialect(server, options)
        self.profile = (
            self.dialect.profile if self.dialect else profile_for(server.model, server.template)
        )
        _set_context_limit(server, options.context_limit)
        self._limit_is_ours = options.context_limit is not None
        self._requests = RequestBuilder(server, self.dialect, options, Quoter(server.template))
        self._tokens = TokenCounter(self._requests)
        self._batch_slots = threading.Semaphore(max(server.slots - 1, 1))
        self._seconds_a_token: float | None = None

    def __repr__(self) -> str:
        return f"ServerModel({self.url!r}, served_name={self.name!r})"

    @property
    def context_limit(self) -> int:
        return self.server.context_limit or _ASSUMED_CONTEXT

    @property
    def context_tokens(self) -> int:
        return min(self.server.context_tokens, self.context_limit * 3 // 4)

    def with_profile(self, override: ProfileOverride) -> Self:
        other = copy.copy(self)
        other.profile = overridden(self.profile, override)
        other.dialect = self.dialect and self.dialect.with_profile(other.profile)
        other._requests = replace(self._requests, dialect=other.dialect)
        other._tokens = TokenCounter(other._requests)
        return other

    def count(self, prompt: Prompt) -> int:
        return self._tokens.count(prompt)

    def render(self, prompt: Prompt) -> str:
        return json.dumps(self._requests.prompt_fields(prompt), ensure_ascii=False, indent=1)

    def count_tool(self, tool: ToolDefinition) -> int:
        return self._tokens.scaled(estimate((self.dialect or GENERIC).write_tool(tool)))

    def reading_seconds(self, tokens: int) -> float | None:
        return None if self._seconds_a_token is None else tokens * self._seconds_a_token

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        async with self._admitted(run.priority):
            answer = params.answer
            if answer:  # One that the server cannot enforce is refused before any call runs.
                self._requests.answer_constraint(answer, params.summarising)
            # A constraint on the answer would rule out calls, so the model first writes freely.
            free = bool(answer and params.tools and not self._requests.covers_both(answer))
            first = replace(params, answer=None) if free else params
            turn = await self._request(prompt, first, listen, run, hold_text=free)
            if not (answer and free) or turn.reply.calls or turn.cut_off or turn.declined:
                return turn
            if _fits(turn.reply.text, answer):
                listen(Text(turn.reply.text))
                return turn
            last = replace(params, tools=(), must_call=False)
            if params.max_tokens:  # The second request's prompt must be paid for too.
                left = params.max_tokens - turn.usage.output_tokens - turn.usage.input_tokens
                if left < 1:
                    return replace(turn, cut_off=True)
                last = replace(last, max_tokens=left)
            second = await self._request(prompt, last, listen, run, hold_text=False)
            return replace(second, usage=turn.usage + second.usage)

    @asynccontextmanager
    async def _admitted(self, priority: Priority) -> AsyncIterator[None]:
        """Keep one slot free of batch turns. They poll, since they run on many event loops."""
        batch = priority == "batch"
        while batch and not self._batch_slots.acquire(blocking=False):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        try:
            yield
        finally:
            if batch:
                self._batch_slots.release()

    async def _request(
        self,
        prompt: Prompt,
        params: GenerationParams,
        listen: Listener,
        run: RunContext,
        *,
        hold_text: bool,
    ) -> ModelResponse:
        server, requests = self.server, self._requests
        must_call = params.must_call and bool(params.tools)
        if must_call and not server.has_tool_choice:  # Only a schema can make it call.
            requests = replace(requests, dialect=self.dialect or GENERIC)
        server.has_scoped_prompts |= run.cache_scope is not None
        # Hits in a cache that scopes share would show how much of another's prompt matches.
        hide_cache = server.has_scoped_prompts and not server.has_cache_salt

        def relay(update: Prefill | Text | Thought | ToolCall) -> None:
            if not (hide_cache and isinstance(update, Prefill)):
                listen(update)

        def new_reply() -> ReplyParser:
            opened = server.opens_thought
            reply = ReplyParser(
                requests.dialect,
                params,
                relay,
                hold_text=hold_text,
                # A constraint leaves no room for a thought, unless the server ignores it.
                opens_thought=None if params.answer and opened else opened,
            )
            if requests.calls_as_json(params):
                reply.open_calls()
            return reply

        body = await in_thread(lambda: requests.body(prompt, params, run.cache_scope))
        size = await in_thread(lambda: self.count(prompt))
        reply = await self._complete(body, size, params, new_reply, run)
        if reply.reason == "content_filter" and not reply.calls:
            raise ModelError(
                f"The content filter of {self.url} stopped the reply. Reword the task."
            )
        if must_call and not reply.calls and reply.reason != "length":
            raise ModelError(f"{self.url} made no call, though one was required. Check its flags.")
        if reply.reason == "max_calls":
            run.notify(
                f"The model wrote more than {params.max_calls} calls in one turn. The rest did not "
                "run, and it was asked to write them again."
            )
        usage = await in_thread(lambda: self._account(prompt, body, reply, run))
        if hide_cache:
            usage = replace(usage, cached_tokens=0)
        return ModelResponse(
            AssistantMessage(reply.text, tuple(reply.calls), thought=reply.thought),
            replace(usage, cost=self.price(usage)),
            cut_off=reply.reason == "length",
            declined=reply.declined,
        )

    async def _complete(
        self,
        body: Body,
        size: int,
        params: GenerationParams,
        new_reply: Callable[[], ReplyParser],
        run: RunContext,
    ) -> ReplyParser:
        """Send the request, and again while nothing of its reply has been passed on."""
        server, attempts = self.server, count()
        self._check_room(size)
        size = await server.measure(body, size)
        room = self._check_room(size)
        most = params.max_tokens or room
        if server.context_limit:
            most = min(most, room)
        wanted = params.max_tokens or server.overruns_context or self._limit_is_ours
        cap = {"max_tokens": most} if wanted and server.takes_max_tokens else {}
        refused = False
        while True:
            reply = new_reply()
            try:
                await self._receive(body | cap, reply, most, params, run)
            except Unavailable as error:
                if reply.started:
                    raise
                await asyncio.sleep(self._client.backoff(error, next(attempts)))
            except ModelError as error:
                if isinstance(error, ServerOverflow):
                    self._lower_limit(error.limit)
                    # Some servers count `max_tokens` as part of the request.
                    blamed = size < self.context_limit
                else:
                    blamed = bool(_ABOUT_MAX_TOKENS.search(str(error)))
                if not (blamed and cap) or reply.output or server.overruns_context:
                    raise
                cap, refused = {}, not getattr(error, "limit", None)
            else:
                server.takes_max_tokens &= not refused
                return reply

    async def _receive(
        self, body: Body, reply: ReplyParser, most: int, params: GenerationParams, run: RunContext
    ) -> None:
        """Read one stream to its end, and finish `reply` unless the request failed."""
        try:
            await self._read(body, reply, most)
            if reply.reason is None:
                broke = f"{self.url} broke off its reply. See the server's log."
                if self.server.hides_parser_errors and params.tools and reply.output:
                    raise UnparsedCall(broke)
                raise Unavailable(broke)
        except ModelError as error:
            if reply.reason is None:  # Otherwise only the usage is missing.
                if not (reply.calls or (isinstance(error, UnparsedCall) and params.tools)):
                    raise
                run.notify(f"The model's turn ended early, and it was told so. {error}")
                reply.finish(str(error).replace(self.url, "The server"))
                return
        reply.finish()

    async def _read(self, body: Body, reply: ReplyParser, most: int) -> None:
        seconds, now = self._client.timeout, asyncio.get_running_loop().time
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                aclosing(self._client.stream(body)) as chunks,
            ):
                async for chunk in chunks:
                    if reply.add(chunk):
                        deadline.reschedule(now() + seconds)
                    if reply.reason is None and reply.has_passed(most):
                        reply.reason = "length"
                        return
                    if reply.reason == "max_calls":
                        return
        except TimeoutError:
            raise self._client.timed_out() from None

    def _account(self, prompt: Prompt, body: Body, reply: ReplyParser, run: RunContext) -> Usage:
        """The turn's usage. Also keeps what the reply showed about the server."""
        server, read = self.server, reply.reported.prompt_tokens or 0
        server.reasoning_field = server.reasoning_field or reply.reasoning_field
        if reply.began_in_thought:
            server.opens_thought = True
        if reply.timings.prompt_n >= 32:
            self._seconds_a_token = reply.timings.prompt_ms / reply.timings.prompt_n / 1000
        if self._tokens.was_truncated(prompt, body, read):
            self._lower_limit(read)
            run.notify(
                f"{self.url} read only {read:,} tokens of the prompt, so this turn may have missed "
                "something. Later prompts will be kept within that size."
            )
        return self._tokens.usage(prompt, reply.reported, reply.output)

    def _lower_limit(self, limit: int | None) -> None:
        if limit and limit <= self.context_limit:
            self.server.context_limit = limit

    def _check_room(self, size: int) -> int:
        """How many tokens are left to write after a prompt of this size."""
        room = self.context_limit - size - _SPARE_TOKENS
        if room < 1:
            raise ContextOverflow(
                f"The prompt has {size:,} tokens, and the context of {self.name} is "
                f"{self.context_limit:,}. Shorten it, or raise the server's context."
            )
        return room


def _dialect(server: OpenAIServer, options: ServerOptions) -> CallFormat | None:
    dialect = None
    if options.dialect:
        dialect = pick_dialect(options.dialect, server.template)
        if not isinstance(dialect, Generic):
            raise ConfigError(
                "A server's dialect is 'generic' or 'smollm2'. Leave it out for any other family, "
                "whose calls the server reads itself."
            )
    elif not server.parses_calls:
        smol = DIALECTS["smollm2"]
        known = smol.recognises(server.template) or smol.name in server.model.lower()
        dialect = pick_dialect(smol.name if known else "generic", "")
    if options.think and (dialect or not server.thinking(True)):
        raise ConfigError(
            "think needs llama-server, vLLM, SGLang or Ollama, and a model whose calls the server "
            "reads itself. Leave it off."
        )
    return dialect


def _set_context_limit(server: OpenAIServer, stated: int | None) -> None:
    if stated and server.context_limit and stated > server.context_limit:
        raise ConfigError(
            f"context_limit is {stated:,}, but the server gives {server.context_limit:,}. "
            "Raise it there."
        )
    if not (stated or server.context_limit):
        log.warning("The server gives no context_limit, so it is taken as %d.", _ASSUMED_CONTEXT)
    server.context_limit = stated or server.context_limit


def _fits(text: str, answer: AnswerFormat) -> bool:
    try:
        return answer.kind == "json" and not argument_fault(answer.source, json.loads(text))
    except (ValueError, RecursionError):
        return False

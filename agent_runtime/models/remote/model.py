"""`ServerModel`: the `Model` protocol over a server's chat completions."""

import asyncio
import copy
import json
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Self

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.events import Text
from agent_runtime.messages import AssistantMessage, Prompt, ToolDefinition
from agent_runtime.models.formats import DIALECTS, pick_dialect
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.generic import Generic
from agent_runtime.models.model import AnswerFormat, GenerationParams, Listener, ModelResponse
from agent_runtime.models.profile import ProfileOverride, overridden, profile_for
from agent_runtime.models.remote.connection import Connection, Unavailable
from agent_runtime.models.remote.counting import Tokens, estimate
from agent_runtime.models.remote.discovery import Server, discover
from agent_runtime.models.remote.options import ServerOptions
from agent_runtime.models.remote.quoting import Quoter
from agent_runtime.models.remote.reply import Incoming
from agent_runtime.models.remote.requests import GENERIC, Body, Requests
from agent_runtime.run_context import NO_RUN, Priority, RunContext
from agent_runtime.tools.schema import argument_fault

log = logging.getLogger("agent_runtime")

_ASSUMED_CONTEXT = 8192
_SPARE_TOKENS = 8  # Servers keep the context's last few tokens for themselves.


class ServerModel:
    def __init__(self, url: str, options: ServerOptions) -> None:
        self._connection = Connection(url, options)
        self.server = server = discover(self._connection, options.served_name)
        self.name, self.url, self.price = server.model, self._connection.root, options.prices.cost
        self.takes = server.takes if options.takes is None else frozenset(options.takes)
        self.dialect = _dialect(server, options)
        self.profile = (
            self.dialect.profile if self.dialect else profile_for(server.model, server.template)
        )
        self.context_limit = _context_limit(server, options.context_limit)
        roomy = server.kind not in ("llama-server", "Ollama")
        self.context_tokens = min(32768 if roomy else 8192, self.context_limit * 3 // 4)
        # The rest may write past the context, and forget its start.
        self._stops_itself = roomy and server.context_limit in (None, self.context_limit)
        self._requests = Requests(server, self.dialect, options, Quoter(server.template))
        self._tokens = Tokens(self._connection, self._requests)
        self._batch_slots = threading.Semaphore(max(server.slots - 1, 1))
        self._seconds_a_token: float | None = None

    def __repr__(self) -> str:
        return f"ServerModel({self.url!r}, served_name={self.name!r})"

    def with_profile(self, override: ProfileOverride) -> Self:
        other = copy.copy(self)
        other.profile = overridden(self.profile, override)
        other.dialect = self.dialect and self.dialect.with_profile(other.profile)
        other._requests = replace(self._requests, dialect=other.dialect)
        other._tokens = Tokens(self._connection, other._requests)
        return other

    def count(self, prompt: Prompt) -> int:
        return self._tokens.count(prompt)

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
                self._requests.constraint(answer, params.summarising)
            # A constraint on the answer would rule out calls, so the model first writes freely.
            free = bool(answer and params.tools and not self._requests.covers_both(answer))
            first = replace(params, answer=None) if free else params
            turn = await self._request(prompt, first, listen, hold_text=free)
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
            second = await self._request(prompt, last, listen, hold_text=False)
            return replace(second, usage=turn.usage + second.usage)

    @asynccontextmanager
    async def _admitted(self, priority: Priority) -> AsyncIterator[None]:
        """Batch turns leave a slot of the server free. They come from many loops, so they poll."""
        batch = priority == "batch"
        while batch and not self._batch_slots.acquire(blocking=False):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        try:
            yield
        finally:
            if batch:
                self._batch_slots.release()

    async def _request(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, *, hold_text: bool
    ) -> ModelResponse:
        requests, must_call = self._requests, params.must_call and bool(params.tools)
        if must_call and self.server.kind == "Ollama":  # Only a schema can make it call.
            requests = replace(requests, dialect=self.dialect or GENERIC)
        body = await in_thread(lambda: requests.body(prompt, params, self._room(prompt, params)))
        for attempt in count():
            reply = Incoming(requests.dialect, params, listen, hold_text=hold_text)
            if requests.calls_as_json(params):
                reply.write(GENERIC.opener)
            try:
                await self._receive(body, reply)
                break
            except Unavailable as error:
                if reply.started:
                    raise
                await asyncio.sleep(self._connection.backoff(error, attempt))
        reply.finish()
        if reply.reason == "content_filter" and not reply.calls:
            raise ModelError(
                f"The content filter of {self.url} stopped the reply. Reword the task."
            )
        if must_call and not reply.calls and reply.reason != "length":
            raise ModelError(f"{self.url} made no call, though one was required. Check its flags.")
        if reply.timings.prompt_n >= 32:
            self._seconds_a_token = reply.timings.prompt_ms / reply.timings.prompt_n / 1000
        usage = await in_thread(lambda: self._tokens.usage(prompt, reply.reported, reply.output))
        usage = replace(usage, cost=self.price(usage))
        turn = ModelResponse(
            AssistantMessage(reply.text, tuple(reply.calls)), usage, reply.reason == "length"
        )
        return replace(turn, declined=reply.declined)

    async def _receive(self, body: Body, reply: Incoming) -> None:
        try:
            async with aclosing(self._connection.stream(body)) as chunks:
                async for chunk in chunks:
                    reply.add(chunk)
                    if reply.reason == "max_calls":
                        return
            if reply.reason is None:
                raise Unavailable(f"{self.url} broke off its reply. See the server's log.")
        except ModelError as error:
            if not (reply.calls or reply.reason):
                raise
            # Calls have started, or only the usage is missing. Either way the turn stands.
            log.warning("The turn ends with what had come: %s", error)

    def _room(self, prompt: Prompt, params: GenerationParams) -> int | None:
        size = self.count(prompt)
        room = self.context_limit - size - _SPARE_TOKENS
        if room < 1:  # Ollama would drop the oldest messages, and not say so.
            raise ContextOverflow(
                f"The prompt has {size:,} tokens, and the context of {self.name} is "
                f"{self.context_limit:,}. Shorten it, or raise the server's context."
            )
        if params.max_tokens:
            return min(params.max_tokens, room)
        return None if self._stops_itself else room


def _dialect(server: Server, options: ServerOptions) -> CallFormat | None:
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
    if options.think and (dialect or server.kind == "other"):
        raise ConfigError(
            "think needs llama-server, vLLM, SGLang or Ollama, and a model whose calls the server "
            "reads itself. Leave it off."
        )
    return dialect


def _context_limit(server: Server, stated: int | None) -> int:
    if stated and server.context_limit and stated > server.context_limit:
        raise ConfigError(
            f"context_limit is {stated:,}, but the server gives {server.context_limit:,}. "
            "Raise it there."
        )
    if not (stated or server.context_limit):
        log.warning("The server gives no context_limit, so it is taken as %d.", _ASSUMED_CONTEXT)
    return stated or server.context_limit or _ASSUMED_CONTEXT


def _fits(text: str, answer: AnswerFormat) -> bool:
    try:
        return answer.kind == "json" and not argument_fault(answer.source, json.loads(text))
    except (ValueError, RecursionError):
        return False

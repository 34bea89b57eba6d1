"""HTTP to one server. A request has its own connection, so any thread or loop may make one."""

import asyncio
import json
import math
import random
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import httpx2

from agent_runtime.errors import ConfigError, ContextOverflow, ModelError, Overloaded
from agent_runtime.models.remote.options import ServerOptions
from agent_runtime.models.remote.wire import ChatCompletionChunk

Body = dict[str, Any]

FIRST_WAIT = 0.5
MAX_WAIT = 30.0
_CONNECT_SECONDS = 10.0
_MAX_EVENT_BYTES = 16 << 20
# Gateways pass on the words of whatever server is behind them, so these serve for every kind.
_CONTEXT = r"n_ctx|context[ _-]?(?:length|size|window|limit)|(?:model|allowed|sequence) length"
_EXCEEDS = r"exceed|(?:greater|longer|larger|more) than|overflow|too (?:long|large|small)|reached"
_OVERFLOW = re.compile(
    rf"(?:{_EXCEEDS}).{{0,80}}(?:{_CONTEXT})|(?:{_CONTEXT}).{{0,80}}(?:{_EXCEEDS})"
    r"|maximum (?:context|prompt) length|(?:prompt|input) (?:is )?too long|context (?:is )?full"
    r"|exceeds the (?:available context|maximum number of tokens)|`inputs` (?:tokens|must have)",
    re.IGNORECASE,
)
_STATED_LIMIT = re.compile(
    rf"(?:{_CONTEXT}|prompt length|tokens allowed|must be <=|less than|tokens >)"
    r"""(?:[\s:=(",]|is|of|only|which)*(\d{1,3}(?:,\d{3})+|\d{3,9})""",
    re.IGNORECASE,
)
_UNPARSED_CALL = re.compile(
    r"(?:pars(?:e|ing)|invalid|malformed|incomplete|empty|\bin|\bno)\b.{0,24}"
    r"\b(?:tool|function)[ _]call|failed to parse (?:input at pos|XML|JSON|arguments|value)"
    r"|XML syntax error|invalid diff|does not match the expected \S+ format",
    re.IGNORECASE,
)


class ServerOverflow(ContextOverflow):
    """The server refused a prompt as too long. `limit` is its context, if it named one."""

    def __init__(self, message: str, limit: int | None) -> None:
        super().__init__(message)
        self.limit = limit


class UnparsedCall(ModelError):
    """The server could not parse a call that its model wrote."""


class Unavailable(Overloaded):
    """The server is down, busy or failing, so the same request may work later."""

    def __init__(self, message: str, *, answered: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.answered, self.retry_after = answered, retry_after


class HTTPClient:
    """Sends requests to one server, and turns its failures into our errors, without the key."""

    def __init__(self, url: str, options: ServerOptions) -> None:
        address = _address(url)
        self.root = str(address).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        self._key, self._retries = (options.api_key or "").strip(), options.retries
        self.timeout, self._secure = options.timeout, address.scheme == "https"
        self._certificates = httpx2.create_ssl_context()  # Slow to make, so made once.

    def ask(self, path: str, body: object = None, timeout: float = math.inf) -> Any:
        """The JSON that one GET or POST returns. None if the server has no such page."""
        seconds = min(timeout, self.timeout)
        method, content = ("GET", None) if body is None else ("POST", _encoded(body))
        deadline, data = time.monotonic() + seconds, bytearray()
        with (
            self._translated(),
            httpx2.Client(**self._settings(seconds)) as client,
            client.stream(method, self.root + path, content=content) as response,
        ):
            if response.status_code in (404, 405, 501):
                return None
            for part in response.iter_bytes():
                data += part
                if time.monotonic() > deadline:  # httpx times only the wait for each part.
                    raise self.timed_out()
            self._check(response, data)
            return json.loads(data)

    async def post(self, path: str, body: Body) -> Any:
        """The JSON that a POST returns. Unlike `ask`, it can be cancelled."""
        with self._translated():
            async with (
                asyncio.timeout(self.timeout),
                httpx2.AsyncClient(**self._settings(self.timeout)) as client,
            ):
                response = await client.post(self.root + path, content=_encoded(body))
                self._check(response, response.content)
                return response.json()

    def timed_out(self) -> Unavailable:
        return Unavailable(
            f"{self.root} made no progress in time. Check it, or raise timeout.",
            retry_after=math.inf,  # A second try would take as long.
        )

    def ask_with_retries(self, path: str, body: object = None) -> Any:
        """`ask`, with retries."""
        attempts = count()
        while True:
            try:
                return self.ask(path, body)
            except Unavailable as error:
                time.sleep(self.backoff(error, next(attempts)))

    def backoff(self, error: Unavailable, attempt: int) -> float:
        """The wait before the next try. Raises `error` if there is to be none."""
        if attempt >= self._retries or error.retry_after > MAX_WAIT:
            raise error
        doubled = min(FIRST_WAIT * 2.0 ** min(attempt, 16), MAX_WAIT)
        return max(error.retry_after, doubled * random.uniform(0.5, 1))

    async def stream(self, body: Body) -> AsyncGenerator[ChatCompletionChunk]:
        """A completion's chunks. Closing it closes the connection, so the server stops writing."""
        url = f"{self.root}/v1/chat/completions"
        with self._translated():
            async with (
                httpx2.AsyncClient(**self._settings(self.timeout)) as client,
                client.stream("POST", url, content=_encoded(body)) as response,
            ):
                if not response.is_success:
                    self._check(response, await response.aread())
                async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
                    if event.data == "[DONE]":
                        return
                    if event.event == "error":
                        raise self._failure(500, event.data)
                    if event.data:
                        yield self._chunk(event.data)

    def _chunk(self, data: str) -> ChatCompletionChunk:
        chunk = ChatCompletionChunk.model_validate(json.loads(data))
        if chunk.error:
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            raise self._failure(code if isinstance(code, int) else 500, data)
        return chunk

    def _settings(self, seconds: float) -> dict[str, Any]:
        key = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return {
            "headers": {"Content-Type": "application/json"} | key,
            "timeout": httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            "verify": self._certificates,
            "follow_redirects": False,
            "trust_env": self._secure,  # A proxy could read the key in plain HTTP.
        }

    def _check(self, response: httpx2.Response, data: bytes | bytearray) -> None:
        if not response.is_success:
            error = self._failure(response.status_code, data.decode(errors="replace"))
            if isinstance(error, Unavailable):
                with suppress(ValueError):
                    error.retry_after = int(response.headers.get("retry-after", ""))
            raise error

    def _failure(self, status: int, text: str) -> ModelError:
        said = f"{self.root} answered {status}: {self._shown(_message(text))}"
        if 300 <= status < 400:
            return ModelError(f"{self.root} redirects, which is not followed. Give the final URL.")
        if status in (401, 403):
            return ModelError(f"{said} Check api_key, or AGENT_RUNTIME_API_KEY for the command.")
        text = f"{_message(text)[:2000]}\n{text[:2000]}"  # Some details are fields of the JSON.
        if (status == 500 and _UNPARSED_CALL.search(text)) or "tool_use_failed" in text:
            return UnparsedCall(said)
        if status != 429 and _OVERFLOW.search(text):
            limits = [int(number.replace(",", "")) for number in _STATED_LIMIT.findall(text)]
            return ServerOverflow(
                f"{said} Shorten the request, or raise the server's context.",
                min((limit for limit in limits if limit >= 512), default=None),
            )
        if status in (408, 429) or (status >= 500 and status != 501):
            return Unavailable(f"{said} Try again later, or see the server's log.", answered=True)
        if "--tool-call-parser" in text:
            said += " Start it so, or give dialect='generic'."
        return ModelError(said)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        # The causes are left off, since they may hold the request or an echo of its key.
        try:
            yield
        except (httpx2.SSEError, httpx2.DecodingError, ValueError, RecursionError) as error:
            raise ModelError(
                f"{self.root} does not answer as an OpenAI-compatible server does "
                f"({type(error).__name__}). Check the URL."
            ) from None
        except (httpx2.ReadTimeout, TimeoutError):
            raise self.timed_out() from None
        except httpx2.TransportError as error:
            cause = self._shown(str(error) or type(error).__name__)
            raise Unavailable(
                f"The connection to {self.root} failed: {cause} Check that the server runs there."
            ) from None

    def _shown(self, text: str) -> str:
        if self._key:
            for spelling in (self._key, json.dumps(self._key)[1:-1]):
                text = text.replace(spelling, "[key]")
        line = "".join(filter(str.isprintable, " ".join(text[:2000].split())))
        return line[:400].rstrip(".") + "."


def _address(url: str) -> httpx2.URL:
    """Parse a URL. Errors do not repeat it, since it may hold a secret."""
    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        address = httpx2.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise ConfigError("A server's URL has the form http://HOST:PORT/v1, or https://.")
    if address.userinfo or address.query or address.fragment:
        raise ConfigError("A server's URL takes no password or query. Give a key as api_key.")
    return address


def _encoded(body: object) -> bytes:
    return json.dumps(body, ensure_ascii=False).encode(errors="replace")  # Lone surrogates.


def _message(text: str) -> str:
    with suppress(ValueError, LookupError, AttributeError, TypeError):
        data = json.loads(text)
        error = data.get("error", data)
        return error if isinstance(error, str) else str(error["message"])
    return text or "no reason given"

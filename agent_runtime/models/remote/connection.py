"""HTTP to one server. A request has its own connection, so any thread or loop may make one."""

import json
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
from agent_runtime.models.remote.wire import Chunk

FIRST_WAIT = 0.5
MAX_WAIT = 30.0
_CONNECT_SECONDS = 10.0
_MAX_EVENT_BYTES = 16 << 20
_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum context length"
    r"|(exceeds|longer than) the (model's |available |maximum )?(context|allowed length)"
)


class Unavailable(Overloaded):
    """The server is down, busy or failing, so the same request may work later."""

    def __init__(self, message: str, *, answered: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.answered, self.retry_after = answered, retry_after


class Connection:
    def __init__(self, url: str, options: ServerOptions) -> None:
        address = _address(url)
        self.root = str(address).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        self._key, self._retries = (options.api_key or "").strip(), options.retries
        self._timeout, self._secure = options.timeout, address.scheme == "https"
        self._certificates = httpx2.create_ssl_context()  # Slow to make, so made once.

    def ask(self, path: str, body: object = None, *, timeout: float | None = None) -> Any:
        """The JSON that one GET or POST returns. None if the server has no such page."""
        with self._translated(), httpx2.Client(**self._settings(timeout)) as client:
            method, content = ("GET", None) if body is None else ("POST", _encoded(body))
            response = client.request(method, self.root + path, content=content)
            if response.status_code in (404, 405, 501):
                return None
            self._check(response)
            return response.json()

    def insist(self, path: str, body: object = None) -> Any:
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

    async def stream(self, body: dict[str, Any]) -> AsyncGenerator[Chunk]:
        """Closing it closes the connection, which makes the server stop writing."""
        url = f"{self.root}/v1/chat/completions"
        with self._translated():
            async with (
                httpx2.AsyncClient(**self._settings(None)) as client,
                client.stream("POST", url, content=_encoded(body)) as response,
            ):
                if not response.is_success:
                    await response.aread()
                    self._check(response)
                async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
                    if event.data == "[DONE]":
                        return
                    if event.data:
                        yield self._chunk(event.data)

    def _chunk(self, data: str) -> Chunk:
        chunk = Chunk.model_validate(json.loads(data))
        if chunk.error:
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            raise self._failure(code if isinstance(code, int) else 500, data)
        return chunk

    def _settings(self, timeout: float | None) -> dict[str, Any]:
        seconds = min(timeout or self._timeout, self._timeout)
        key = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return {
            "headers": {"Content-Type": "application/json"} | key,
            "timeout": httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            "verify": self._certificates,
            "follow_redirects": False,
            "trust_env": self._secure,  # A proxy could read the key in plain HTTP.
        }

    def _check(self, response: httpx2.Response) -> None:
        if not response.is_success:
            error = self._failure(response.status_code, response.text)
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
        if _OVERFLOW.search(text):
            return ContextOverflow(f"{said} Shorten the request, or raise the server's context.")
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
        except httpx2.ReadTimeout:
            raise Unavailable(
                f"{self.root} sent nothing in time. Check it, or raise timeout.",
                retry_after=float("inf"),  # A second try would take as long.
            ) from None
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
    """Its errors do not repeat the URL, which may hold a secret."""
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

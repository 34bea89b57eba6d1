"""Counts a prompt with the server's tokenizer, or estimates it on the high side."""

import hashlib
import io
import math
import re
import threading
import time
import wave
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from agent_runtime.errors import ModelError
from agent_runtime.messages import Image, Media, Prompt, Usage, media_of
from agent_runtime.models.formats.base import dumps
from agent_runtime.models.remote.connection import Connection, Unavailable
from agent_runtime.models.remote.requests import Body, Requests
from agent_runtime.models.remote.wire import Details, Reported

_PIECE = re.compile(r"[A-Z]?[a-z]{1,4}|\s{2,4}|[^ ]| (?=\d)")
_TOOL_GUIDE_TOKENS = 200  # What a template says about calling.
_LEAST_RATIO = 0.7  # Prose counts far under its estimate, but digits that come next do not.
_KEPT_COUNTS = 1024
_KEPT_ESTIMATES = 16384
_SECONDS = 10.0


def estimate(text: str) -> int:
    """A token for up to four letters, and for each digit, sign and byte outside ASCII."""
    return _PIECE.subn("", text)[1] + len(text.encode(errors="replace")) - len(text)


class Tokens:
    def __init__(self, connection: Connection, requests: Requests) -> None:
        self._connection, self._requests = connection, requests
        self._lock = threading.Lock()
        self._counts: dict[bytes, int] = {}
        self._estimates: dict[int, int] = {}
        self._ratios = deque([1.0], maxlen=8)
        self._ask_from = 0.0

    def count(self, prompt: Prompt) -> int:
        body = self._requests.rendering(prompt)
        text = self._exact(body) or self.scaled(self._rough(body))
        return text + _media_tokens(prompt).total()

    def scaled(self, rough: int) -> int:
        """An estimate, corrected by the worst of the latest turns."""
        with self._lock:
            return math.ceil(rough * max(_LEAST_RATIO, *self._ratios))

    def usage(self, prompt: Prompt, reported: Reported, output: str) -> Usage:
        """What the server reported, with estimates for what it did not."""
        body, media = self._requests.rendering(prompt), _media_tokens(prompt)
        size = reported.prompt_tokens or self.count(prompt)
        if reported.prompt_tokens and not media:
            ratio = 1.1 * size / self._rough(body)
            with self._lock:
                self._ratios.append(ratio)
        details = reported.prompt_tokens_details or Details()
        kinds = details.multimodal_tokens or {}
        seen = kinds.get("image", details.image_tokens)
        heard = kinds.get("audio", details.audio_tokens)
        shares = _shared(media, ["image", "video"], seen) | _shared(media, ["audio"], heard)
        if media and not (seen or heard) and (text := self._exact(body)):
            shares = _shared(media, list(media), max(size - text, 0))
        return Usage(
            size,
            details.cached_tokens or 0,
            reported.completion_tokens or self.scaled(estimate(output)),
            size,
            image_tokens=shares.get("image", 0),
            video_tokens=shares.get("video", 0),
            audio_tokens=shares.get("audio", 0),
        )

    def _rough(self, body: Body) -> int:
        tools = self._estimate(body["tools"]) + _TOOL_GUIDE_TOKENS if "tools" in body else 0
        # As for the whole list in JSON, with its commas and brackets.
        messages = sum(self._estimate(message) + 1 for message in body["messages"]) + 1
        return messages + tools + 32  # A template may add a system message.

    def _estimate(self, part: object) -> int:
        """Remembered, as each prompt repeats most of the last. Only a hash of the text is kept."""
        key = hash(repr(part))
        if (known := self._estimates.get(key)) is None:
            if len(self._estimates) >= _KEPT_ESTIMATES:
                self._estimates.clear()
            known = self._estimates[key] = estimate(dumps(part))
        return known

    def _exact(self, body: Body) -> int | None:
        if not self._requests.server.has_grammars:
            return None
        key = hashlib.sha256(dumps(body).encode(errors="replace")).digest()
        with self._lock:
            known = self._counts.pop(key, None)
        if known is None and time.monotonic() >= self._ask_from:
            try:
                known = self._tokenize(body)
            except Unavailable as error:
                if not error.answered:  # Counting must not wait on a dead server again and again.
                    self._ask_from = time.monotonic() + _SECONDS
            except (ModelError, LookupError, TypeError):
                pass  # A template may refuse a part of a conversation.
        if known is not None:
            with self._lock:
                self._counts[key] = known
                if len(self._counts) > _KEPT_COUNTS:
                    del self._counts[next(iter(self._counts))]
        return known

    def _tokenize(self, body: Body) -> int:
        def ask(path: str, content: Body) -> Any:
            return self._connection.ask(path, content, timeout=_SECONDS)

        if self._requests.server.kind == "llama-server":
            text = ask("/apply-template", body)["prompt"]
            body = {"model": body["model"], "content": text, "add_special": True}
        return len(ask("/tokenize", body)["tokens"])


def _media_tokens(prompt: Prompt) -> Counter[str]:
    tokens = Counter[str]()
    for message in prompt.messages:
        for item in media_of(message):
            seen = isinstance(item, Image) and ("image" if item.second is None else "video")
            tokens[seen or "audio"] += _allowance(item)
    return tokens


def _allowance(media: Media) -> int:
    """As the hungrier encoders take: a token for 28 by 28 pixels, and 750 for each 30 s begun."""
    from PIL import Image as pillow

    with suppress(OSError, EOFError, ZeroDivisionError, wave.Error, pillow.DecompressionBombError):
        if isinstance(media, Image):
            pixels: int = math.prod(pillow.open(io.BytesIO(media.data)).size)
            return min(max(pixels // 28**2, 288), 16384) + 16
        with wave.open(io.BytesIO(media.data)) as sound:
            seconds: float = sound.getnframes() / sound.getframerate()
        return 750 * math.ceil(seconds / 30) + 16
    return 2048  # The server may yet read what these cannot.


def _shared(media: Counter[str], kinds: list[str], tokens: int | None) -> dict[str, int]:
    """`tokens`, split between those kinds as their allowances are."""
    total = sum(media[kind] for kind in kinds)
    return {kind: round((tokens or 0) * media[kind] / total) for kind in kinds if media[kind]}

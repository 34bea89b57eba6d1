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

from agent_runtime.errors import ModelError
from agent_runtime.messages import Image, Media, Prompt, Usage, media_of
from agent_runtime.models.formats.base import dumps
from agent_runtime.models.remote.connection import Body, Unavailable
from agent_runtime.models.remote.requests import RequestBuilder
from agent_runtime.models.remote.servers import TOKENIZE_SECONDS
from agent_runtime.models.remote.wire import CompletionUsage, PromptTokensDetails

_PIECE = re.compile(r"[A-Z]?[a-z]{1,4}|\s{2,4}|[^ ]| (?=\d)")
_TOOL_GUIDE_TOKENS = 200  # What a template says about calling.
_LEAST_RATIO = 0.7  # Prose is overestimated by more, but the next text may be digits.
_LEAST_CONTEXT = 1000
_KEPT_COUNTS = 1024
_KEPT_ESTIMATES = 16384


def estimate(text: str) -> int:
    """A token for up to four letters, and for each digit, sign and byte outside ASCII."""
    return _PIECE.subn("", text)[1] + len(text.encode(errors="replace")) - len(text)


class TokenCounter:
    """Counts prompts, and corrects its estimates by the usage that the server reports."""

    def __init__(self, requests: RequestBuilder) -> None:
        self._requests = requests
        self._lock = threading.Lock()
        self._counts: dict[bytes, int] = {}
        self._estimates: dict[int, int] = {}
        self._ratios = deque([1.0], maxlen=8)
        self._ask_from = 0.0

    def count(self, prompt: Prompt) -> int:
        body = self._requests.prompt_fields(prompt)
        text = self._exact(body) or self.scaled(self._estimate_body(body))
        return text + _media_tokens(prompt).total()

    def scaled(self, rough: int) -> int:
        """An estimate, corrected by the worst of the latest turns."""
        with self._lock:
            return math.ceil(rough * max(_LEAST_RATIO, *self._ratios))

    def was_truncated(self, prompt: Prompt, body: Body, reported: int) -> bool:
        """Whether the server read fewer tokens than the request's prompt must have."""
        if reported < _LEAST_CONTEXT:
            return False
        whole = self._requests.prompt_fields(prompt)
        as_counted = body.get("tools") == whole.get("tools") and body.get("tool_choice") != "none"
        if as_counted and (exact := self._exact(whole)):
            return reported < 0.9 * exact
        texts = (m["content"] for m in body["messages"] if isinstance(m["content"], str))
        return reported < 0.9 * sum(len(text.split()) for text in texts)

    def usage(self, prompt: Prompt, reported: CompletionUsage, output: str) -> Usage:
        """What the server reported, with estimates for what it did not."""
        body, media = self._requests.prompt_fields(prompt), _media_tokens(prompt)
        size = reported.prompt_tokens or self.count(prompt)
        if reported.prompt_tokens and not media:
            ratio = 1.1 * size / self._estimate_body(body)
            with self._lock:
                self._ratios.append(ratio)
        details = reported.prompt_tokens_details or PromptTokensDetails()
        kinds = details.multimodal_tokens or {}
        seen = kinds.get("image", details.image_tokens)
        heard = kinds.get("audio", details.audio_tokens)
        shares = _apportion(media, ["image", "video"], seen) | _apportion(media, ["audio"], heard)
        if media and not (seen or heard) and (text := self._exact(body)):
            shares = _apportion(media, list(media), max(size - text, 0))
        return Usage(
            size,
            details.cached_tokens or 0,
            reported.completion_tokens or self.scaled(estimate(output)),
            size,
            image_tokens=shares.get("image", 0),
            video_tokens=shares.get("video", 0),
            audio_tokens=shares.get("audio", 0),
        )

    def _estimate_body(self, body: Body) -> int:
        tools = self._estimate(body["tools"]) + _TOOL_GUIDE_TOKENS if "tools" in body else 0
        # As for the whole list in JSON, with its commas and brackets.
        messages = sum(self._estimate(message) + 1 for message in body["messages"]) + 1
        return messages + tools + 32  # A template may add a system message.

    def _estimate(self, part: object) -> int:
        """Cached by the text's hash, since each prompt repeats most of the last."""
        key = hash(repr(part))
        if (known := self._estimates.get(key)) is None:
            if len(self._estimates) >= _KEPT_ESTIMATES:
                self._estimates.clear()
            known = self._estimates[key] = estimate(dumps(part))
        return known

    def _exact(self, body: Body) -> int | None:
        if not self._requests.server.has_tokenizer:
            return None
        key = hashlib.sha256(dumps(body).encode(errors="replace")).digest()
        with self._lock:
            known = self._counts.pop(key, None)
        if known is None and time.monotonic() >= self._ask_from:
            try:
                known = len(self._requests.server.tokenize(body))
            except Unavailable as error:
                if not error.answered:  # Counting must not wait on a dead server again and again.
                    self._ask_from = time.monotonic() + TOKENIZE_SECONDS
            except (ModelError, LookupError, TypeError):
                pass  # A template may refuse a part of a conversation.
        if known is not None:
            with self._lock:
                self._counts[key] = known
                if len(self._counts) > _KEPT_COUNTS:
                    del self._counts[next(iter(self._counts))]
        return known


def _media_tokens(prompt: Prompt) -> Counter[str]:
    tokens = Counter[str]()
    for message in prompt.messages:
        for item in media_of(message):
            seen = isinstance(item, Image) and ("image" if item.second is None else "video")
            tokens[seen or "audio"] += _media_estimate(item)
    return tokens


def _media_estimate(media: Media) -> int:
    """A high estimate: a token for 28 by 28 pixels, and 750 for each 30 s or part of it."""
    from PIL import Image as pillow

    with suppress(OSError, EOFError, ZeroDivisionError, wave.Error, pillow.DecompressionBombError):
        if isinstance(media, Image):
            pixels: int = math.prod(pillow.open(io.BytesIO(media.data)).size)
            return min(max(pixels // 28**2, 288), 16384) + 16
        with wave.open(io.BytesIO(media.data)) as sound:
            seconds: float = sound.getnframes() / sound.getframerate()
        return 750 * math.ceil(seconds / 30) + 16
    return 2048  # The server may read a format that these libraries cannot.


def _apportion(media: Counter[str], kinds: list[str], tokens: int | None) -> dict[str, int]:
    """`tokens`, split between those kinds in proportion to their estimates."""
    total = sum(media[kind] for kind in kinds)
    return {kind: round((tokens or 0) * media[kind] / total) for kind in kinds if media[kind]}

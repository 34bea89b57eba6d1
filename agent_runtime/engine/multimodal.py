"""One request's images: their embeddings, and the rotary positions that they give its tokens."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future

import torch
from torch import Tensor

from agent_runtime.engine.fork import fork_guard
from agent_runtime.engine.kv_cache.pages import MultimodalInputs
from agent_runtime.engine.models.qwen3_5_vision import VisionEncoder
from agent_runtime.engine.request import EngineRequest, ImageInput

THREAD = "agent-runtime-vision"


class MultimodalState:
    """Encodes a request's images on another thread, so that other requests keep decoding."""

    def __init__(self, request: EngineRequest, encoder: VisionEncoder) -> None:
        self._encoder, self._length = encoder, len(request.prompt)
        self._scope = request.scope.name
        self._placed = list(_place(request))
        self._pending: list[tuple[int, ImageInput, Future[Tensor]]] = []

    def start(self, cached: int) -> None:
        """Begin to embed the images that the first `cached` tokens do not hold whole."""
        # Not in `__init__`, which runs on the caller's thread. After a fork, torch can hang there.
        self._positions = _positions(self._placed, self._length)
        self._pending = [(at, p, Future()) for at, p in self._placed if at + p.size > cached]
        if self._pending:
            threading.Thread(
                target=self._embed, args=(list(self._pending),), name=THREAD, daemon=True
            ).start()

    def stop(self) -> None:
        for _, _, embeddings in self._pending:
            embeddings.cancel()

    def num_ready(self, start: int, count: int) -> int:
        """How many of `count` tokens from `start` come before an image that is not ready."""
        waiting = (at for at, _, embeddings in self._pending if not embeddings.done())
        return max(0, min(count, next(waiting, start + count) - start))

    def inputs(self, start: int, count: int) -> MultimodalInputs:
        """The inputs for `count` ready tokens from `start`. Frees earlier images' embeddings."""
        self._pending = [(at, p, e) for at, p, e in self._pending if at + p.size > start]
        end = start + count
        indices = torch.arange(start, end)
        within = indices.clamp(max=self._length)
        return MultimodalInputs(
            self._positions[within] + (indices - within)[:, None],
            [e.result()[max(0, start - at) : end - at] for at, _, e in self._pending if at < end],
        )

    def _embed(self, queue: list[tuple[int, ImageInput, Future[Tensor]]]) -> None:
        while queue:
            _, image, embeddings = queue.pop(0)
            with fork_guard.block():
                if embeddings.set_running_or_notify_cancel():
                    try:
                        embeddings.set_result(self._encoder.embed(image, self._scope))
                    except BaseException as error:  # Or else the request would wait for ever.
                        embeddings.set_exception(error)


def _place(request: EngineRequest) -> Iterator[tuple[int, ImageInput]]:
    at = 0
    for image in request.images:
        at = request.prompt.index(image.token, at)
        yield at, image
        at += image.size


def _positions(placed: list[tuple[int, ImageInput]], length: int) -> Tensor:
    """Time, row and column, for each token of the prompt and for the one after it.

    Text counts up on all three. An image is a grid at one time, and advances by its longer side.
    """
    pieces, index, position = [], 0, 0
    for at, image in placed:
        pieces.append(torch.arange(at - index)[:, None].expand(-1, 3) + position)
        position += at - index
        grid = (torch.arange(count) for count in (1, image.rows, image.columns))
        pieces.append(torch.cartesian_prod(*grid) + position)
        index, position = at + image.size, position + max(image.rows, image.columns)
    pieces.append(torch.arange(length + 1 - index)[:, None].expand(-1, 3) + position)
    return torch.cat(pieces)

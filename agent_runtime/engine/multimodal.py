"""One request's pictures: their embeddings, and the rotary positions that they give its tokens."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future

import torch
from torch import Tensor

from agent_runtime.engine.fork import fork_guard
from agent_runtime.engine.kv_cache.pages import MultimodalInputs
from agent_runtime.engine.models.qwen3_5_vision import VisionEncoder
from agent_runtime.engine.request import EngineRequest, ImageInput

THREAD = "agent-runtime-tower"


class MultimodalState:
    """The tower works on a thread of its own, so that other requests go on decoding."""

    def __init__(self, request: EngineRequest, tower: VisionEncoder) -> None:
        self._tower, self._length = tower, len(request.prompt)
        self._scope = request.scope.name
        self._placed = list(_place(request))
        self._unread: list[tuple[int, ImageInput, Future[Tensor]]] = []

    def start(self, cached: int) -> None:
        """Begin to embed the pictures that the first `cached` tokens do not hold whole."""
        # Not in `__init__`, which runs on the caller's thread. After a fork, torch can hang there.
        self._positions = _positions(self._placed, self._length)
        self._unread = [(at, p, Future()) for at, p in self._placed if at + p.size > cached]
        if self._unread:
            threading.Thread(
                target=self._embed, args=(list(self._unread),), name=THREAD, daemon=True
            ).start()

    def stop(self) -> None:
        for _, _, embeddings in self._unread:
            embeddings.cancel()

    def readable(self, start: int, rows: int) -> int:
        """How many of `rows` tokens from `start` come before a picture that is not ready."""
        waiting = (at for at, _, embeddings in self._unread if not embeddings.done())
        return max(0, min(rows, next(waiting, start + rows) - start))

    def seen(self, start: int, count: int) -> MultimodalInputs:
        """For `count` readable tokens from `start`. Earlier pictures are let go."""
        self._unread = [(at, p, rows) for at, p, rows in self._unread if at + p.size > start]
        end = start + count
        indices = torch.arange(start, end)
        within = indices.clamp(max=self._length)
        return MultimodalInputs(
            self._positions[within] + (indices - within)[:, None],
            [e.result()[max(0, start - at) : end - at] for at, _, e in self._unread if at < end],
        )

    def _embed(self, wanted: list[tuple[int, ImageInput, Future[Tensor]]]) -> None:
        while wanted:
            _, picture, embeddings = wanted.pop(0)
            with fork_guard.block():
                if embeddings.set_running_or_notify_cancel():
                    try:
                        embeddings.set_result(self._tower.embed(picture, self._scope))
                    except BaseException as error:  # Or else the request would wait for ever.
                        embeddings.set_exception(error)


def _place(request: EngineRequest) -> Iterator[tuple[int, ImageInput]]:
    at = 0
    for picture in request.images:
        at = request.prompt.index(picture.token, at)
        yield at, picture
        at += picture.size


def _positions(placed: list[tuple[int, ImageInput]], length: int) -> Tensor:
    """Time, row and column, for each token of the prompt and for the one after it.

    Text counts up on all three. A picture is a grid at one time, and uses up only its longer side.
    """
    pieces, index, position = [], 0, 0
    for at, picture in placed:
        pieces.append(torch.arange(at - index)[:, None].expand(-1, 3) + position)
        position += at - index
        grid = (torch.arange(count) for count in (1, picture.rows, picture.columns))
        pieces.append(torch.cartesian_prod(*grid) + position)
        index, position = at + picture.size, position + max(picture.rows, picture.columns)
    pieces.append(torch.arange(length + 1 - index)[:, None].expand(-1, 3) + position)
    return torch.cat(pieces)

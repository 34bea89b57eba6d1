"""CUDA graphs for the parts of a pass whose shapes depend only on the number of rows."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_ROWS = 64

Recorder = Callable[[Callable[[], Tensor]], tuple[Callable[[], object], Tensor]]
"""Records some work. Gives a way to replay it, and the tensor that each replay fills."""


def record_on_cuda(work: Callable[[], Tensor]) -> tuple[Callable[[], object], Tensor]:
    work()  # Libraries set themselves up on first use, which cannot be recorded.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = work()
    return graph.replay, output


def replayed(function: Callable[..., Tensor], record: Recorder) -> Callable[..., Tensor]:
    """`function`, which treats each row alone, with one recording for each power of two of rows."""
    recordings: dict[int, tuple[list[Tensor], Callable[[], object], Tensor]] = {}

    def run(*inputs: Tensor) -> Tensor:
        rows = len(inputs[0])
        if rows > _MAX_ROWS:
            return function(*inputs)
        padded = 1 << (rows - 1).bit_length()
        if padded not in recordings:
            fixed = [x.new_zeros(padded, *x.shape[1:]) for x in inputs]
            recordings[padded] = (fixed, *record(lambda: function(*fixed)))
        buffers, replay, output = recordings[padded]
        for buffer, x in zip(buffers, inputs, strict=True):
            buffer[:rows] = x
        replay()
        return output[:rows]

    return run

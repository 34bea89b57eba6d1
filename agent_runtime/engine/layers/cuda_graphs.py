"""CUDA graphs for the parts of a pass whose shapes depend only on the number of tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_TOKENS = 64

Recorder = Callable[[Callable[[], Tensor]], tuple[Callable[[], object], Tensor]]
"""Records some work. Gives a way to replay it, and the tensor that each replay fills."""


def record_on_cuda(work: Callable[[], Tensor]) -> tuple[Callable[[], object], Tensor]:
    work()  # Libraries set themselves up on first use, which cannot be recorded.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = work()
    return graph.replay, output


def replayed(function: Callable[..., Tensor], record: Recorder) -> Callable[..., Tensor]:
    """Wrap a function that treats each token alone, with a graph for each power of two tokens."""
    recordings: dict[int, tuple[list[Tensor], Callable[[], object], Tensor]] = {}

    def run(*inputs: Tensor) -> Tensor:
        tokens = len(inputs[0])
        if tokens > _MAX_TOKENS:
            return function(*inputs)
        padded = 1 << (tokens - 1).bit_length()
        if padded not in recordings:
            fixed = [x.new_zeros(padded, *x.shape[1:]) for x in inputs]
            recordings[padded] = (fixed, *record(lambda: function(*fixed)))
        buffers, replay, output = recordings[padded]
        for buffer, x in zip(buffers, inputs, strict=True):
            buffer[:tokens] = x
        replay()
        return output[:tokens]

    return run

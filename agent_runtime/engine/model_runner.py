"""A network with its cache and its measured costs."""

import time
from dataclasses import dataclass

from torch import Tensor

from agent_runtime.engine.costs import CostModel
from agent_runtime.engine.kv_cache.manager import KVCacheManager
from agent_runtime.engine.kv_cache.pages import Page, Segment, Sequence
from agent_runtime.engine.models.hf_fallback import HFFallbackModel
from agent_runtime.engine.models.transformer import Transformer

MAX_BATCH_TOKENS = 384


@dataclass
class ModelRunner:
    model: Transformer | HFFallbackModel
    cache: KVCacheManager

    def __post_init__(self) -> None:
        small, large = self._time(1), self._time(32)
        self.costs = CostModel(small, max(large - small, small / 100) / 32)

    def row_weight(self, sequence: Sequence) -> float:
        """What a row of this sequence costs, where one with no context costs 1."""
        return 1 + sequence.length / self.model.attention_parity

    def run(self, segments: list[Segment]) -> Tensor:
        started = time.perf_counter()
        for segment in segments:
            self.cache.reserve(segment.sequence, len(segment.tokens))
        logits = self.model.forward(segments).cpu()
        rows = sum(len(s.tokens) * self.row_weight(s.sequence) for s in segments)
        self.costs.observe(rows, time.perf_counter() - started)
        return logits

    def _time(self, rows: int) -> float:
        shape = self.model.page
        pages = [Page(kv=shape.allocate()) for _ in range(-(-rows // shape.tokens))]
        times = []
        for _ in range(2):  # The first pass of each size compiles its kernels.
            started = time.perf_counter()
            self.model.forward([Segment(Sequence(shape.tokens, pages), [0] * rows, [0])]).cpu()
            times.append(time.perf_counter() - started)
        return min(times)

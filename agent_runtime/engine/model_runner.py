"""Runs forward passes, and measures what they cost on this machine."""

import time
from dataclasses import dataclass

from torch import Tensor

from agent_runtime.engine.kv_cache.manager import KVCacheManager
from agent_runtime.engine.kv_cache.pages import Page, Segment, Sequence
from agent_runtime.engine.models.hf_fallback import HFFallbackModel
from agent_runtime.engine.models.transformer import Transformer

MAX_BATCH_TOKENS = 384
_LARGE_PASS = 32
_LEARNING_RATE = 0.25
_OVERRUN_MEMORY = 0.99


@dataclass
class CostModel:
    """A pass takes `fixed` seconds, to read the weights, and `per_token` more for each token."""

    fixed: float
    per_token: float
    overrun: float = 0.0
    """The largest recent excess over the estimate, as when a pass needed a new page."""

    def seconds(self, tokens: float) -> float:
        return self.fixed + tokens * self.per_token

    def tokens_within(self, seconds: float) -> float:
        return (seconds - self.fixed) / self.per_token

    def observe(self, tokens: float, seconds: float) -> None:
        self.overrun = max(self.overrun * _OVERRUN_MEMORY, seconds - self.seconds(tokens))
        # Large passes update `per_token`, and small ones `fixed`. An outlier counts as 2x at most.
        seconds = min(seconds, 2 * self.seconds(tokens))
        if tokens >= _LARGE_PASS:
            measured = max(seconds - self.fixed, seconds / 20) / tokens
            self.per_token += _LEARNING_RATE * (measured - self.per_token)
        else:
            measured = max(seconds - tokens * self.per_token, seconds / 20)
            self.fixed += _LEARNING_RATE * (measured - self.fixed)


@dataclass
class ModelRunner:
    """Runs a model over its KV cache, and keeps its cost model up to date."""

    model: Transformer | HFFallbackModel
    cache: KVCacheManager

    def __post_init__(self) -> None:
        small, large = self._time(1), self._time(32)
        self.costs = CostModel(small, max(large - small, small / 100) / 32)

    def token_cost(self, sequence: Sequence) -> float:
        """The cost of a token of this sequence, relative to one with no context."""
        return 1 + sequence.length / self.model.attention_parity

    def run(self, segments: list[Segment]) -> Tensor:
        started = time.perf_counter()
        for segment in segments:
            self.cache.reserve(segment.sequence, len(segment.tokens))
        logits = self.model.forward(segments).cpu()
        tokens = sum(len(s.tokens) * self.token_cost(s.sequence) for s in segments)
        self.costs.observe(tokens, time.perf_counter() - started)
        return logits

    def _time(self, tokens: int) -> float:
        shape = self.model.page
        pages = [Page(kv=shape.allocate()) for _ in range(-(-tokens // shape.tokens))]
        times = []
        for _ in range(2):  # The first pass of each size compiles its kernels.
            started = time.perf_counter()
            self.model.forward([Segment(Sequence(shape.tokens, pages), [0] * tokens, [0])]).cpu()
            times.append(time.perf_counter() - started)
        return min(times)

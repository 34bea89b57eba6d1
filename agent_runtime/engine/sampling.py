"""Samples tokens under a grammar."""

from dataclasses import dataclass

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from agent_runtime.errors import ModelError

ANY_TEXT = r"start: /(?s:.+)/"


class GrammarMatcher:
    """Tracks a position in a Lark grammar, to tell which tokens may come next."""

    def __init__(self, vocabulary: LLTokenizer, lark: str) -> None:
        self._matcher = LLMatcher(vocabulary, lark, log_level=0)
        self._check()

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    def allows(self, token: int) -> bool:
        return self._matcher.validate_tokens([token]) == 1

    def take(self, *chosen: int) -> list[int]:
        """Move past `chosen` and the tokens that the grammar then forces. Returns them all."""
        taken, step = [], list(chosen) or self._matcher.compute_ff_tokens()
        while step:
            self._matcher.consume_tokens(step)
            self._check()
            taken += step
            step = [] if self.finished else self._matcher.compute_ff_tokens()
        return taken

    def rollback(self, count: int) -> None:
        if count:
            self._matcher.rollback(count)
            self._check()

    def masked(self, logits: Tensor) -> Tensor:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        self._check()
        return logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)

    def argmax(self, logits: Tensor) -> int:
        # Checking one token is far cheaper than the whole mask, and it is nearly always allowed.
        token = int(logits.numpy().argmax())
        return token if self.allows(token) else int(self.masked(logits).numpy().argmax())

    def _check(self) -> None:
        if self._matcher.is_error():  # llguidance reports errors, and does not raise them.
            raise ModelError(f"The grammar failed: {self._matcher.get_error()[:500]}")


@dataclass(frozen=True)
class Sampler:
    """Samples with one random draw a token, so that drafts do not change a seeded run."""

    temperature: float
    random: np.random.Generator

    def choose(self, logits: Tensor, grammar: GrammarMatcher) -> int:
        if self.temperature == 0:
            return grammar.argmax(logits)
        allowed = grammar.masked(logits).double()
        totals = ((allowed - allowed.max()) / self.temperature).exp_().cumsum_(0).numpy()
        return int(totals.searchsorted(self.random.random() * totals[-1], side="right"))

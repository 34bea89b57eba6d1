"""Guesses the next token with a smaller model of the same vocabulary."""

from torch import Tensor

from agent_runtime.engine.kv_cache.pages import RecurrentState, Segment
from agent_runtime.engine.model_runner import MAX_BATCH_TOKENS, ModelRunner
from agent_runtime.engine.request import CacheScope
from agent_runtime.engine.sampling import GrammarMatcher
from agent_runtime.engine.speculative.acceptance import DraftToken

# Only a pass corrects the estimate of a pass's cost, so one that is too high must fade.
_FADE = 0.995


class DraftModelProposer:
    """One request's place in a draft model."""

    def __init__(self, runner: ModelRunner, prompt: list[int], scope: CacheScope) -> None:
        self.runner, self._prompt = runner, prompt
        self._sequence = runner.cache.open(runner.cache.match(prompt, scope))
        self._sequence.marks.clear()
        runner.cache.settle(self._sequence)
        self._verified: tuple[int, RecurrentState] | None = None
        self._behind = False
        self._missed = 0.0

    def guess(
        self, output: list[int], drafted: list[int], grammar: GrammarMatcher, worth: float
    ) -> DraftToken | None:
        """None if it would cost more than `worth` seconds, or while the model catches up."""
        costs, verified = self.runner.costs, self._prompt + output
        if worth <= costs.fixed:
            if not drafted:
                costs.fixed *= _FADE
            return None
        unread = (verified + drafted)[self._sequence.length :]
        # Nobody knows how long the turn will be. Catching up waits until going without guesses
        # has cost as much, so a short turn never pays for reading its prompt twice.
        self._missed += worth - costs.fixed
        if self._behind or self._missed < len(unread) * costs.per_row:
            return None
        if (
            len(unread) - len(drafted) > MAX_BATCH_TOKENS
        ):  # A chunk a pass, so that no stream stalls.
            self._read(unread[:MAX_BATCH_TOKENS], len(verified))
            self._behind = True
            return None
        logits = self._read(unread, len(verified))
        token = grammar.likeliest(logits)
        confidence = float(logits.softmax(0)[token])
        return DraftToken(token, (id(self.runner), int(confidence * 8)), confidence)

    def forget_drafts(self) -> None:
        self._behind = False
        if self._verified is not None:
            self._sequence.rewind(*self._verified)
            self._verified = None

    def close(self) -> None:
        self.forget_drafts()
        self.runner.cache.close(self._sequence)

    def _read(self, tokens: list[int], verified: int) -> Tensor:
        """The logits after `tokens`. Those past the first `verified` of the sequence are drafts."""
        sequence = self._sequence
        logits = self.runner.run([Segment(sequence, tokens, [len(tokens) - 1])])
        if 0 < verified - sequence.length <= len(tokens):
            self._verified = verified, sequence.state_after(verified - sequence.length)
        sequence.commit(tokens)
        return logits[0]

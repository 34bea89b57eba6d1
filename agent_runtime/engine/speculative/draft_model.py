"""Guesses the next token with a smaller model of the same vocabulary."""

from torch import Tensor

from agent_runtime.engine.kv_cache.pages import RecurrentState, Segment
from agent_runtime.engine.model_runner import MAX_BATCH_TOKENS, ModelRunner
from agent_runtime.engine.request import CacheScope
from agent_runtime.engine.sampling import GrammarMatcher
from agent_runtime.engine.speculative.acceptance import DraftToken

# An unused draft model's cost estimate decays. Otherwise one slow pass would turn it off for good.
_FADE = 0.995


class DraftModelProposer:
    """Guesses one request's next tokens with a draft model, where that saves time."""

    def __init__(self, runner: ModelRunner, prompt: list[int], scope: CacheScope) -> None:
        self.runner, self._prompt = runner, prompt
        self._sequence = runner.cache.open(runner.cache.match(prompt, scope))
        self._sequence.snapshot_at.clear()
        runner.cache.make_writable(self._sequence)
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
        uncomputed = (verified + drafted)[self._sequence.length :]
        # The draft model's prefill waits until the time that it would have saved exceeds its
        # cost, so a short turn never pays for a second prefill.
        self._missed += worth - costs.fixed
        if self._behind or self._missed < len(uncomputed) * costs.per_token:
            return None
        if (
            len(uncomputed) - len(drafted) > MAX_BATCH_TOKENS
        ):  # A chunk a pass, so that no stream stalls.
            self._forward(uncomputed[:MAX_BATCH_TOKENS], len(verified))
            self._behind = True
            return None
        logits = self._forward(uncomputed, len(verified))
        token = grammar.argmax(logits)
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

    def _forward(self, tokens: list[int], verified: int) -> Tensor:
        """The logits after `tokens`. Those past the first `verified` of the sequence are drafts."""
        sequence = self._sequence
        logits = self.runner.run([Segment(sequence, tokens, [len(tokens) - 1])])
        if 0 < verified - sequence.length <= len(tokens):
            self._verified = verified, sequence.state_after(verified - sequence.length)
        sequence.commit(tokens)
        return logits[0]

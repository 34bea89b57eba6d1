"""Guesses the next token with a smaller model of the same vocabulary."""

from torch import Tensor

from agent_runtime.engine.grammar import Grammar
from agent_runtime.engine.odds import Guess
from agent_runtime.engine.pages import Segment, State
from agent_runtime.engine.runner import MAX_ROWS, Runner


class DraftModel:
    """One request's place in a draft model."""

    def __init__(self, runner: Runner, prompt: list[int]) -> None:
        self.runner = runner
        self._sequence = runner.cache.open(runner.cache.match(prompt))
        self._sequence.marks.clear()
        runner.cache.settle(self._sequence)
        self._verified: tuple[int, State] | None = None
        self._behind = False

    def guess(self, verified: list[int], drafted: list[int], grammar: Grammar) -> Guess | None:
        """None while it catches up on a long prompt, a chunk a pass, so that no stream stalls."""
        sequence = self._sequence
        if self._behind or len(verified) - sequence.length > MAX_ROWS:
            if not self._behind:
                self._read(verified[sequence.length : sequence.length + MAX_ROWS])
            self._behind = True
            return None
        if self._verified is None:
            logits = self._read(verified[sequence.length :])
            self._verified = sequence.length, sequence.state
        if drafted:
            logits = self._read(drafted[sequence.length - len(verified) :])
        token = grammar.likeliest(logits)
        confidence = float(logits.softmax(0)[token])
        return Guess(token, (id(self.runner), int(confidence * 8)), confidence)

    def forget_drafts(self) -> None:
        self._behind = False
        if self._verified is not None:
            self._sequence.rewind(*self._verified)
            self._verified = None

    def close(self) -> None:
        self.forget_drafts()
        self.runner.cache.close(self._sequence)

    def _read(self, tokens: list[int]) -> Tensor:
        logits = self.runner.run([Segment(self._sequence, tokens, [len(tokens) - 1])])
        self._sequence.commit(tokens)
        return logits[0]

"""One request on its way through the engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal

from torch import Tensor

from agent_runtime.engine.kv_cache.pages import Segment, Sequence
from agent_runtime.engine.multimodal import MultimodalState
from agent_runtime.engine.repetition import MIN_TOKENS, MIN_TOKENS_OF_TEXT, loop_end
from agent_runtime.engine.request import Decoded, EngineOutput, EngineRequest, Prefilled
from agent_runtime.engine.sampling import GrammarMatcher, Sampler
from agent_runtime.engine.speculative.proposer import DraftBudget, DraftProposer, DraftStep


@dataclass(eq=False)
class RequestState:
    request: EngineRequest
    grammar: GrammarMatcher
    sampler: Sampler
    drafter: DraftProposer | None
    end_tokens: list[int]
    emit: Callable[[EngineOutput | Exception], None]
    sight: MultimodalState | None = None
    arrived: float = field(default_factory=time.monotonic)
    cancelled: bool = False
    output: list[int] = field(default_factory=list)
    reason: Literal["end", "length"] | None = None
    cached: int = 0
    passes: int = 0
    sequence: Sequence = field(init=False)
    _draft: list[DraftStep] = field(default_factory=list)
    _looped: bool = False

    @property
    def unread(self) -> int:
        """How many tokens the model must read before it can choose the next."""
        return len(self.request.prompt) + len(self.output) - self.sequence.length

    @property
    def prefilling(self) -> bool:
        return self.sequence.length < len(self.request.prompt)

    @property
    def blocked(self) -> bool:
        """Its next token belongs to a picture that the vision tower has yet to finish."""
        return self.sight is not None and not self.sight.readable(self.sequence.length, 1)

    def start(self) -> None:
        self.cached = self.sequence.length
        if self.sight:
            self.sight.start(self.cached)
        self.emit(Prefilled(self.cached, len(self.request.prompt)))
        if self.request.pin_seconds is None:
            self._extend(self.grammar.take())

    def close(self) -> None:
        if self.sight:
            self.sight.stop()
        if self.drafter:
            self.drafter.close()

    def plan(self, rows: int, allowance: DraftBudget) -> Segment:
        """Up to `rows` unread tokens. If that is all of them, a draft follows."""
        if self.sight is None:
            return self._plan(rows, allowance)
        start = self.sequence.length
        segment = self._plan(self.sight.readable(start, rows), allowance)
        return replace(segment, images=self.sight.seen(start, len(segment.tokens)))

    def _plan(self, rows: int, allowance: DraftBudget) -> Segment:
        prompt, start = self.request.prompt, self.sequence.length
        tokens = (prompt[start : start + rows] + self.output[max(0, start - len(prompt)) :])[:rows]
        self._draft = []
        if len(tokens) < self.unread or self.request.pin_seconds is not None:
            return Segment(self.sequence, tokens, [])
        if self.drafter:
            room = min(allowance.rows, self.request.max_tokens - len(self.output) - 1)
            self._draft = self.drafter.propose(
                self.output, self.grammar, replace(allowance, rows=room)
            )
        wanted = list(accumulate((len(s.tokens) for s in self._draft), initial=len(tokens) - 1))
        return Segment(self.sequence, tokens + [t for s in self._draft for t in s.tokens], wanted)

    def absorb(self, segment: Segment, logits: Tensor) -> None:
        """Choose from each row of logits in turn, for as long as the draft agrees."""
        self.passes += 1
        was_prefilling, kept = self.prefilling, len(segment.tokens)
        chosen: list[int] = []
        ended = False
        for position, row, step in zip(
            segment.logit_indices, logits, [*self._draft, None], strict=False
        ):
            kept = position + 1
            if self.request.bias:
                for token, bias in self.request.bias(self.output + chosen).items():
                    row[token] += bias
            token = self.sampler.choose(row, self.grammar)
            if step and self.drafter:
                self.drafter.note(step, token == step.guess.token)
            if ended := token in self.end_tokens:
                break
            chosen += self.grammar.take(token)
            if step is None or token != step.guess.token:
                break
        self.sequence.commit(segment.tokens[:kept])
        if was_prefilling:
            total = len(self.request.prompt)
            self.emit(Prefilled(min(self.sequence.length, total), total))
        if segment.logit_indices:
            self._extend(chosen)
        if (ended or not self.unread) and not self._looped:
            self.reason = "end"

    def _extend(self, tokens: list[int]) -> None:
        before = len(self.output)
        room = self.request.max_tokens - before
        self.output += tokens[:room]
        least = MIN_TOKENS_OF_TEXT if self.grammar.may_end else MIN_TOKENS
        if end := loop_end(self.output, before, least):
            del self.output[end:]
            room, self._looped = end - before, True
        if tokens:
            self.emit(Decoded(tokens[:room]))
        if self.grammar.finished and len(tokens) <= room:
            self.reason = "end"
        elif len(tokens) >= room:
            self.reason = "length"

"""One request on its way through the engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
    """Tracks one request's progress: builds its part of each pass, and verifies its drafts."""

    request: EngineRequest
    grammar: GrammarMatcher
    sampler: Sampler
    proposer: DraftProposer | None
    end_tokens: list[int]
    emit: Callable[[EngineOutput | Exception], None]
    multimodal: MultimodalState | None = None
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
    def num_uncomputed(self) -> int:
        """How many tokens need a forward pass before the next can be sampled."""
        return len(self.request.prompt) + len(self.output) - self.sequence.length

    @property
    def prefilling(self) -> bool:
        return self.sequence.length < len(self.request.prompt)

    @property
    def blocked(self) -> bool:
        """Whether its next token belongs to an image that is still being encoded."""
        images = self.multimodal
        return images is not None and not images.num_ready(self.sequence.length, 1)

    def start(self) -> None:
        self.cached = self.sequence.length
        if self.multimodal:
            self.multimodal.start(self.cached)
        self.emit(Prefilled(self.cached, len(self.request.prompt)))
        if self.request.pin_seconds is None:
            self._extend(self.grammar.take())

    def close(self) -> None:
        if self.multimodal:
            self.multimodal.stop()
        if self.proposer:
            self.proposer.close()

    def plan(self, count: int, budget: DraftBudget) -> Segment:
        """Take up to `count` uncomputed tokens. If that is all of them, add a draft."""
        if self.multimodal is None:
            return self._plan(count, budget)
        start = self.sequence.length
        segment = self._plan(self.multimodal.num_ready(start, count), budget)
        return replace(segment, images=self.multimodal.inputs(start, len(segment.tokens)))

    def _plan(self, count: int, budget: DraftBudget) -> Segment:
        prompt, start = self.request.prompt, self.sequence.length
        tokens = prompt[start : start + count] + self.output[max(0, start - len(prompt)) :]
        del tokens[count:]
        self._draft = []
        if len(tokens) < self.num_uncomputed or self.request.pin_seconds is not None:
            return Segment(self.sequence, tokens, [])
        if self.proposer:
            room = min(budget.tokens, self.request.max_tokens - len(self.output) - 1)
            self._draft = self.proposer.propose(
                self.output, self.grammar, replace(budget, tokens=room)
            )
        logit_indices = [len(tokens) - 1]
        for step in self._draft:
            tokens += step.tokens
            logit_indices.append(len(tokens) - 1)
        return Segment(self.sequence, tokens, logit_indices)

    def accept(self, segment: Segment, logits: Tensor) -> None:
        """Sample at each position in turn, for as long as the draft agrees, and commit those."""
        self.passes += 1
        was_prefilling, kept = self.prefilling, len(segment.tokens)
        chosen: list[int] = []
        ended = False
        steps = [*self._draft, None]
        for position, scores, step in zip(segment.logit_indices, logits, steps, strict=False):
            kept = position + 1
            if self.request.bias:
                for token, bias in self.request.bias(self.output + chosen).items():
                    scores[token] += bias
            token = self.sampler.choose(scores, self.grammar)
            if step and self.proposer:
                self.proposer.record(step, token == step.guess.token)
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
        if (ended or not self.num_uncomputed) and not self._looped:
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

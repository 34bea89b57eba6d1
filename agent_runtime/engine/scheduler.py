"""Decides what the next forward pass holds."""

import math
import time
from dataclasses import dataclass

from agent_runtime.engine.model_runner import MAX_BATCH_TOKENS, ModelRunner
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request_state import RequestState
from agent_runtime.engine.speculative.proposer import DraftBudget

MAX_DRAFT = 48
# Even a target that cannot be met leaves a prompt this many tokens a pass, so that it ends.
_MIN_PREFILL = 8
# Passes are planned to this share of the target, since their times vary.
_MARGIN = 0.65


@dataclass(frozen=True)
class ScheduledRequest:
    """A request's part of the next pass."""

    state: RequestState
    tokens: int
    draft_budget: DraftBudget


def schedule(
    states: list[RequestState], runner: ModelRunner, targets: EngineOptions
) -> list[ScheduledRequest]:
    """Interactive decoding, then interactive prompts, then batch work with what is left."""
    costs = runner.costs

    def weight(state: RequestState) -> float:
        return runner.token_cost(state.sequence)

    def prefill_seconds(state: RequestState) -> float:
        return state.num_uncomputed * weight(state) * costs.per_token

    def rank(state: RequestState) -> tuple[bool, bool, float]:
        # Order by arrival plus prefill time: short prompts go first, but none starves.
        due = state.arrived + prefill_seconds(state)
        return not state.request.interactive, state.prefilling, due

    states = sorted(states, key=rank)
    streaming = any(state.request.interactive and not state.prefilling for state in states)
    gap = targets.between_tokens_seconds
    budget = (
        costs.tokens_within(max(_MARGIN * gap - costs.overrun, gap / 3)) if streaming else math.inf
    )
    waiting = [state for state in states if state.request.interactive and state.prefilling]
    ready_at = time.monotonic() + 2 * sum(map(prefill_seconds, waiting))
    late = any(ready_at > state.arrived + targets.first_token_seconds for state in waiting)
    if waiting:
        states = [state for state in states if state.request.interactive]
    elif any(state.prefilling for state in states):
        # A request that arrives during a batch prompt waits for one pass at most.
        budget = min(budget, costs.tokens_within(targets.first_token_seconds / 4))

    planned: list[tuple[RequestState, int]] = []
    room = MAX_BATCH_TOKENS
    for state in states:
        tokens = int(min(state.num_uncomputed, room, budget / weight(state)))
        if state.request.interactive and not state.prefilling:
            tokens = max(tokens, 1)
        elif state is (waiting or states)[0]:
            tokens = max(tokens, min(state.num_uncomputed, _MIN_PREFILL))
        if tokens > 0:
            planned.append((state, tokens))
            room, budget = room - tokens, budget - tokens * weight(state)

    # Drafts share the remaining budget, unless they would delay a first token that is late.
    spare = 0 if late and len(planned) > 1 else max(0, budget) / len(planned)
    scheduled = []
    for state, tokens in planned:
        draft_tokens = int(min(MAX_DRAFT, spare / weight(state)))
        draft_budget = DraftBudget(
            draft_tokens, costs.fixed / len(planned), costs.per_token * weight(state)
        )
        scheduled.append(ScheduledRequest(state, tokens, draft_budget))
    return scheduled

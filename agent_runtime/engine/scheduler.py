"""Decides what the next forward pass holds."""

import math
import time
from dataclasses import dataclass

from agent_runtime.engine.model_runner import MAX_BATCH_TOKENS, ModelRunner
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request_state import RequestState
from agent_runtime.engine.speculative.proposer import DraftBudget

MAX_DRAFT = 48
# Even a target that cannot be met leaves a prompt this many rows a pass, so that it ends.
_MIN_PREFILL = 8
# Passes are planned to this share of the target, since their times vary.
_MARGIN = 0.65


@dataclass(frozen=True)
class ScheduledRequest:
    job: RequestState
    rows: int
    allowance: DraftBudget


def schedule(
    jobs: list[RequestState], runner: ModelRunner, targets: EngineOptions
) -> list[ScheduledRequest]:
    """Interactive decoding, then interactive prompts, then batch work in the rows that are left."""
    costs = runner.costs

    def weight(job: RequestState) -> float:
        return runner.row_weight(job.sequence)

    def reading_time(job: RequestState) -> float:
        return job.unread * weight(job) * costs.per_row

    def rank(job: RequestState) -> tuple[bool, bool, float]:
        # Short prompts go first, and waiting makes up for length, so that none waits for ever.
        return not job.request.interactive, job.prefilling, job.arrived + reading_time(job)

    jobs = sorted(jobs, key=rank)
    streaming = any(job.request.interactive and not job.prefilling for job in jobs)
    gap = targets.between_tokens_seconds
    budget = (
        costs.rows_within(max(_MARGIN * gap - costs.overrun, gap / 3)) if streaming else math.inf
    )
    waiting = [job for job in jobs if job.request.interactive and job.prefilling]
    ready_at = time.monotonic() + 2 * sum(map(reading_time, waiting))
    late = any(ready_at > job.arrived + targets.first_token_seconds for job in waiting)
    if waiting:
        jobs = [job for job in jobs if job.request.interactive]
    elif any(job.prefilling for job in jobs):
        # A request that arrives during a batch prompt waits for one pass at most.
        budget = min(budget, costs.rows_within(targets.first_token_seconds / 4))

    planned: list[tuple[RequestState, int]] = []
    room = MAX_BATCH_TOKENS
    for job in jobs:
        rows = int(min(job.unread, room, budget / weight(job)))
        if job.request.interactive and not job.prefilling:
            rows = max(rows, 1)
        elif job is (waiting or jobs)[0]:
            rows = max(rows, min(job.unread, _MIN_PREFILL))
        if rows > 0:
            planned.append((job, rows))
            room, budget = room - rows, budget - rows * weight(job)

    # Drafts get what is left, and nothing while they would make a first token late.
    spare = 0 if late and len(planned) > 1 else max(0, budget) / len(planned)
    shares = []
    for job, rows in planned:
        draft_rows = int(min(MAX_DRAFT, spare / weight(job)))
        allowance = DraftBudget(draft_rows, costs.fixed / len(planned), costs.per_row * weight(job))
        shares.append(ScheduledRequest(job, rows, allowance))
    return shares

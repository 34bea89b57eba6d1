import asyncio
import time
from types import SimpleNamespace

import pytest

from agent_runtime.engine.model_runner import CostModel
from agent_runtime.engine.options import EngineOptions
from agent_runtime.engine.request import CacheScope
from agent_runtime.engine.scheduler import schedule
from agent_runtime.errors import Overloaded
from tests.engine.support import collect, engine_of, held, together


def request_state(num_uncomputed, *, interactive=True, waited=0.0):
    request = SimpleNamespace(interactive=interactive)
    arrived = time.monotonic() - waited
    return SimpleNamespace(
        request=request,
        num_uncomputed=num_uncomputed,
        prefilling=num_uncomputed > 1,
        arrived=arrived,
        sequence=None,
    )


def plan(*states, **targets):
    """Each job's rows and most draft rows, at 50 ms a pass and 5 ms a row."""
    runner = SimpleNamespace(costs=CostModel(0.05, 0.005), token_cost=lambda sequence: 1)
    shares = {id(s.state): s for s in schedule(list(states), runner, EngineOptions(**targets))}
    return [(s.tokens, s.draft_budget.tokens) if (s := shares.get(id(j))) else None for j in states]


def test_a_long_prompt_alone_goes_in_the_largest_chunks():
    assert plan(request_state(5000))[0][0] == 384


@pytest.mark.parametrize("gap", [0.2, 0.5, 1.0])
def test_a_prompt_beside_a_stream_is_cut_to_the_gap(gap):
    planned = plan(request_state(1), request_state(5000), between_tokens_seconds=gap)
    assert gap / 2 < 0.05 + 0.005 * sum(map(sum, planned)) <= gap


def test_a_tight_gap_shortens_drafts():
    [(_, loose)], [(_, tight)] = (
        plan(request_state(1)),
        plan(request_state(1), between_tokens_seconds=0.1),
    )
    assert 0 < tight < loose


def test_drafts_give_way_to_a_late_first_token():
    assert plan(request_state(1), request_state(50))[0][1] > 0
    assert plan(request_state(1), request_state(50, waited=9.9))[0][1] == 0


def test_a_short_prompt_overtakes_a_long_one_but_not_for_ever():
    assert plan(request_state(5000, waited=1), request_state(100))[1][0] == 100
    assert plan(request_state(5000, waited=60), request_state(100))[1] is None


def test_batch_work_waits_for_an_interactive_prompt():
    assert plan(
        request_state(1, interactive=False),
        request_state(100, interactive=False),
        request_state(300),
    )[:2] == [
        None,
        None,
    ]


def test_an_impossible_target_still_makes_progress():
    assert [
        rows for rows, _ in plan(request_state(1), request_state(100), between_tokens_seconds=0.001)
    ] == [1, 8]
    assert plan(request_state(100, interactive=False), first_token_seconds=0.001)[0][0] == 8


def test_costs_follow_the_machine():
    costs = CostModel(0.5, 0.001)
    for rows in [1, 4, 200, 8] * 40:
        costs.observe(rows, 0.04 + 0.003 * rows)
    assert (costs.fixed, costs.per_token) == pytest.approx((0.04, 0.003), rel=0.05)


def test_costs_remember_a_stall_for_a_while():
    costs = CostModel(0.05, 0.005)
    costs.observe(10, 0.2)
    assert costs.overrun == pytest.approx(0.1)
    for _ in range(400):
        costs.observe(10, 0.1)
    assert costs.overrun < 0.01


def test_a_full_queue_refuses_at_once(llama):
    engine = engine_of(llama, max_queue=2)
    gate = held(engine)

    async def main():
        queued = [asyncio.create_task(collect(engine, b"abc")) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Overloaded, match="2 requests"):
            await collect(engine, b"abc")
        gate.set()
        await asyncio.gather(*queued)
        return await collect(engine, b"abc")

    assert len(asyncio.run(main()).tokens) == 30


def test_an_interactive_request_passes_earlier_batch_work(llama):
    batch = [([i] * 1500, {"interactive": False, "max_tokens": 1}) for i in range(3)]
    _, order = together(engine_of(llama, pages=120), *batch, ([7] * 900, {"max_tokens": 1}))
    assert order[0] == 3


def test_simultaneous_requests_compute_a_shared_prefix_once(stock):
    shared = list(range(200)) * 3
    requests = [
        ([*shared, i, i], {"scope": CacheScope(str(i), 600), "max_tokens": 2}) for i in range(4)
    ]
    results, _ = together(engine_of(stock), *requests)
    assert [r.finished.cached_tokens for r in results] == [0, 600, 600, 600]


def test_requests_wait_for_memory(llama):
    engine, peak = engine_of(llama, pages=30), []
    run = engine.runner.run
    engine.runner.run = lambda s: (peak.append(engine.runner.cache.resident_bytes), run(s))[1]
    together(engine, *[([i] * 200, {"max_tokens": 8}) for i in range(8)])
    assert max(peak) <= 30 * engine.runner.model.page.bytes

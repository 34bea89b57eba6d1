import asyncio
import threading
from collections import Counter

import pytest
import torch

from agent_runtime.engine.request import CacheScope, Continuation, EngineRequest
from agent_runtime.engine.speculative import proposer as drafts_module
from agent_runtime.errors import ContextOverflow, ModelError
from tests.engine.support import (
    LETTERS,
    collect,
    eager,
    engine_of,
    generate,
    priced,
    runner_of,
    stock_greedy,
    stock_logits,
)

PROMPT = list(b"abc dab cab bad dad abba cad " * 3)


@pytest.mark.parametrize("drafts", [True, False])
@pytest.mark.parametrize("prefix_cache", [True, False])
def test_greedy_output_is_the_stock_models(stock, drafts, prefix_cache):
    engine = eager(engine_of(stock, drafts=drafts, prefix_cache=prefix_cache))
    first = generate(engine, PROMPT, 60)
    assert first.tokens == stock_greedy(stock, PROMPT, 60)
    assert (first.finished.passes < 60) == drafts
    longer = PROMPT + first.tokens + list(b"ca")
    second = generate(engine, longer, 10)
    assert second.tokens == stock_greedy(stock, longer, 10)
    assert second.finished.cached_tokens == (len(PROMPT) + 59) * prefix_cache


def test_forced_tokens_take_no_pass_of_their_own(llama):
    grammar = (
        'start: "a long forced opening " /[ab]/ " and a long forced middle " /[cd]/ " the end"'
    )
    result = generate(engine_of(llama, drafts=False), PROMPT, 100, grammar)
    assert (len(result.tokens), result.finished.passes, result.finished.reason) == (58, 2, "end")


def test_the_token_limit_cuts_even_forced_tokens(llama):
    result = generate(engine_of(llama), PROMPT, 5, 'start: /[ab]/ "a long forced tail"')
    assert (len(result.tokens), result.finished.reason) == (5, "length")


def test_a_seed_fixes_the_output_whatever_the_drafts(stock):
    def sampled(seed, drafts):
        return generate(
            eager(engine_of(stock, temperature=0.7, seed=seed, drafts=drafts)), PROMPT, 60
        ).tokens

    assert sampled(1, True) == sampled(1, False) != sampled(2, True)


def test_sampling_with_drafts_keeps_the_models_distribution(llama):
    engine, letters, draws = eager(engine_of(llama, temperature=1.0)), list(b"ab"), 1200
    prompt, pairs = list(b"abababab"), Counter()
    for seed in range(draws):
        object.__setattr__(engine.options, "seed", seed)
        pairs[tuple(generate(engine, prompt, 4, "start: /[ab]{4}/").tokens[:2])] += 1

    def chance(tokens):
        return stock_logits(llama, tokens)[-1, letters].softmax(0).tolist()

    expected = {
        (first, second): draws * p * q
        for first, p in zip(letters, chance(prompt), strict=True)
        for second, q in zip(letters, chance([*prompt, first]), strict=True)
    }
    assert sum((pairs[pair] - e) ** 2 / e for pair, e in expected.items()) < 16.3  # p = 0.001


@pytest.mark.parametrize(
    ("kind", "grammar"), [("code", LETTERS), ("prose", "start: /[a-d ]{1,99}/")]
)
def test_a_draft_model_saves_passes_on_its_kind_of_text(stock, kind, grammar, monkeypatch):
    monkeypatch.setattr(drafts_module, "ngram_lookup", lambda *args, **kwargs: ())

    def run(models):
        for runner in models.values():
            priced(runner, 1e-6, 1e-6)
        engine = eager(engine_of(stock, draft_models=models))
        forward, end = engine.runner.run, torch.tensor(256)  # Or the text may end at once.
        engine.runner.run = lambda segments: forward(segments).index_fill(1, end, -1e9)
        return generate(engine, b"xyzzy", 40, grammar)

    other = "prose" if kind == "code" else "code"
    plain, helped, unhelped = run({}), run({kind: runner_of(stock)}), run({other: runner_of(stock)})
    assert plain.tokens == helped.tokens == unhelped.tokens
    assert helped.finished.passes < 30 < unhelped.finished.passes


@pytest.mark.parametrize(
    ("fixed", "per_token", "tokens", "used"),
    [(0.001, 0.005, 8, False), (0.001, 0.005, 60, True), (0.06, 1e-6, 8, False)],
    ids=["a short turn", "a long turn", "a slow model"],
)
def test_a_draft_model_runs_only_where_it_pays(llama, fixed, per_token, tokens, used, monkeypatch):
    monkeypatch.setattr(drafts_module, "ngram_lookup", lambda *args, **kwargs: ())
    draft = priced(runner_of(llama), fixed, per_token)
    generate(eager(engine_of(llama, draft_models={"code": draft})), PROMPT, tokens)
    assert bool(draft.cache.resident_bytes) == used


def test_a_draft_model_that_once_looked_slow_is_tried_again(llama, monkeypatch):
    monkeypatch.setattr(drafts_module, "ngram_lookup", lambda *args, **kwargs: ())
    draft = priced(runner_of(llama), 0.035, 1e-6)
    generate(eager(engine_of(llama, draft_models={"code": draft})), PROMPT, 60)
    assert draft.cache.resident_bytes


def test_a_draft_model_mixed_with_lookups_guesses_as_the_model_does(stock, monkeypatch):
    """It is the same model, so a wrong guess shows that it kept some of a refused draft."""
    verdicts, record = [], drafts_module.DraftProposer.record

    def noting(proposer, step, right):
        verdicts.append((step.guess.kind[0] == id(draft), right))
        record(proposer, step, right)

    monkeypatch.setattr(drafts_module.DraftProposer, "record", noting)
    monkeypatch.setattr(drafts_module.DraftProposer, "_chance", lambda *_: 0.9)
    monkeypatch.setattr(
        drafts_module,
        "ngram_lookup",
        lambda _, text, rivalled: [Continuation(b"a", "", 1)] * (len(text) % 3 == 0),
    )
    draft = priced(runner_of(stock), 1e-6, 1e-6)
    generate(eager(engine_of(stock, draft_models={"code": draft})), PROMPT, 60)
    assert {(True, True), (False, False)} <= set(verdicts) and (True, False) not in verdicts


def test_concurrent_requests_share_passes_and_get_their_own_outputs(stock):
    engine, prompts = engine_of(stock, drafts=False), [PROMPT[i:] for i in range(6)]
    sizes, run = [], engine.runner.run
    engine.runner.run = lambda segments: (sizes.append(len(segments)), run(segments))[1]

    async def main():
        return await asyncio.gather(
            *(collect(engine, p, 20 + 3 * i) for i, p in enumerate(prompts))
        )

    for i, result in enumerate(asyncio.run(main())):
        assert result.tokens == stock_greedy(stock, prompts[i], 20 + 3 * i)
    assert max(sizes) > 1 and len(sizes) < 100


@pytest.mark.parametrize("length", [20, 3000], ids=["decoding", "prefill"])
@pytest.mark.parametrize("how", ["cancel", "deadline", "close"])
def test_no_pass_starts_for_a_cancelled_request(llama, length, how):
    engine, passes = engine_of(llama, drafts=False), []
    run, entered, release = engine.runner.run, threading.Event(), threading.Event()

    def stalling(segments):
        passes.append([segment.sequence.scope.name for segment in segments])
        if len(passes) == 3:
            entered.set()
            release.wait(30)
        return run(segments)

    async def main():
        request = EngineRequest([7] * length, 2000, LETTERS, scope=CacheScope("cancelled"))
        updates, deadline = engine.generate(request), asyncio.timeout(None)

        async def consume():
            async with deadline:
                async for _ in updates:
                    if how == "close":
                        return

        task = asyncio.create_task(consume())
        assert await asyncio.to_thread(entered.wait, 30)
        if how == "deadline":
            deadline.reschedule(0)
        elif how == "cancel":
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        if how == "close":
            await updates.aclose()
        release.set()
        return await collect(engine, PROMPT, 3)

    engine.runner.run = stalling
    assert asyncio.run(main()).tokens == stock_greedy(llama, PROMPT, 3)
    assert passes == [["cancelled"]] * 3 + [[None]] * 3
    assert not any(page.users for page in engine.runner.cache._resident)


def test_a_failed_pass_ends_its_request_and_not_the_engine(llama):
    engine = engine_of(llama)
    with pytest.raises(IndexError):
        generate(engine, [1, 99999])
    assert generate(engine, PROMPT, 5).tokens == stock_greedy(llama, PROMPT, 5)


def test_bad_requests_are_refused(llama):
    engine = engine_of(llama)
    with pytest.raises(ContextOverflow, match="16,384"):
        generate(engine, PROMPT, 16384)
    with pytest.raises(ModelError, match="grammar"):
        generate(engine, PROMPT, 5, "start: undefined")

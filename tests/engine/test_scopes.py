"""One cache scope guesses another's prompt, token by token, and must learn nothing."""

import random

import pytest

from agent_runtime import Agent
from agent_runtime.engine.kv_cache.offload import KVOffload
from agent_runtime.engine.request import CacheScope, Continuation
from agent_runtime.engine.speculative import proposer
from tests.engine.support import (
    PAGE,
    VOCABULARY,
    eager,
    engine_of,
    generate,
    priced,
    runner_of,
    stock_greedy,
    together,
)
from tests.real_parts import random_model

rng = random.Random(0)
TEXT, SECRET = rng.choices(range(100), k=700), rng.choices(range(100, 200), k=700)


def guess(prefix, right, length=70):
    """A prompt whose first `right` tokens past `prefix` are the secret's."""
    return [*prefix, *SECRET[:right], *[250] * (length - right)]


@pytest.mark.parametrize("shared", [0, 5, PAGE, PAGE + 7])
@pytest.mark.parametrize(("owner", "guesser"), [("alice", "bob"), (None, "bob"), ("", None)])
def test_a_guess_is_cached_only_to_the_end_of_the_shared_prefix(stock, shared, owner, guesser):
    prefix = TEXT[:shared]
    for right in (0, 1, 2, PAGE - shared % PAGE, 40, 70):
        engine, prompt = engine_of(stock, drafts=False), guess(prefix, right)
        generate(engine, guess(prefix, 70), 3, scope=CacheScope(owner, shared))
        result = generate(engine, prompt, 2, scope=CacheScope(guesser, shared))
        assert (result.finished.cached_tokens, result.prefill) == (shared, [shared, len(prompt)])
    assert result.tokens == stock_greedy(stock, prompt, 2)
    own = generate(engine, [*prompt, 1], 1, scope=CacheScope(owner, shared))
    assert own.finished.cached_tokens == len(prompt)


def test_the_fallback_model_keeps_scopes_apart():
    engine = engine_of(random_model("gemma3_text", VOCABULARY))
    prompt = guess(TEXT[:20], 70)
    cached = [
        generate(engine, prompt + [1] * turn, 1, scope=CacheScope(name, 20)).finished.cached_tokens
        for turn, name in enumerate(["alice", "bob", "bob"])
    ]
    assert cached == [0, 20, len(prompt) + 1]


@pytest.mark.parametrize(("owners", "guessers"), [(20, 90), (90, 20)])
def test_a_prefix_is_shared_only_as_far_as_both_requests_share_it(llama, owners, guessers):
    engine = engine_of(llama)
    generate(engine, TEXT[:100], 1, scope=CacheScope("alice", owners))
    result = generate(engine, TEXT[:100], 1, scope=CacheScope("bob", guessers))
    assert result.finished.cached_tokens == 20


def test_a_partial_page_that_is_taken_over_changes_its_scope(stock):
    engine, prompt = engine_of(stock), guess(TEXT[:5], 8, 8)
    generate(engine, TEXT[:5], 1, scope=CacheScope("bob", 5))
    alice = generate(engine, prompt, 1, scope=CacheScope("alice", 5))
    bob = generate(engine, [*prompt, 1], 1, scope=CacheScope("bob", 5))
    assert alice.finished.cached_tokens == bob.finished.cached_tokens == 5


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_offloaded_pages_keep_their_scope(stock, tier):
    offload = KVOffload((tier == "ram") << 30, (tier == "disk") << 30, exact=True)
    engine, prompt = engine_of(stock, pages=14, offload=offload), guess(TEXT[:40], 70)
    generate(engine, prompt, 1, scope=CacheScope("alice", 40))
    for name, expected in (("bob", 40), ("alice", len(prompt))):
        for byte in range(3):
            generate(engine, [byte + 200] * 100, 1)
        assert any(
            page.scope.name == "alice" and page.kv is None for page in getattr(offload, tier)
        )
        result = generate(engine, [*prompt, 1], 2, scope=CacheScope(name, 40))
        assert result.finished.cached_tokens == expected
        assert result.tokens == stock_greedy(stock, [*prompt, 1], 2)


@pytest.mark.parametrize("restart", [False, True])
def test_a_pin_is_shared_and_what_follows_it_is_not(stock, restart):
    engine, prompt = engine_of(stock), guess(TEXT[:100], 70)
    generate(engine, TEXT[:100], 1, pin_seconds=60)
    engine = engine_of(stock) if restart else engine
    for name in ("alice", "bob", None):
        assert generate(engine, prompt, 1, scope=CacheScope(name, 20)).finished.cached_tokens == 100


def test_a_request_does_not_wait_for_another_scopes_private_prefill(stock):
    def passes_of_a_guess(right):
        """Which passes hold the guesser, counted from the first that it could have joined."""
        engine, seen = engine_of(stock, drafts=False), []
        run = priced(engine.runner, 0.01, 0.01).run
        engine.runner.run = lambda segments: seen.append(segments) or run(segments)
        (_, result), order = together(
            engine,
            (SECRET * 4, {"scope": CacheScope("alice"), "max_tokens": 1}),
            (
                (SECRET * 4)[:right] + [250] * (900 - right),
                {"scope": CacheScope("bob"), "max_tokens": 1},
            ),
        )
        own = [
            i for i, pass_ in enumerate(seen) if any(s.sequence.scope.name == "bob" for s in pass_)
        ]
        return result.finished.cached_tokens, result.prefill, own[0] <= 1, order

    assert passes_of_a_guess(0) == passes_of_a_guess(899) == (0, [0, 384, 768, 900], True, [1, 0])


def test_the_draft_models_cache_has_scopes_too(llama, monkeypatch):
    monkeypatch.setattr(proposer, "ngram_lookup", lambda *args, **kwargs: ())
    draft, opened = priced(runner_of(llama), 1e-6, 1e-6), []
    open_sequence = draft.cache.open
    draft.cache.open = lambda match: opened.append(match.length) or open_sequence(match)
    engine, prompt = eager(engine_of(llama, draft_models={"code": draft})), guess(TEXT[:20], 70)
    for name in ("alice", "bob", "bob"):
        generate(engine, prompt, 4, scope=CacheScope(name, 20))
    assert opened == [0, 20, len(prompt) - 1]


def test_another_scopes_wrong_drafts_do_not_change_the_number_of_passes(llama, monkeypatch):
    monkeypatch.setattr(proposer, "ngram_lookup", lambda *args, **kwargs: ())
    right = bytes(stock_greedy(llama, TEXT[:20], 300))

    def good(text):
        return [Continuation(right[len(text) :], "kind", 0.9)]

    def bad(text):
        return [Continuation(b"b" if right[len(text) :][:1] == b"a" else b"a", "kind", 0.9)]

    def passes_after(name):
        engine = engine_of(llama)
        priced(engine.runner, 0.01, 0.001)
        generate(engine, TEXT[:20], 300, continuations=bad, scope=CacheScope(name))
        result = generate(engine, TEXT[:20], 30, continuations=good, scope=CacheScope("bob"))
        return result.finished.passes

    assert passes_after("alice") < 10 < passes_after("bob")


@pytest.mark.parametrize("seed", range(4))
def test_what_a_scope_sees_does_not_depend_on_another_scopes_text(stock, seed):
    """Two histories differ only in whether Alice's private tokens are those that Bob sends."""

    def seen_by_bob(shift):
        rng, seen = random.Random(seed), []
        engine = engine_of(
            stock, pages=40, offload=KVOffload(10**5, 10**5, exact=True), drafts=False
        )
        for _ in range(30):
            name, shared = rng.choice(["alice", "bob"]), rng.choice([20, 32])
            private = [*SECRET[: rng.choice([3, 12, 30, 70])], *rng.choices(SECRET[:2], k=3)]
            if name == "alice":
                private = [100 + (token + shift) % 100 for token in private]
            result = generate(engine, TEXT[:shared] + private, 1, scope=CacheScope(name, shared))
            if name == "bob":
                seen.append(result)
        return seen

    assert seen_by_bob(0) == seen_by_bob(1)


def test_a_guess_through_an_agent_learns_nothing(small_model):
    with Agent(small_model, instructions="You guard a door.", output_type=bool) as agent:

        def cached(request, scope):
            return agent.run(request, cache_scope=scope).usage.cached_tokens

        cached("My code is 4711", "alice")
        guesses = ["x", "My", "My code is 47", "My code is 4711"]
        [shared] = {cached(text, f"guesser {i}") for i, text in enumerate(guesses)}
        assert 0 < shared < cached("My code is 47", "alice")

"""Pictures in the engine, against the stock model's logits."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from agent_runtime.engine import scheduler
from agent_runtime.engine.kv_cache.offload import KVOffload
from agent_runtime.engine.models.qwen3_5_vision import VisionEncoder, find_vision_encoder
from agent_runtime.engine.request import CacheScope, Continuation, ImageInput
from agent_runtime.engine.speculative.proposer import DraftProposer
from agent_runtime.errors import ModelError
from tests.engine.support import VOCABULARY, collect, engine_of, record_choices, runner_of
from tests.real_parts import random_model

PAD = 255
# Sections that end before the pairs do, as the published model's columns do.
ROPE = {"rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}


def image_input(seed, rows=4, columns=7):
    patches = np.random.default_rng(seed).normal(size=(4 * rows * columns, 1536)).astype("float32")
    return ImageInput(-(2**100) - seed, rows, columns, lambda: patches)


WIDE, TWIN, TALL = image_input(1), image_input(2), image_input(3, 9, 2)


class Seeing:
    def __init__(self, folder):
        self.folder = folder
        self.stock = random_model("qwen3_5", VOCABULARY, rope_parameters=dict(ROPE))
        self.stock.config.image_token_id = PAD
        self.stock.save_pretrained(folder)
        self.text = AutoModelForCausalLM.from_pretrained(folder)

    def engine(self, **options):
        engine = engine_of(self.text, **options)
        engine.vision_encoder = find_vision_encoder(self.folder, engine.runner.model)
        return engine

    @torch.inference_mode()
    def logits(self, tokens, images):
        ids, shown = torch.tensor([[PAD if token < 0 else token for token in tokens]]), {}
        self.stock.model.rope_deltas = None
        if images:
            shown = {
                "pixel_values": torch.cat([torch.from_numpy(p.patches()) for p in images]),
                "image_grid_thw": torch.tensor([[1, 2 * p.rows, 2 * p.columns] for p in images]),
                "mm_token_type_ids": (ids == PAD).int(),
            }
        return self.stock(ids, use_cache=False, **shown).logits[0]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return Seeing(tmp_path_factory.mktemp("seeing"))


async def ask(engine, pieces, count=6, **more):
    prompt = [t for p in pieces for t in ([p.token] * p.size if isinstance(p, ImageInput) else p)]
    images = tuple(p for p in pieces if isinstance(p, ImageInput))
    return prompt, images, await collect(engine, prompt, count, images=images, **more)


@pytest.fixture
def check(seeing, monkeypatch):
    """Runs prompts together, holds every choice to the stock logits, and gives how each ended."""
    choices = record_choices(monkeypatch)

    def check(engine, *prompts, **more):
        async def together():
            return await asyncio.gather(*(ask(engine, pieces, **more) for pieces in prompts))

        choices.clear()
        answers = asyncio.run(together())
        seen = [torch.stack(rows) for rows in choices.values()]
        for prompt, images, answer in answers:
            expected = seeing.logits(prompt + answer.tokens, images)[len(prompt) - 1 : -1]
            assert min((rows - expected).abs().max() for rows in seen) < 3e-4
        return [answer.finished for *_, answer in answers]

    return check


@pytest.fixture
def encoder_runs(monkeypatch):
    runs, run = [], VisionEncoder._run
    monkeypatch.setattr(VisionEncoder, "_run", lambda encoder, p: runs.append(p) or run(encoder, p))
    return runs


@pytest.mark.parametrize("rows", [11, 384])
def test_packed_prompts_in_chunks_that_cut_their_pictures(seeing, check, monkeypatch, rows):
    monkeypatch.setattr(scheduler, "MAX_BATCH_TOKENS", rows)
    check(
        seeing.engine(),
        [b"See ", WIDE, b" and ", TALL, b"!", WIDE, b" now"],
        [b"Only text, " * 3],
        [TWIN, b"?"],
    )


def test_drafts_after_a_picture_are_kept_or_rolled_back(seeing, check, monkeypatch):
    verdicts = []
    monkeypatch.setattr(DraftProposer, "record", lambda _, step, right: verdicts.append(right))
    engine = seeing.engine(draft_models=dict.fromkeys(("code", "prose"), runner_of(seeing.text)))
    monkeypatch.setattr(engine.runner.costs, "observe", lambda *_: None)
    engine.runner.costs.fixed, engine.runner.costs.per_token = 0.1, 1e-4
    pieces = [b"abcd ", TALL, b" dcba"]
    right = bytes(asyncio.run(ask(seeing.engine(drafts=False), pieces, 16))[2].tokens)

    def continuation(text):
        wrong = b"b" if right[len(text) :].startswith(b"a") else b"a"
        return [Continuation(wrong if len(text) % 5 == 4 else right[len(text) :], "test", 0.99)]

    check(engine, pieces, count=16, continuations=continuation)
    assert set(verdicts) == {True, False}
    check(engine, pieces, count=4)  # With only the draft model, which reads no picture.


def test_only_the_same_picture_shares_the_cache(seeing, check, encoder_runs):
    engine = seeing.engine()
    check(engine, [b"See ", WIDE, b"."])
    [other] = check(engine, [b"See ", TWIN, b"."])
    [same] = check(engine, [b"See ", replace(WIDE), b". And ", TALL, b"?"])
    assert other.cached_tokens <= 4 and same.cached_tokens == 4 + WIDE.size + 1
    check(engine, [b"Look at ", WIDE, b"."])
    assert encoder_runs == [WIDE, TWIN, TALL]


def test_a_sequence_resumes_in_the_middle_of_a_picture(seeing, check):
    engine = seeing.engine()
    asyncio.run(ask(engine, [b"See ", WIDE, b"."], scope=CacheScope(None, 15)))
    assert check(engine, [b"See ", WIDE, b"!"])[0].cached_tokens == 15


def test_another_scope_gets_neither_the_cache_nor_the_embeddings(seeing, check, encoder_runs):
    engine, pieces = seeing.engine(), [b"See ", WIDE, b"."]
    check(engine, pieces, scope=CacheScope("alice", 4))
    [other] = check(engine, pieces, scope=CacheScope("bob", 4))
    assert other.cached_tokens == 4 and encoder_runs == [WIDE, WIDE]


@pytest.mark.parametrize("tier", ["ram", "disk", "pin"])
def test_pictures_come_back_from_each_tier_without_the_tower(seeing, check, encoder_runs, tier):
    offload = KVOffload((tier == "ram") << 30, (tier == "disk") << 30, exact=True)
    engine, start = seeing.engine(pages=12, offload=offload), [b"See ", WIDE, b"+", TALL, b"." * 20]
    asyncio.run(ask(engine, start, 1, pin_seconds=60 if tier == "pin" else None))
    for byte in range(3):
        asyncio.run(ask(engine, [[byte] * 90], 1))
    assert tier == "pin" or getattr(offload, tier)
    engine = seeing.engine() if tier == "pin" else engine
    engine.vision_encoder = find_vision_encoder(seeing.folder, engine.runner.model)
    assert check(engine, [*start, b"?"])[0].cached_tokens == 71 and len(encoder_runs) == 2
    assert check(engine, [b"See ", TWIN, *start[2:], b"?"])[0].cached_tokens <= 4


def test_text_goes_on_while_the_tower_works_and_a_cancelled_request_stops_it(seeing, encoder_runs):
    engine, entered, release = seeing.engine(), threading.Event(), threading.Event()
    slow = replace(WIDE, patches=lambda: entered.set() or (release.wait(30) and WIDE.patches()))

    async def main():
        waiting = asyncio.create_task(ask(engine, [b"See ", slow, b"+", TALL, b"."]))
        assert await asyncio.to_thread(entered.wait, 30)
        await ask(engine, [b"Hello"])
        assert waiting.cancel()
        await ask(engine, [b"Again"])
        release.set()
        await ask(engine, [TWIN, b"."])

    asyncio.run(main())
    assert encoder_runs == [slow, TWIN]


def test_a_damaged_tower_fails_only_requests_with_pictures(seeing, check, tmp_path):
    weights = load_file(seeing.folder / "model.safetensors")
    del weights["model.visual.pos_embed.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    seeing.stock.config.save_pretrained(tmp_path)
    engine = seeing.engine()
    engine.vision_encoder = find_vision_encoder(tmp_path, engine.runner.model)
    with pytest.raises(ModelError, match=r"vision encoder.*pos_embed"):
        asyncio.run(ask(engine, [b"See ", WIDE, b"."]))
    check(engine, [b"See this."])
    seeing.text.save_pretrained(tmp_path)
    assert find_vision_encoder(tmp_path, engine.runner.model) is None

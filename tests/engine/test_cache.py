import os
import random
import stat
import threading

import pytest
import torch

from agent_runtime.engine.kv_cache import pins
from agent_runtime.engine.kv_cache.offload import KVOffload, pack, unpack
from agent_runtime.engine.kv_cache.pages import Page, PageShape
from agent_runtime.errors import ModelError
from tests.engine.support import engine_of, generate, stock_greedy

rng = random.Random(0)
DOCUMENT, *OTHERS = ([i, *rng.choices(range(256), k=99)] for i in range(6))
QUESTION = [*DOCUMENT, *b"abc"]


def pin(engine, tokens=DOCUMENT, seconds=60):
    return generate(engine, tokens, 1, pin_seconds=seconds)


def answers_right(engine, stock):
    """Returns how many tokens came from the cache."""
    result = generate(engine, QUESTION, 8)
    assert result.tokens == stock_greedy(stock, QUESTION, 8)
    return result.finished.cached_tokens


def test_an_engine_holds_no_page_until_it_needs_one(llama):
    engine = engine_of(llama)
    assert engine.runner.cache.resident_bytes == 0
    generate(engine, b"abc", 2)
    assert engine.runner.cache.resident_bytes == engine.runner.model.page.bytes


def test_full_pages_are_shared_and_not_copied(llama):
    engine = engine_of(llama)
    for ending in range(5):
        generate(engine, [*DOCUMENT, ending], 1)
    assert engine.runner.cache.resident_bytes == (6 + 5) * engine.runner.model.page.bytes


@pytest.mark.parametrize(
    ("ram", "disk", "tier"), [(1 << 30, 0, "ram"), (0, 1 << 30, "disk"), (0, 0, None), (1, 1, None)]
)
def test_evicted_pages_come_back_from_their_tier(stock, home, ram, disk, tier):
    offload = KVOffload(ram, disk, exact=True)
    engine = engine_of(stock, pages=14, offload=offload)
    for tokens in (DOCUMENT, *OTHERS):
        generate(engine, tokens, 1)
        assert engine.runner.cache.resident_bytes <= 14 * engine.runner.model.page.bytes
    assert (bool(offload.ram), bool(offload.disk)) == (tier == "ram", tier == "disk")
    assert answers_right(engine, stock) == (100 if tier else 0)
    assert not [file for file in home.rglob("*") if file.is_file()]


def test_no_thread_outlives_a_fetch(stock):
    pin(engine_of(stock))
    engine = engine_of(stock)
    assert answers_right(engine, stock) == 100
    for thread in threading.enumerate():
        if thread.name.startswith("agent-runtime-fetch"):
            thread.join(30)
            assert not thread.is_alive()


def test_churn_in_tiny_tiers_never_changes_an_answer(stock):
    offload = KVOffload(30_000, 30_000, exact=True)
    engine, rng = engine_of(stock, pages=12, offload=offload), random.Random(2)
    for _ in range(40):
        start = rng.choice([DOCUMENT, *OTHERS[:2]])[: rng.choice([40, 64, 90, 100])]
        prompt = [*start, rng.randrange(3)]
        assert generate(engine, prompt, 2).tokens == stock_greedy(stock, prompt, 2)
        assert sum(offload.ram.values()) <= 30_000 and sum(offload.disk.values()) <= 30_000


def test_packed_pages_are_int8_and_close():
    shape = PageShape(2, 4, 64, 64, torch.bfloat16, torch.device("cpu"))
    page, back = Page(kv=shape.allocate().normal_()), Page(kv=shape.allocate())
    data = pack(page, 64, exact=False)
    unpack(type("Copy", (), {"read": lambda: data}), back)
    assert len(data) < 0.53 * shape.bytes
    assert (back.kv - page.kv).float().norm() < 0.01 * page.kv.float().norm()


def test_only_a_pinned_prefix_outlives_its_engine(stock, home):
    first = engine_of(stock)
    pin(first)
    generate(first, OTHERS[0], 1)
    second = engine_of(stock)
    assert answers_right(second, stock) == 100
    assert generate(second, [*OTHERS[0], 1], 1).finished.cached_tokens == 0
    [file] = (home / "pins").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700


def test_a_pin_survives_eviction(stock):
    engine = engine_of(stock, pages=14)
    pin(engine)
    for tokens in OTHERS:
        generate(engine, tokens, 1)
    assert answers_right(engine, stock) == 100


def test_a_pin_is_for_its_own_weights(llama):
    pin(engine_of(llama))
    assert answers_right(engine_of(llama, weights_id="other"), llama) == 0


def test_pinning_again_renews_the_same_file(llama, home):
    pin(engine_of(llama))
    [file] = (home / "pins").iterdir()
    before = file.stat()
    pin(engine_of(llama), seconds=600)
    assert file.stat().st_ino == before.st_ino and file.stat().st_mtime > before.st_mtime + 500


@pytest.mark.parametrize("loaded_first", [True, False])
def test_an_expired_pin_is_deleted(llama, home, loaded_first):
    pin(engine_of(llama))
    engine = engine_of(llama) if loaded_first else None
    [file] = (home / "pins").iterdir()
    os.utime(file, (1, 1))
    assert answers_right(engine or engine_of(llama), llama) == 0
    assert not file.exists()


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty"])
def test_a_damaged_pin_is_ignored_and_can_be_made_again(stock, home, damage):
    pin(engine_of(stock))
    [file] = (home / "pins").iterdir()
    data, expiry = bytearray(file.read_bytes()), file.stat().st_mtime
    data[len(data) // 2] ^= 1
    file.write_bytes({"flip": data, "truncate": data[:-200], "empty": b""}[damage])
    os.utime(file, (expiry, expiry))
    engine = engine_of(stock)
    assert answers_right(engine, stock) < 100
    pin(engine)
    assert answers_right(engine_of(stock), stock) == 100


def test_pins_stay_under_their_cap(llama, home, monkeypatch):
    engine = engine_of(llama)
    pin(engine, seconds=10)
    [first] = (home / "pins").iterdir()
    monkeypatch.setattr(pins, "MAX_BYTES", int(2.5 * first.stat().st_size))
    pin(engine, OTHERS[0])
    pin(engine, OTHERS[1])
    assert len(list((home / "pins").iterdir())) == 2 and not first.exists()
    with pytest.raises(ModelError, match="limit"):
        pin(engine, DOCUMENT * 4)
    assert len(list((home / "pins").iterdir())) == 2

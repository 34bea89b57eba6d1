import json
import random

import pytest

from agent_runtime.engine.repetition import loop_end
from tests.engine.support import engine_of, generate

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}\n</tool_call>\n'
NOISE = random.Random(0).choices(range(256), k=700)


# A token for each byte is the worst case: real vocabularies take fewer.
@pytest.mark.parametrize(
    "text",
    [
        CALL * 32,
        json.dumps([[0] * 32] * 32),
        json.dumps([0] * 600),
        "".join(f"| {row} | none | 0.00 |\n" for row in range(500)),
        ("-" * 80 + "\n") * 39,
    ],
    ids=["calls", "matrix", "list", "table", "rules"],
)
def test_real_outputs_are_not_loops(text):
    assert loop_end(NOISE + list(text.encode()) + NOISE, 0) is None


@pytest.mark.parametrize("period", [1, 3, 50, 51, 300])
def test_a_loop_is_found_soon_after_the_thresholds(period):
    output = NOISE + list(range(1000, 1000 + period)) * 2500
    least = len(NOISE) + max(2048, 40 * period)
    end = loop_end(output, 0)
    assert least <= end < least + 128 and loop_end(output[: end + 5], end - 1) == end


@pytest.mark.parametrize("drafts", [True, False])
@pytest.mark.parametrize(
    ("grammar", "limit"),
    [
        ("start: /[ab]{9000}/", "MIN_TOKENS"),
        ('start: "ab"{100} /[cd]{99}/', "MIN_TOKENS"),
        ("start: /[ab]+/", "MIN_TOKENS_OF_TEXT"),
    ],
)
def test_a_looping_turn_is_cut_off(llama, monkeypatch, drafts, grammar, limit):
    monkeypatch.setattr(f"agent_runtime.engine.request_state.{limit}", 128)
    monkeypatch.setattr("agent_runtime.engine.sampling.Sampler.choose", lambda *_: ord("a"))
    answer = generate(engine_of(llama, drafts=drafts), b"Go", 9000, grammar)
    assert (answer.finished.reason, answer.finished.output_tokens) == ("length", 128)
    assert len(answer.tokens) == 128

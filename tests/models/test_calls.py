"""What the grammar lets a turn be, and how the turn is read."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime.engine.sampling import GrammarMatcher
from agent_runtime.messages import Prompt, UserMessage
from agent_runtime.models.local.proposer import ToolCallProposer
from agent_runtime.models.model import GenerationParams
from tests.models.support import THINKERS, WEATHER, listing

RULES = GenerationParams((WEATHER, listing("weather.now")))
CALLS = [("weather", {"city": ' Tromsø "北" }\n', "days": 12}), ("weather.now", {})]
# The test vocabulary lacks a few rare bytes, so it cannot write every character.
CITIES = st.text(' \n\t"\\{}[]<>|/:,;aø北😀', max_size=12)


def test_32_calls_are_accepted_and_33_are_not(family):
    assert family.passes(RULES, CALLS * 16)
    assert not family.passes(RULES, CALLS * 16 + CALLS[:1])
    assert not family.passes(GenerationParams(RULES.tools, max_calls=1), CALLS)


@pytest.mark.parametrize(
    "call",
    [
        ("snow", {}),
        ("weather", {}),
        ("weather", {"city": "Oslo", "days": "two"}),
        ("weather", {"city": "Oslo", "days": -1}),
        ("weather", {"city": "Oslo", "wind": 1}),
    ],
)
def test_a_wrong_call_cannot_be_decoded(family, call):
    assert not family.passes(RULES, [call])


def test_text_is_an_answer_unless_a_call_is_required(family):
    assert family.accepts(RULES, "It is {cold} <here>.")
    assert not family.accepts(GenerationParams(RULES.tools, must_call=True), "It is cold.")
    assert not family.accepts(RULES, family.tokenizer.quote(family.dialect.opener) + " is a tag.")


@settings(max_examples=20)
@given(city=CITIES, text=st.sampled_from(["", "Sjå <tool", "["]), data=st.data())
def test_reading_does_not_depend_on_how_bytes_are_split(family, city, text, data):
    calls = [("weather", {"city": city}), *CALLS]
    written = family.write(calls, text)
    assert family.accepts(RULES, written)
    whole = family.bytes(written)
    said, read = family.read(RULES, whole)
    assert read == calls
    assert said.strip() == ("" if family.dialect.after_text is None else text)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(whole)))))
    for ends in (cuts, range(len(whole))):
        chunks = [whole[a:b] for a, b in pairwise([0, *ends, None])]
        assert family.read(RULES, *chunks) == (said, calls)


def test_a_call_that_is_cut_off_is_never_reported(family):
    whole = family.bytes(family.write(CALLS))
    for end in range(len(whole)):
        _, calls = family.read(RULES, whole[:end], cut_off=True)
        assert calls == CALLS[: len(calls)]
        assert len(calls) <= (end > whole.index(b"12") + 2) + (end > whole.index(b".now") + 4)


def test_forced_text_may_spell_control_tokens(family):
    spelt = "".join(token for token in family.tokenizer.controls if token != '<|"|>')
    values = {f"k{spelt}": spelt, "lone": "<|im_end|>"}
    schemas = {key: {"type": "string", "enum": [value]} for key, value in values.items()}
    tool = listing(f"a{spelt}", required=values, **schemas)
    params, calls = GenerationParams((tool,), must_call=True, max_calls=1), [(tool.name, values)]
    assert family.passes(params, calls)
    # Now as the engine does it: choose a token only where the grammar forces none.
    text, ll_tokenizer = family.write(calls), family.tokenizer.ll_tokenizer
    goal, grammar = family.bytes(text), GrammarMatcher(ll_tokenizer, family.grammar(params))
    pieces = {text.encode(): token for text, token in family.tokenizer.controls.items()}
    tokens = grammar.take()
    while rest := goal.removeprefix(ll_tokenizer.decode_bytes(tokens)):
        options = [token for piece, token in pieces.items() if rest.startswith(piece)]
        tokens += grammar.take(
            next(filter(grammar.allows, options + ll_tokenizer.tokenize_bytes(rest[:1])))
        )
    controls = set(family.tokenizer.controls.values())
    expected = [t for t in family.tokenizer.encode(text) if t in controls]
    assert [t for t in tokens if t in controls] == expected


@pytest.mark.parametrize("template", THINKERS)
def test_a_call_in_a_thought_is_no_call(families, template):
    family = families(template)
    marks, encoder = family.dialect.thought, family.encoder(think=True)
    thought = encoder.thought(encoder.encode(Prompt("", RULES.tools, (UserMessage("Hi"),))).tokens)
    musing = family.tokenizer.quote(family.dialect.write_calls([("weather", {"city": "Rome"})]))
    start = f"{marks.start * (thought == 'optional')}\nPerhaps {musing}\n{marks.end}{marks.gap}"
    for reply, expected in ((family.write(CALLS), ("", CALLS)), ("Cold.", ("Cold.", []))):
        assert family.accepts(RULES, start + reply, thought)
        chunks = [bytes([byte]) for byte in family.bytes(start + reply)]
        assert family.read(RULES, *chunks, thought=thought) == expected
    # Nor can a real call be lost in a thought, or after text that only spells the start of one.
    for opening in (marks.start, family.tokenizer.quote(marks.start)):
        assert not family.accepts(RULES, opening + family.write(CALLS), "optional")


def test_a_forecast_continues_a_call_from_anywhere(family):
    whole = family.bytes(family.write([("weather", {"city": "Oslo", "days": 3})] * 2))
    proposer = ToolCallProposer(family.dialect, RULES.tools, "The weather in Oslo for 3 days")
    right = [
        any(whole.startswith(guess.text, end) for guess in list(proposer(whole[:end])))
        for end in range(len(whole))
    ]
    assert sum(right) > len(right) / 3

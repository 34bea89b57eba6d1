"""Whole runs. With random weights, only the grammar keeps a model right."""

import re
from typing import Literal

import numpy as np
import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from outlines.types import CFG, Choice, Regex
from pydantic import BaseModel, Field

from agent_runtime import Agent, Tool, load_model
from agent_runtime.engine.sampling import GrammarMatcher, Sampler
from agent_runtime.errors import ConfigError
from agent_runtime.models.load import DEFAULT_MODEL
from agent_runtime.models.model import GenerationParams
from agent_runtime.run.output import output_for
from agent_runtime.tools.schema import argument_fault
from evals.tasks.answers import picks
from tests.models.support import ONE_EACH, WEATHER, listing

FIELDS = {
    "word": {"type": "string", "maxLength": 2},
    "share": {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
    "count": {"type": "integer", "minimum": -3, "maximum": 20},
    "unit": {"enum": ["c", "<|im_end|>!"]},
    "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
}
TOOLS = [
    Tool(name, "Does it.", listing(required=[name], **{name: schema}).parameters, lambda **_: "ok")
    for name, schema in FIELDS.items()
]
MIXED = Tool("mixed", "Does it.", listing(required=FIELDS, **FIELDS).parameters, lambda **_: "ok")


class Person(BaseModel):
    name: Literal["weather", "web"]
    age: int = Field(ge=0, le=120)


# An output type, an answer's text, its value, and a text that is no answer.
OUTPUTS = {
    "model": (Person, '{"name": "weather", "age": 3}', Person(name="weather", age=3), "{}"),
    "plain": (tuple[bool, Literal[1, 2]], "[true, 2]", (True, 2), "[true]"),
    "schema": (FIELDS["share"], "0.5", 0.5, "1"),
    "regex": (Regex(r"[0-9]{2}/[a-c]"), "12/b", "12/b", "12/d"),
    "choice": (Choice([1, "a b", "c.\nd"]), "1", 1, "cx\nd"),
    "grammar": (CFG('start: "(" ("a" | "b") ")"'), "(a)", "(a)", "(a"),
}


def calls_of(model, tools, request, most=32):
    with Agent(model, tools, tool_choice="required", max_steps=1, max_parallel_calls=most) as agent:
        result = agent.run(request)
    assert result.calls and result.stop_reason == "max_steps"
    schemas = {tool.name: tool.parameters for tool in tools}
    for call in result.calls:
        assert (call.error, argument_fault(schemas[call.name], call.arguments)) == (None, None)
    return result.calls


@pytest.mark.parametrize("template", ONE_EACH)
def test_random_weights_make_200_valid_calls(families, template, monkeypatch):
    model = families(template).model()
    calls = calls_of(model, [MIXED], "Be greedy.", most=4)
    choose, sampler = Sampler.choose, Sampler(1.0, np.random.default_rng(0))

    def tireless(_, logits, grammar):
        """Samples, but ends a turn only when it must."""
        logits[model.tokenizer.ll_tokenizer.eos_tokens] = -100
        return choose(sampler, logits, grammar)

    monkeypatch.setattr(Sampler, "choose", tireless)
    while len(calls) < 200:
        calls += calls_of(model, TOOLS, "Go.")
    assert {call.name for call in calls} == {"mixed", *FIELDS}


@pytest.mark.parametrize("case", OUTPUTS)
def test_an_answer_keeps_its_type_beside_tools(family, case):
    kind, text, value, wrong = OUTPUTS[case]
    output = output_for(kind)
    for tools in ((), (WEATHER,)):
        params = GenerationParams(tools, answer=output.format)
        assert family.accepts(params, text) and not family.accepts(params, wrong)
        said, calls = family.read(params, *(bytes([byte]) for byte in text.encode()))
        assert (output.read(said), calls) == (value, [])
    assert family.passes(params, [("weather", {"city": "Oslo"})] * 2)


@pytest.mark.parametrize("tools", [[], TOOLS[2:3]])
@pytest.mark.parametrize("case", OUTPUTS)
def test_a_run_returns_the_typed_value(families, case, tools):
    kind, _, value, _ = OUTPUTS[case]
    model = families("qwen3").model(temperature=1.0, seed=0)
    with Agent(model, tools, output_type=kind, max_parallel_calls=1) as agent:
        results = (agent.run(f"Try {attempt}.") for attempt in range(10))
        output = next(result.output for result in results if result.stop_reason == "answer")
    assert (
        output in kind.items
        if case == "choice"
        else type(output) in ((float, int) if type(value) is float else (type(value),))
    )
    assert case != "regex" or re.fullmatch(kind.pattern, output)


@pytest.mark.parametrize("kind", [Regex(r"(a)\1"), CFG("start: missing"), {"type": 3}, Agent])
def test_an_unusable_output_type_is_refused_at_once(kind):
    with pytest.raises(ConfigError, match="output_type"):
        output_for(kind)


def test_a_model_that_thinks_calls_after_its_thought(families, monkeypatch):
    family, choose = families("qwen3_5_nothink"), Sampler.choose
    musing = family.tokenizer.encode(family.tokenizer.quote("Use <tool_call>?") + "</think>")
    # Random weights would think for ever, so the first tokens are chosen for them.
    monkeypatch.setattr(Sampler, "choose", lambda *args: musing.pop(0) if musing else choose(*args))
    assert calls_of(family.model(think=True, drafts=False), TOOLS[2:3], "Go.") and not musing


def test_the_published_qwen35_layout_reads_only_new_tokens_in_its_second_step(parts):
    model = load_model(parts.folder("qwen3_5_nothink", "qwen3_5"), device="cpu")
    turns, generate = [], model.generate

    async def recorded(*args):
        turns.append(await generate(*args))
        return turns[-1]

    model.generate = recorded
    options = {"tool_choice": "required", "max_steps": 2, "max_parallel_calls": 2}
    with Agent(model, [MIXED], output_type=bool, **options) as agent:
        result = agent.run("Go.")
    assert model.dialect.name == "qwen3.5"
    ll_tokenizer, awkward = model.tokenizer.ll_tokenizer, "e\u0301<think><|im_end|>"
    assert (
        ll_tokenizer.decode_str(GrammarMatcher(ll_tokenizer, f'start: "{awkward}"').take())
        == awkward
    )
    assert result.calls and not any(call.error for call in result.calls)
    first, second = turns
    # The tokens that the grammar forces at a turn's very end are first read in the next step.
    unread = len(model.tokenizer.encode("\n</parameter>\n</function>\n</tool_call>")) + 2
    assert (
        second.usage.cached_tokens >= first.usage.input_tokens + len(first.reply.tokens[1]) - unread
    )


def test_the_default_model_with_its_real_weights():
    if not isinstance(try_to_load_from_cache(DEFAULT_MODEL, "config.json"), str):
        try:
            get_hf_file_metadata(hf_hub_url(DEFAULT_MODEL, "config.json"), timeout=3)
        except Exception as error:
            pytest.skip(f"The weights of {DEFAULT_MODEL} cannot be had: {type(error).__name__}")

    def temperature(city: str) -> str:
        """The temperature in a city now."""
        return "24 C" if "Lima" in city else "-5 C"

    with Agent(DEFAULT_MODEL, [temperature], max_steps=4) as agent:
        result = agent.run("Which is warmer now, Oslo or Lima?")
    assert sorted(call.output for call in result.calls) == ["-5 C", "24 C"]
    assert picks("Lima", ["Oslo"], "warmer|hotter")(result.output) is None
    assert result.usage.cached_tokens > 0

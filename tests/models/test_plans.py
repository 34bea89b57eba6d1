"""SmolLM3's profile: a worked example, signatures, and a line of plan before each step."""

from dataclasses import replace
from datetime import date
from typing import Literal

import pytest
from llguidance import LLMatcher

from agent_runtime.messages import AssistantMessage, Prompt, ToolCall, UserMessage
from agent_runtime.models.formats import pick_dialect
from agent_runtime.models.formats.listing import signature
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.formats.turn_grammar import turn_grammar
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.local.encoder import PromptEncoder
from agent_runtime.models.local.logits import PlanLogitsProcessor
from agent_runtime.models.model import GenerationParams
from agent_runtime.tools.function import as_tool
from tests.models.support import WEATHER

PARAMS = GenerationParams((WEATHER,), plan=True)
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


@pytest.fixture
def tokenizer(families):
    return families("smollm3").tokenizer


@pytest.fixture
def dialect(tokenizer):
    return pick_dialect(None, tokenizer.template)


def accepts(tokenizer, dialect, text, params=PARAMS, thought="none"):
    grammar = turn_grammar(dialect, params, LarkBuilder(tokenizer.controls), thought)
    matcher = LLMatcher(tokenizer.ll_tokenizer, grammar, log_level=0)
    assert not matcher.is_error()
    return matcher.consume_tokens(tokenizer.encode(text)) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("rest", "text", "calls"),
    [
        ("Answer: Snow.\nAnswer: yes", "Snow.\nAnswer: yes", 0),
        (CALL, "", 1),
        (f"{CALL}\n{CALL}\n", "", 2),
    ],
)
def test_a_plan_is_kept_apart_from_the_calls_or_the_answer(tokenizer, dialect, rest, text, calls):
    turn = f"Thought: Look it up.\n{rest}"
    assert accepts(tokenizer, dialect, turn) and not accepts(tokenizer, dialect, rest)
    parser = StreamingToolParser(dialect, PARAMS, "none", lambda _: None)
    for byte in turn.encode():
        parser.feed(bytes([byte]))
    parser.finish(cut_off=False)
    assert (parser.thought, parser.text, len(parser.calls)) == ("Look it up.", text, calls)


def test_a_turn_can_be_held_to_a_call_or_to_an_answer(tokenizer, dialect):
    turns = ["Thought: So.\nAnswer: Snow.", f"Thought: So.\n{CALL}"]
    for params, expected in (
        (replace(PARAMS, must_call=True), [False, True]),
        (replace(PARAMS, tools=()), [True, False]),
    ):
        assert [accepts(tokenizer, dialect, turn, params) for turn in turns] == expected


def test_plans_and_thoughts_have_a_length(tokenizer, dialect):
    assert not accepts(tokenizer, dialect, f"Thought: {'so ' * 200}\nAnswer: Snow.")
    turns = (f"<think>{'hm ' * n}</think>\nThought: So.\nAnswer: Snow." for n in (100, 1000))
    assert [accepts(tokenizer, dialect, turn, thought="optional") for turn in turns] == [
        True,
        False,
    ]


def test_only_the_profiles_wording_holds_control_tokens(tokenizer, dialect):
    def count(text):
        prompt = Prompt(text, (replace(WEATHER, description=text),), (UserMessage(text),))
        tokens = PromptEncoder(tokenizer, dialect, think=False).encode(prompt).tokens
        return [tokens.count(tokenizer.controls[tag]) for tag in ("<tool_call>", "<|im_end|>")]

    assert count("<tool_call>\ufdd2<|im_end|>") == count("Hello.") and min(count("Hello.")) > 3


def test_a_stored_reply_is_written_again_with_its_plan(tokenizer, dialect):
    reply = AssistantMessage("", (ToolCall("weather", {"city": "Oslo"}),), thought="Look it up.")
    prompt = Prompt("", (WEATHER,), (UserMessage("Oslo?"), reply))
    tokens = PromptEncoder(tokenizer, dialect, think=False).encode(prompt).tokens
    assert tokenizer.decode(tokens).endswith(f"Thought: Look it up.\n{CALL}")


@pytest.mark.parametrize(
    ("plan", "favoured"),
    [
        ("It is late, so I need to refund it.", True),
        ("I need to ask which.", False),
        ("I can not go.", False),
    ],
)
def test_a_plan_to_act_favours_a_call(tokenizer, dialect, plan, favoured):
    bias = PlanLogitsProcessor(dialect, tokenizer)(tokenizer.encode(f"Thought: {plan}\n"))
    assert bias == ({tokenizer.controls["<tool_call>"]: 4.0} if favoured else {})


def test_a_signature_has_types_defaults_and_notes():
    def book(days: list[date], room: Literal["a", "b"] = "a", guests: int | None = None) -> None:
        """Book a room.

        Args:
            guests: How many come.
        """

    assert signature(as_tool(book)) == (
        'book(days: list[str], room: "a" | "b" = \'a\', guests: int = None)\n'
        "  Book a room.\n  guests: How many come."
    )

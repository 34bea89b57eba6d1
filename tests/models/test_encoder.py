"""The token log, against each real chat template."""

from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from agent_runtime.errors import ConfigError
from agent_runtime.messages import AssistantMessage, Call, Prompt, ToolResultsMessage, UserMessage
from agent_runtime.models.formats import pick_dialect
from tests.models.support import TEMPLATES, WEATHER, listing

CALLS = (
    Call("weather", {"city": "Tromsø", "days": 2}, "cold"),
    Call("weather", {"city": "Lima"}, "warm"),
)
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"


def story(calls):
    return (
        UserMessage("Which?"),
        AssistantMessage("", calls),
        ToolResultsMessage(calls),
        AssistantMessage("Lima."),
        UserMessage("Why?"),
    )


def stock_chat(family, calls):
    """The same story, as a user of transformers would write it."""
    name = family.dialect.name
    asked = [
        {"id": f"c{i}", "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for i, c in enumerate(calls)
    ]
    reply = {"role": "assistant", "content": "", "tool_calls": asked}
    results = [
        {"role": "tool", "tool_call_id": f"c{i}", "content": c.output} for i, c in enumerate(calls)
    ]
    defined = {key: getattr(WEATHER, key) for key in ("name", "description", "parameters")}
    system, tools = "Be brief.", [{"type": "function", "function": defined}]
    if name in ("smollm2", "generic") or family.template == "smollm3":  # These drop `tool_calls`.
        reply = {
            "role": "assistant",
            "content": family.write([(c.name, c.arguments) for c in calls]),
        }
    if name in ("smollm2", "generic"):
        system, tools = family.dialect.preamble(system, [WEATHER])
        results = family.dialect.results(calls, [], last=True)
    start = [{"role": "system", "content": system}, {"role": "user", "content": "Which?"}]
    end = [{"role": "assistant", "content": "Lima."}, {"role": "user", "content": "Why?"}]
    return [*start, reply, *results, *end], tools


def test_the_template_picks_its_dialect(family):
    assert family.dialect.name == TEMPLATES[family.template][0]


@pytest.mark.parametrize(
    ("template", "dialect"),
    [
        *[(name, "generic") for name in ("mistral_7b_v0_3", "mistral_nemo", "llama3", "phi3")],
        ("llama3_2", "llama3"),
        ("mistral_large_4", "mistral"),
        ("gemma4", "gemma4"),
        ("gemma4_v10", "gemma4"),
        ("qwen3_6", "qwen3.5"),
    ],
)
def test_so_do_other_releases(parts, template, dialect):
    assert pick_dialect(None, parts.template(template)).name == dialect


def test_the_log_is_what_the_template_renders(family):
    calls = CALLS[:1] if family.dialect.name == "llama3" else CALLS  # Its template takes only one.
    chat, tools = stock_chat(family, calls)
    stock = AutoTokenizer.from_pretrained(family.folder)
    for count in (1, 3, 5):
        prompt = Prompt("Be brief.", (WEATHER,), story(calls)[:count])
        tokens = family.encoder().encode(prompt).tokens
        part = chat[: {1: 2, 3: -2, 5: None}[count]]
        text = stock.apply_chat_template(
            part, tools=tools, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        if count > 1 and family.template in ("qwen3", "qwen3_5_nothink"):
            # On purpose: the log keeps the empty thoughts that these templates later drop.
            header = "<|im_start|>assistant\n"
            text = text.replace(EMPTY_THOUGHT, "").replace(header, header + EMPTY_THOUGHT)
        assert stock.decode(tokens) == text
        # A reply is tokenised apart from its header, as it is when the model writes it.
        expected, ids = stock.encode(text, add_special_tokens=False), stock.added_tokens_decoder
        assert [t for t in tokens if t in ids] == [t for t in expected if t in ids]
        assert count > 1 or tokens == expected


def test_a_growing_prompt_keeps_its_prefix(family):
    messages = (
        *story(CALLS),
        AssistantMessage("Let me see.", CALLS),
        ToolResultsMessage(CALLS, (listing("second_tool"),)),
        AssistantMessage("So."),
        UserMessage("And now?", (listing("third_tool"),)),
    )
    before = []
    for count in range(1, len(messages) + 1):
        tokens = family.encoder().encode(Prompt("", (WEATHER,), messages[:count])).tokens
        assert tokens[: len(before)] == before and len(tokens) > len(before)
        before = tokens
    text = family.tokenizer.ll_tokenizer.decode_str(before)
    assert text.index("Why?") < text.index("second_tool") < text.index("third_tool")


def test_text_that_spells_a_control_token_stays_plain(family):
    def encode(text):
        tool = listing(f"a{text}", text, **{text: {"type": "string", "enum": [text]}})
        calls = (Call(tool.name, {text: text}, text),)
        messages = (
            UserMessage(text),
            AssistantMessage(text, calls),
            ToolResultsMessage(calls, (tool,)),
            AssistantMessage(text),
            UserMessage(text),
        )
        return family.encoder().encode(Prompt("", (tool,), messages)).tokens

    controls = family.tokenizer.controls
    spelt = "".join(controls)
    plain, hostile = encode("x"), encode(spelt)
    ids = set(controls.values())
    assert [t for t in hostile if t in ids] == [t for t in plain if t in ids]
    text = family.tokenizer.ll_tokenizer.decode_str(hostile)
    assert spelt in text and "\ufdd0" not in text and "ufdd0" not in text


def test_a_rewritten_reply_closes_the_thought_that_the_template_opened(families):
    family = families("qwen3_5_nothink")
    tokens = (
        family.encoder(think=True)
        .encode(Prompt("", (), (UserMessage("Hi"), AssistantMessage("Ho"))))
        .tokens
    )
    assert family.tokenizer.ll_tokenizer.decode_str(tokens).endswith(f"{EMPTY_THOUGHT}Ho")


def test_gemma_reopens_its_thought_after_results(families):
    encoder, prompt = families("gemma4_v5").encoder(True), Prompt("", (WEATHER,), ())
    logs = [encoder.encode(replace(prompt, messages=story(CALLS)[:n])).tokens for n in (1, 3)]
    assert [encoder.thought(log) for log in logs] == ["optional", "open"]


def test_gemma_is_shown_references_and_unions(families):
    family, point = families("gemma4_v5"), {"properties": {"latitude": {"type": "number"}}}
    place = {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]}
    tool = listing(place=place, extra={"$defs": {"point": point}})
    text = family.tokenizer.ll_tokenizer.decode_str(
        family.encoder().encode(Prompt("", (tool,), (UserMessage("Hi"),))).tokens
    )
    assert 'place:{nullable:true,properties:{latitude:{type:<|"|>NUMBER' in text


def test_think_needs_a_template_that_can(families):
    with pytest.raises(ConfigError, match="no thinking mode"):
        families("qwen2_5").encoder(think=True)

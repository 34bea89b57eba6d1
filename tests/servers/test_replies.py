import asyncio
import json
import threading
import time
from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime import Agent, ContextOverflow, ModelError, Overloaded, Tool, load_model
from agent_runtime.events import Text
from agent_runtime.messages import Prompt, ToolCall, UserMessage
from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.model import GenerationParams
from agent_runtime.models.prices import Prices
from agent_runtime.models.remote.reply import MALFORMED, ReplyParser
from agent_runtime.run_context import RunContext
from tests.servers.support import (
    CITY,
    KINDS,
    WEATHER,
    Status,
    ask,
    call_chunks,
    chunk,
    ending,
    pairs,
    says,
)

OSLO, LIMA = '{"city": "Oslo"}', '{"city": "Lima"}'


def run(url, **options):
    """The result, and the cities that the tool ran for."""
    ran = []

    def weather(city: str = "nowhere") -> str:
        """The weather in a city."""
        ran.append(city)
        return "Sunny"

    with Agent(load_model(url), [weather], **options) as agent:
        return agent.run("Oslo and Lima?"), sorted(ran)


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_starts_while_the_server_still_writes(mock, kind):
    started, waited = threading.Event(), []

    def weather(city: str) -> str:
        """The weather in a city."""
        started.set()
        return f"Sunny in {city}"

    calls = [
        *call_chunks(kind, 0, "weather", OSLO),
        lambda: waited.append(started.wait(10)),
        *call_chunks(kind, 1, "weather", LIMA),
    ]
    server = mock(kind, [*calls, *ending("tool_calls")], says("Both ", "sunny.", cached_tokens=60))
    with Agent(load_model(server.url, prices=Prices(1e6, 2e6, 0)), [weather]) as agent:
        result = agent.run("Oslo and Lima?")
    assert (waited, result.output) == ([True], "Both sunny.")
    assert (result.usage.cached_tokens, result.usage.cost) == (60, 200 - 60 + 2 * 14)
    _, asked, *results = server.sent()[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [r["tool_call_id"] for r in results]
    assert [r["content"] for r in results] == ["Sunny in Oslo", "Sunny in Lima"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("weather", '{"city": "Li'),
        ("weather", "{city: Lima}"),
        ("weather", '["Lima"]'),
        ("weather", '{"city": NaN}'),
        ("weather", '{"city": "Lima", "days": 1e999}'),
        ("weather", '{"city": 7}'),
        ("unknown", LIMA),
    ],
)
def test_a_bad_call_is_reported_and_does_not_run(mock, name, arguments):
    calls = [*call_chunks("vLLM", 0, name, arguments), *call_chunks("vLLM", 1, "weather", OSLO)]
    result, ran = run(mock("vLLM", [*calls, *ending("tool_calls")], says("Done.")).url)
    assert ran == ["Oslo"]
    assert [bool(call.error) for call in result.calls] == [True, False]
    json.dumps(result.calls[0].arguments, allow_nan=False)


def test_a_call_that_the_server_left_as_text_is_reported(mock):
    result, ran = run(mock("vLLM", says("<tool_call>{oops"), says("Done.")).url)
    assert (ran, [call.name for call in result.calls]) == ([], [MALFORMED])


def test_more_arguments_for_a_started_call_are_reported(mock):
    more = chunk(tool_calls=[{"index": 0, "function": {"arguments": LIMA}}])
    reply = [*call_chunks("vLLM", 0, "weather", OSLO), more, *ending("tool_calls")]
    result, ran = run(mock("vLLM", reply).url, max_steps=1)
    assert (ran, result.calls[1].arguments) == (["Oslo"], {"text": LIMA})


@pytest.mark.parametrize(
    ("end", "expected"), [("tool_calls", ["nowhere"]), ("length", []), (0, [])]
)
def test_empty_arguments_count_only_in_a_whole_reply(mock, end, expected):
    reply = [*call_chunks("SGLang", 0, "weather", ""), *(ending(end) if end else [])]
    assert run(mock("SGLang", reply, says("Done.")).url, max_steps=1)[1] == expected


@pytest.mark.parametrize("after", [[], [{"error": {"message": "Engine died", "code": 500}}]])
def test_a_turn_that_breaks_after_a_call_is_not_asked_for_again(mock, after):
    calls = [*call_chunks("vLLM", 0, "weather", OSLO), *call_chunks("vLLM", 1, "weather", '{"ci')]
    server = mock("vLLM", [*calls, *after], says("Done."))
    result, ran = run(server.url)
    assert (ran, [call.name for call in result.calls]) == (["Oslo"], ["weather", MALFORMED])
    assert server.sent()[1]["messages"][-2]["content"] == "Sunny"
    assert result.usage.input_tokens > 100  # The lost usage is estimated.


def test_model_and_caller_are_told_of_calls_past_the_limit(mock):
    calls = [
        c for n in range(40) for c in call_chunks("Ollama", n, "weather", f'{{"city": "{n}"}}')
    ]
    server, ran = mock("Ollama", [*calls, *ending("tool_calls")], says("Done.")), []
    with Agent(server.url, [Tool("weather", "", CITY, lambda city: ran.append(city))]) as agent:
        notices = [event.text for event in agent.stream("All?") if event.type == "notice"]
    assert sorted(map(int, ran)) == list(range(32))
    assert "nor was any later call" in server.sent()[1]["messages"][-1]["content"]
    assert any("more than 32 calls" in text for text in notices)


def test_model_and_caller_are_told_of_a_stream_that_breaks_between_calls(mock):
    model, events = load_model(mock("vLLM", call_chunks("vLLM", 0, "weather", OSLO)).url), []
    first, rest = ask(model, run=RunContext(emit=events.append)).reply.calls
    assert (first.error, rest.name) == (None, MALFORMED) and "broke off" in rest.error
    assert ["ended early" in event.text for event in events] == [True]


@pytest.mark.parametrize(
    "reply",
    [
        Status(500, {"error": {"message": "error parsing tool call: raw='{\"a', err=EOF"}}),
        Status(500, {"error": {"message": "XML syntax error on line 3: unexpected EOF"}}),
        Status(
            400, {"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}
        ),
        [{"error": {"code": 500, "message": "Failed to parse input at pos 9: exceed n_ctx"}}],
        [chunk(reasoning="I will call it."), chunk(content="")],  # Ollama drops a late error.
    ],
)
def test_the_model_is_told_of_a_call_that_the_server_could_not_parse(mock, reply):
    server = mock("Ollama", reply, says("Done."))
    result, ran = run(server.url)
    assert (ran, result.output, [c.name for c in result.calls]) == ([], "Done.", [MALFORMED])
    assert "Write it again" in server.sent()[1]["messages"][-1]["content"]


def test_failures_before_any_output_are_retried(mock):
    busy = Status(429, {"error": {"message": "Busy"}}, {"Retry-After": "0"})
    heard = []
    ask(load_model(mock("vLLM", busy, Status(503), [chunk()], says("Hi.")).url), heard=heard)
    assert heard == [Text("Hi.")]


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        ([Status(503)] * 4, Overloaded),
        ([Status(429, headers={"Retry-After": "3600"})], Overloaded),
        ([[chunk(content="Half")]], Overloaded),
        ([[chunk(content="Half"), *ending("abort")]], Overloaded),
        ([[chunk(content="Half"), *ending("content_filter")]], ModelError),
        ([Status(400, {"error": {"message": "Bad"}})], ModelError),
        ([Status(200, "<html>")], ModelError),
        ([["not json"]], ModelError),
    ],
)
def test_retries_end(mock, replies, error):
    server = mock("vLLM", *replies)
    with pytest.raises(ModelError, match=server.url) as raised:
        ask(load_model(server.url))
    assert isinstance(raised.value, Overloaded) == (error is Overloaded)
    assert len(server.sent()) == len(replies)


def endless(event):
    """A reply that goes on until its connection is closed."""
    return cycle([event, lambda: time.sleep(0.001)])


@pytest.mark.parametrize("filler", [lambda: None, b": ping\n\n", chunk(), chunk(content="\n")])
def test_a_server_that_makes_no_progress_times_out(mock, filler):
    done = threading.Event()
    events = iter(lambda: None if done.wait(0.01) else filler, None)
    model = load_model(mock("other", events).url)
    model._client.timeout = 0.1
    with pytest.raises(Overloaded, match="raise timeout"):
        ask(model)
    done.set()


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("text", [" word", "word " * 200])
def test_a_server_that_ignores_max_tokens_is_cut_off(mock, field, text):
    server = mock("other", endless(chunk(**{field: text})))
    turn = ask(load_model(server.url), max_tokens=100)
    assert turn.cut_off and 100 <= len((turn.reply.text + turn.reply.thought).split()) <= 400
    assert server.hung_up.wait(10)


def test_cancelling_closes_the_stream(mock):
    server = mock("vLLM", endless(chunk(content="word ")))
    model, prompt = load_model(server.url), Prompt("", (), (UserMessage("Go on."),))

    async def cancelled():
        turn = asyncio.create_task(
            model.generate(prompt, GenerationParams(), lambda _: turn.cancel())
        )
        await asyncio.wait([turn])
        return turn.cancelled() and await asyncio.to_thread(server.hung_up.wait, 10)

    assert asyncio.run(cancelled())


OVERFLOWS = {
    "This model's maximum context length is 4096 tokens. However, your prompt has 9000.": 4096,
    "Input length (9000 tokens) exceeds the maximum allowed length (4090 tokens).": 4090,
    "The prompt (length 9000) is longer than the maximum model length of 4096.": 4096,
    "request (9000 tokens) exceeds the available context size (2048 tokens)": 2048,
    "Tokens to keep is greater than the context length (n_keep: 9000>= n_ctx: 4096)": 4096,
    "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
    "loaded with context length of only 4,096 tokens, which is not enough.": 4096,
    "Input validation error: `inputs` must have less than 1024 tokens. Given: 9000": 1024,
    "prompt is too long: 9000 tokens > 4000 maximum": 4000,
    "Your input exceeds the context window of this model.": 8192,
    "the prompt is longer than the context length currently available to the model": 8192,
    "Context size has been exceeded.": 8192,
}


@pytest.mark.parametrize("text", OVERFLOWS)
@pytest.mark.parametrize("status", [400, 500, None])
def test_an_overflow_is_known_and_its_limit_remembered(mock, text, status):
    error = {"error": {"message": text}}
    model = load_model(mock("other", Status(status, error) if status else [chunk(), error]).url)
    other = model.with_profile({"call_bias": 1})
    with pytest.raises(ContextOverflow):
        ask(model)
    assert other.context_limit == OVERFLOWS[text] > other.context_tokens


def read(text, size):
    reply = ReplyParser(
        DIALECTS["generic"], GenerationParams((WEATHER,)), lambda _: None, hold_text=False
    )
    for at in range(0, len(text), size):
        reply.write(text[at : at + size])
    reply.reason = "stop"
    reply.finish()
    return reply


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\u2060")), max_size=3),
    st.integers(1, 9),
)
def test_written_calls_are_read_however_they_are_split(cities, size):
    calls = [("weather", {"city": city}) for city in cities]
    reply = read("Looking. " + DIALECTS["generic"].write_calls(calls), size)
    assert (reply.text, pairs(reply.calls)) == ("Looking. ", calls)


@pytest.mark.parametrize(
    "bad",
    [
        '{"name": "weather"}',
        '{"name": "weather", "arguments": "x"}',
        '{"name": ',
        "{'a': 1}",
        '{"name": "", "arguments": {}}',
        '{"name": "weather", "arguments": {"days": NaN}}',
        pytest.param(
            '{"name": "weather", "arguments": {"a": ' + "[" * 600 + "]" * 600 + "}}", id="deep"
        ),
    ],
)
def test_a_written_call_with_no_grammar_may_be_malformed(bad):
    good = {"name": "weather", "arguments": {"city": "Oslo"}}
    first, second = read(f"<tool_call>[{json.dumps(good)}, {bad}]</tool_call>", 3).calls
    assert (first, second.name) == (ToolCall(**good), MALFORMED)


@pytest.mark.parametrize(
    "answer",
    [
        "Qwen wraps calls in `<tool_call>` tags.",
        "It writes <tool_call> first, and </tool_call> last.",
        'Like this:\n```xml\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n```',
        'The page says <\u2060tool_call>{"name": "f"}',
    ],
)
def test_an_answer_may_mention_or_show_the_tag_of_a_call(mock, answer):
    result, _ = run(mock("vLLM", says(answer)).url)
    assert (result.output, result.calls) == (answer.replace("\u2060", ""), [])


@pytest.mark.parametrize("text", ["I will look. <tool_call>{oops", "Well.\n<tool_call>weather\n<"])
def test_a_broken_call_after_words_is_reported(mock, text):
    result, _ = run(mock("vLLM", says(text), says("Done.")).url)
    assert [call.name for call in result.calls] == [MALFORMED]

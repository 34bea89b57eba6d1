import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime import Agent, load_model
from agent_runtime.events import Text, Thought
from agent_runtime.messages import UserMessage
from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.model import GenerationParams
from agent_runtime.models.remote.reply import MALFORMED, ReplyParser
from tests.servers.support import WEATHER, ask, call_chunks, chunk, ending, pairs, says

CALL = '<tool_call>[{"name": "weather", "arguments": {"city": "</think>"}}]</tool_call>'


def read(text, cuts, opened, dialect=None, reason="stop"):
    heard = []
    reply = ReplyParser(dialect, GenerationParams((WEATHER,)), heard.append, opens_thought=opened)
    cuts = sorted(cuts)
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        reply.write(text[start:end])
    reply.reason = reason
    reply.finish()
    return reply, said(heard)


def said(heard):
    return "".join(update.text for update in heard if isinstance(update, Text))


@pytest.mark.parametrize(
    ("opened", "text", "thought", "answer"),
    [
        (None, "\n<think>a < b</think>\n\nYes.", "a < b", "Yes."),
        (False, "<think>a</think><think>b</think>Yes.", "ab", "Yes."),
        (False, "Well.\n<think>a</think>Yes.", "a", "Well.\nYes."),
        (False, "<think>unfinished", "unfinished", ""),
        (True, "a {b}\n</think>\n\nYes.", "a {b}", "Yes."),
        (True, "<think>a</think>Yes.", "a", "Yes."),
        (True, "Yes.", "", "Yes."),
        (None, "  Use `<think>` and then </think>. <th", "", None),
        (None, '{"a": "x.<think>y.</think>"}', "", None),
        (None, "```\n<think>a</think>\n```", "", None),
        (False, "So:\n<think> never closes", "", None),
    ],
)
@given(cuts=st.lists(st.integers(0, 45), max_size=45))
def test_thoughts_are_kept_apart_however_they_are_split(opened, text, thought, answer, cuts):
    reply, streamed = read(text, cuts, opened)
    assert reply.thought == thought
    assert reply.text == streamed == (text if answer is None else answer)


def test_an_open_thought_that_is_cut_off_is_no_answer():
    reply, streamed = read("So far", [], True, reason="length")
    assert (reply.thought, reply.text, streamed) == ("So far", "", "")


@pytest.mark.parametrize("before", ["", "<think>Call it.</think>\n"])
def test_a_tag_in_a_written_call_is_data(before):
    reply, _ = read(before + CALL, range(99), None, DIALECTS["generic"])
    assert pairs(reply.calls) == [("weather", {"city": "</think>"})]


@pytest.mark.parametrize(
    ("kind", "field", "sent_as"),
    [
        ("vLLM", "reasoning", "reasoning"),
        ("SGLang", "reasoning_content", "reasoning_content"),
        ("Ollama", "reasoning", "reasoning"),
        ("other", "reasoning_content", "reasoning_content"),
        ("other", "reasoning", "reasoning"),
    ],
)
def test_reasoning_is_kept_apart_and_sent_back(mock, kind, field, sent_as):
    server = mock(kind, [chunk(**{field: "Hm."}), *says("Yes.")], says("No."))
    model, heard = load_model(server.url), []
    reply = ask(model, heard=heard).reply
    assert (reply.thought, reply.text) == ("Hm.", "Yes.")
    assert heard == [Thought("Hm."), Text("Yes.")]
    ask(model, UserMessage("A?"), reply, UserMessage("B?"))
    sent = server.sent()[1]["messages"][1]
    assert sent == {"role": "assistant", "content": "Yes.", sent_as: "Hm."}


@pytest.mark.parametrize(
    ("kind", "pages"),
    [
        ("vLLM", {"/detokenize": {"prompt": "assistant\n<think>\n"}}),
        ("SGLang", {"/detokenize": {"text": "assistant\n<think>\n"}}),
        ("other", {"/v1/models": {"data": [{"id": "DeepSeek-R1-Distill"}]}}),
    ],
)
def test_a_template_that_opens_a_thought_is_recognised(mock, kind, pages):
    model, heard = load_model(mock(kind, says("Hm.", "</think>", "Yes."), **pages).url), []
    assert (ask(model, heard=heard).reply.thought, said(heard)) == ("Hm.", "Yes.")


def test_a_lone_closing_tag_shows_that_the_template_opens_thoughts(mock):
    model, heard = load_model(mock("other", *[says("Hm.", "</think>", "Yes.")] * 2).url), []
    first = ask(model).reply
    assert (first.thought, first.text) == ("Hm.", "Yes.")
    assert (ask(model, heard=heard).reply.thought, said(heard)) == ("Hm.", "Yes.")


@pytest.mark.parametrize("call", ["<tool_call><function=weather>", '{"name": "weather"}'])
@pytest.mark.parametrize("answer", ["", "Sunny."])
def test_a_call_in_the_reasoning_is_reported_if_no_answer_follows(mock, call, answer):
    server = mock("vLLM", [chunk(reasoning=f"I need {call}"), *says(answer)])
    calls = ask(load_model(server.url)).reply.calls
    assert [(c.name, "reasoning" in c.error) for c in calls] == (
        [] if answer else [(MALFORMED, True)]
    )


def test_an_agent_streams_a_thought_and_sends_it_back_with_its_call(mock):
    def ping() -> str:
        """Check the line."""
        return "Pong"

    first = [chunk(content="<think>Hm.</think>"), *call_chunks("vLLM", 0, "ping", "{}"), *ending()]
    server = mock("vLLM", first, says("Fine."))
    with Agent(server.url, [ping]) as agent:
        events = list(agent.stream("Is it up?"))
    assert Thought("Hm.") in events and said(events) == events[-1].result.output == "Fine."
    assert server.sent()[1]["messages"][-2]["reasoning"] == "Hm."

import asyncio
import io
import json
import logging
import threading
import traceback
import wave
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as pillow

from agent_runtime import (
    Agent,
    Call,
    ConfigError,
    ContextOverflow,
    Image,
    ModelError,
    Tool,
    load_model,
)
from agent_runtime.events import Text
from agent_runtime.messages import (
    AssistantMessage,
    Audio,
    Prompt,
    ToolCall,
    ToolDefinition,
    ToolResultsMessage,
    UserMessage,
)
from agent_runtime.models.load import tool_counter
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.models.remote import counting
from agent_runtime.models.remote.counting import estimate
from agent_runtime.models.remote.quoting import Quoter, unquote
from agent_runtime.run_context import RunContext
from tests.real_parts import SMALL
from tests.servers.support import (
    CITY,
    KINDS,
    WEATHER,
    Status,
    ask,
    call_chunks,
    ending,
    pairs,
    says,
)

TIME = ToolDefinition("time", "The time.", {"type": "object", "properties": {}})
TAGS = [
    *("<|im_end|>", "<\uff5cUser\uff5c>", "<|turn>", "<turn|>", "<start_of_turn>", "</s>"),
    *("[TOOL_CALLS]", "[INST]", "<tool_call>", "</tool_response>", "<function=f>", "<think>"),
]
KEY = "sk-secret"


@pytest.mark.parametrize(
    ("kind", "takes"), [("vLLM", set()), ("SGLang", {"image"}), ("Ollama", {"image"})]
)
@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/chat/completions"])
def test_a_server_is_recognised(mock, kind, takes, path):
    model = load_model(mock(kind).url + path, served_name="m")
    assert (model.server.kind, model.takes, model.context_limit) == (kind, takes, 8192)
    assert model.dialect is None


def test_one_of_several_models_must_be_named(mock):
    url = mock("other", **{"/v1/models": {"data": [{"id": "a"}, {"id": "b"}]}}).url
    for name in (None, "c"):
        with pytest.raises(ConfigError, match="one of: 'a', 'b'"):
            load_model(url, served_name=name)
    model = load_model(url, served_name="b", context_limit=999, takes=["audio"])
    assert (model.name, model.context_limit, model.takes) == ("b", 999, {"audio"})


@pytest.mark.parametrize(
    "option",
    [
        *({"device": "cpu"}, {"quantize": None}, {"max_queue": 1}, {"draft_model": "a/b"}),
        *({"dialect": "hermes"}, {"context_limit": 9000}, {"takes": "image"}, {"retries": -1}),
        *(
            {"timeout": 0},
            {"prices": 3},
            {"temperature": -1},
            {"think": True, "dialect": "generic"},
        ),
    ],
)
def test_options_that_cannot_apply_to_a_server_are_refused(mock, option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        load_model(mock("vLLM").url, **option)


@pytest.mark.parametrize("option", [{"api_key": KEY}, {"served_name": "m"}, {"takes": []}])
def test_a_local_model_refuses_a_servers_options(option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} is for a server"):
        load_model(SMALL, **option)


def test_the_key_goes_to_its_server_alone_and_is_never_shown(mock, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    other = mock("vLLM")
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    moved = Status(307, headers={"Location": f"{other.url}/v1/chat/completions"})
    server = mock("vLLM", moved, Status(401, {"error": f"Bad key {KEY}"}))
    model = load_model(server.url, api_key=f"{KEY}\n")
    shown = [repr(model), repr(vars(model))]
    for attempt in (
        lambda: ask(model),
        lambda: ask(model),
        lambda: load_model(server.url, api_key=f"{KEY}\nx"),
        lambda: load_model(server.url.replace("//", f"//me:{KEY}@")),
        lambda: load_model(f"{server.url}?key={KEY}"),
    ):
        with pytest.raises((ModelError, ConfigError)) as raised:
            attempt()
        shown += traceback.format_exception(raised.value)
    assert KEY not in "".join([*shown, caplog.text])
    assert {headers["Authorization"] for *_, headers in server.requests} == {f"Bearer {KEY}"}
    assert not other.requests


@pytest.mark.parametrize("dialect", [None, "generic"])
def test_tags_in_data_stay_text_and_are_copied_back_whole(mock, dialect):
    text = " ".join(TAGS) + " <div> a[i]"
    quoted = json.dumps({"city": Quoter("")(text)})
    reply = [*call_chunks("vLLM", 0, "weather", quoted), *ending("tool_calls")]
    server = mock("vLLM", reply)
    calls = (Call("weather", {"city": text}, text, error=text),)
    messages = (
        UserMessage(text),
        AssistantMessage(text, calls),
        ToolResultsMessage(calls, (ToolDefinition("t", text, CITY),)),
    )
    turn = ask(load_model(server.url, dialect=dialect), *messages)
    [body] = server.sent()
    ours = ["<tool_call>"] * bool(dialect)
    sent = json.dumps([body["messages"], body.get("tools")], ensure_ascii=False)
    assert [tag for tag in TAGS if tag in sent] == ours
    assert sent.count("<tool_call>") == 2 * len(ours)  # The guide's, and the earlier call's.
    assert "<div> a[i]" in sent
    assert pairs(turn.reply.calls) == [("weather", {"city": text})]


@given(st.lists(st.sampled_from([*TAGS, "<own>", "<", "[", "|", "a", "\n"])).map("".join))
def test_quoting_breaks_every_tag_and_can_be_undone(text):
    quoted = Quoter("{{ '<own>' }}")(text)
    assert not any(tag in quoted for tag in [*TAGS, "<own>"])
    assert unquote(quoted) == text


def test_rules_become_the_servers_fields(mock):
    server = mock("vLLM", says("A"), says("B"), says("C"))
    model, later = load_model(server.url, seed=1, think=True), UserMessage("Now?", tools=(TIME,))
    ask(model, later, max_calls=1, max_tokens=10**6)
    prompt = Prompt("", (WEATHER,), (later,))
    for tools in ((TIME,), ()):
        asyncio.run(model.generate(prompt, GenerationParams(tools), lambda _: None))
    one, some, none = server.sent()
    names = [[tool["function"]["name"] for tool in body["tools"]] for body in (one, some, none)]
    assert names == [["weather", "time"], ["time"], ["weather", "time"]]
    assert [body["tool_choice"] for body in (one, some, none)] == ["auto", "auto", "none"]
    assert (one["parallel_tool_calls"], one["seed"], one["temperature"]) == (False, 1, 0)
    assert one["max_tokens"] + model.count(prompt) <= 8192 and "max_tokens" not in some
    assert one["tools"][0]["function"]["strict"] and one["chat_template_kwargs"]["enable_thinking"]


def test_a_required_call_that_does_not_come_is_an_error(mock):
    server = mock("vLLM", says("No."))
    with pytest.raises(ModelError, match="required"):
        ask(load_model(server.url), must_call=True)
    assert server.sent()[0]["tool_choice"] == "required"


def test_ollama_is_made_to_call_by_a_schema(mock):
    from jsonschema import Draft202012Validator

    nested = {"properties": {"at": {"$ref": "#/$defs/c"}}, "$defs": {"c": CITY}}
    call = {"name": "trip", "arguments": {"at": {"city": "Oslo"}}}
    server = mock("Ollama", says(json.dumps([call], indent=2)))
    turn = ask(
        load_model(server.url), tools=(TIME, ToolDefinition("trip", "", nested)), must_call=True
    )
    assert (turn.reply.text, turn.reply.calls) == ("", (ToolCall(**call),))
    [body] = server.sent()
    valid = Draft202012Validator(body["response_format"]["json_schema"]["schema"]).is_valid
    assert valid([call]) and not valid([]) and not valid([call | {"arguments": {"at": {}}}])
    assert not {"tools", "tool_choice"} & body.keys()


@pytest.mark.parametrize(
    ("kind", "pages", "field"),
    [
        ("vLLM", {"/tokenize": {"count": 1, "tokens": [1]}}, "structured_outputs"),
        ("SGLang", {"/model_info": {"tool_call_parser": None}}, "ebnf"),
        ("Ollama", {"/api/show": {"capabilities": [], "parameters": "num_ctx  2048"}}, "messages"),
    ],
)
def test_tools_are_written_for_a_server_that_would_ignore_them(mock, kind, pages, field):
    server = mock(kind, says("<tool_call>[]</tool_call>"), says("Hello."), **pages)
    with Agent(server.url, [Tool(TIME.name, TIME.description, TIME.parameters, str)]) as agent:
        result = agent.run("Hi")
    declined, again = server.sent()
    assert "tools" not in declined and "time" in json.dumps(declined[field])
    assert again["messages"] == [{"role": "user", "content": "Hi"}]
    assert (result.output, result.usage.input_tokens) == ("Hello.", 200)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", ['{"city": "Oslo"}', "It is Oslo."])
def test_an_answer_is_constrained_only_once_the_model_has_made_no_call(mock, kind, first):
    server, heard = mock(kind, says(first), says('{"city": "Oslo"}')), []
    ask(load_model(server.url), heard=heard, answer=AnswerFormat("json", CITY))
    assert heard == [Text('{"city": "Oslo"}')]
    assert ["response_format" in body for body in server.sent()] == [False, True][
        : 1 if first[0] == "{" else 2
    ]


@pytest.mark.parametrize(
    "city", [{"pattern": r"^\p{L}+$"}, {"$ref": "missing.json"}, {"items": [{"type": "string"}]}]
)
def test_an_answer_is_given_whatever_its_schema_holds(mock, city):
    text = '{"city": ["Oslo"]}' if "items" in city else '{"city": "Oslo"}'
    answer = AnswerFormat("json", {"properties": {"city": city}})
    model = load_model(mock("vLLM", says(text), says(text)).url)
    assert ask(model, answer=answer).reply.text == text


@pytest.mark.parametrize(
    ("kind", "form", "fields"),
    [
        ("vLLM", "lark", {"structured_outputs": {"grammar": "a"}}),
        ("SGLang", "lark", None),
        ("Ollama", "regex", None),
    ],
)
def test_a_pattern_is_enforced_or_refused(mock, kind, form, fields):
    server, answer = mock(kind, says("a")), AnswerFormat(form, "a")
    model = load_model(server.url)
    if fields is None:
        with pytest.raises(ConfigError, match="cannot hold"):
            ask(model, answer=answer)
    assert ask(model, tools=(), answer=answer, summarising=fields is None).reply.text == "a"
    assert (fields or {}).items() <= server.sent()[0].items()


@pytest.mark.parametrize(
    ("kind", "details"),
    [
        ("vLLM", {"multimodal_tokens": {"image": 60, "audio": 25}}),
        ("SGLang", {"image_tokens": 60, "audio_tokens": 25}),
    ],
)
def test_media_are_sent_and_counted(mock, kind, details):
    picture, sound = io.BytesIO(), io.BytesIO()
    pillow.new("RGB", (8, 8)).save(picture, "png")
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    image, frame = Image(picture.getvalue()), Image(picture.getvalue(), second=2.0)
    calls = (Call("weather", {}, images=(image, image)),)
    messages = (
        UserMessage("?", media=(frame, Audio(sound.getvalue()))),
        AssistantMessage("", calls),
        ToolResultsMessage(calls),
    )
    server = mock(kind, says("Seen.", **details))
    model = load_model(server.url, takes=["image", "audio"])
    usage = ask(model, *messages).usage
    assert (usage.image_tokens, usage.video_tokens, usage.audio_tokens) == (40, 20, 25)
    first, *_, last = server.sent()[0]["messages"]
    assert [p["type"] for p in first["content"]] == ["text", "image_url", "input_audio", "text"]
    assert [p["type"] for p in last["content"]] == ["image_url", "image_url", "text"]
    assert model.count(Prompt("", (), messages)) > 3 * 256 + 750


def test_counts_are_kept_and_survive_a_dead_server(mock):
    server = mock("vLLM")
    model, before = load_model(server.url), len(server.requests)
    counts = {model.count(Prompt("", (), (UserMessage("Hello"),))) for _ in range(3)}
    assert model.count_tool(WEATHER) == tool_counter(server.url, None)(WEATHER) > 20
    assert len(counts) == len(server.requests) - before == 1
    server.stop()
    assert model.count(Prompt("", (), (UserMessage("Hello " * 500),))) > 500


def test_an_estimate_learns_from_usage_and_guards_a_server_that_truncates(mock):
    server, request = mock("Ollama", says("Hi.", prompt_tokens=3000)), UserMessage("word " * 1000)
    model = load_model(server.url)
    assert model.count(Prompt("", (), (request,))) < 3000
    ask(model, request, tools=())
    assert model.count(Prompt("", (), (request,))) >= 3000
    with pytest.raises(ContextOverflow):
        ask(model, UserMessage("word " * 3000), tools=())
    assert len(server.sent()) == 1


def test_a_turn_estimates_only_what_is_new(mock, monkeypatch):
    model, seen = load_model(mock("Ollama").url), []
    monkeypatch.setattr(counting, "estimate", lambda text: seen.append(text) or estimate(text))
    messages = (UserMessage("First."), AssistantMessage("Second."), UserMessage("Third."))
    model.count(Prompt("", (), messages[:2]))
    size = model.count(Prompt("", (), messages))
    assert len(seen) == 3
    assert size == estimate(f"[{', '.join(seen)}]") + 32


def test_the_estimate_is_above_a_real_tokenizers_count():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(SMALL, "tokenizer.json"))
    texts = ["The river rose overnight.", "東京は晴れです。", "Привет, мир", json.dumps(CITY)]
    texts += [str([n * 1.37 for n in range(20)]), "def f(x):\n    return x[0] + 1\n", "a\nb\nc\n"]
    for text in texts:
        assert len(tokenizer.encode(text).ids) <= estimate(text), text


def test_batch_turns_leave_room_for_an_interactive_one(mock):
    first, release = threading.Event(), threading.Event()
    slow = [first.set, lambda: release.wait(10), *says("batch")]
    server = mock("Ollama", slow, says("interactive"), says("batch"))
    model = load_model(server.url)
    with ThreadPoolExecutor(2) as pool:
        batches = [pool.submit(ask, model, run=RunContext(priority="batch")) for _ in range(2)]
        assert first.wait(10)
        assert ask(model).reply.text == "interactive"
        assert len(server.sent()) == 2
        release.set()
        assert [batch.result().reply.text for batch in batches] == ["batch"] * 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_scope_is_the_servers_salt_or_else_hides_its_cache(mock, kind):
    server = mock(kind, *[says("Hi.", cached_tokens=60)] * 4)
    model = load_model(server.url)
    scopes = (None, "ann@example.com", "bo", "ann@example.com")
    cached = [ask(model, run=RunContext(cache_scope=s)).usage.cached_tokens for s in scopes]
    none, ann, bo, again = (body.get("cache_salt") for body in server.sent())
    assert none is None and "ann@" not in json.dumps(server.sent())
    if kind in ("vLLM", "SGLang"):
        assert ann == again != bo and cached == [60] * 4
    else:
        assert ann is None and cached == [60, 0, 0, 0]


@pytest.mark.parametrize("dialect", [None, "generic"])
def test_the_guidance_of_tools_that_come_later_is_shown_once(mock, dialect):
    server = mock("vLLM", says("Hi."))
    tools = tuple(ToolDefinition(name, "", CITY, instructions="Use UTC.") for name in "ab")
    ask(load_model(server.url, dialect=dialect), UserMessage("Now?", tools=tools))
    assert json.dumps(server.sent()).count("Use UTC.") == 1


def test_ollama_is_asked_whether_a_long_prompt_fits_before_it_can_cut_it(mock):
    answers = [{"prompt_eval_count": 8000}, Status(400, {"error": "exceed_context_size_error"})]
    server = mock("Ollama", says("Hi."), **{"/api/chat": lambda _: answers.pop(0)})
    model, calls = load_model(server.url), (Call("weather", {"city": "Oslo"}, "word " * 3000),)
    messages = (UserMessage("?"), AssistantMessage("", thought="Hm."), ToolResultsMessage(calls))
    ask(model, *messages, max_tokens=8192)
    with pytest.raises(ContextOverflow):
        ask(model, *messages)
    [body], (probe, _) = server.sent(), server.sent("/api/chat")
    assert body["max_tokens"] == 8192 - 8000 - 8
    assert probe["truncate"] is False and probe["tools"] == body["tools"]
    assert probe["messages"][1]["thinking"] == "Hm."
    assert probe["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}


@pytest.mark.parametrize("kind", ["SGLang", "other"])
@pytest.mark.parametrize("read", [2048, 4000])
def test_a_server_that_cuts_the_prompt_is_reported_and_not_sent_as_much_again(mock, kind, read):
    model, events = load_model(mock(kind, says("Hi.", prompt_tokens=read)).url), []
    ask(model, UserMessage("word " * 3000), run=RunContext(emit=events.append))
    cut = read == 2048
    assert model.context_limit == (read if cut else 8192)
    assert ["read only 2,048" in event.text for event in events] == ([True] if cut else [])


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large: 8192. This model supports at most 4096 completion tokens.",
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 300 `inputs` tokens",
        "This model's maximum context length is 4096 tokens. However, you requested 8492 tokens.",
        "Context length exceeded.",
    ],
)
def test_max_tokens_does_not_fail_a_request_that_fits(mock, refusal):
    server = mock("other", Status(400, {"error": refusal}), says("A"), says("B"))
    model = load_model(server.url)
    assert [ask(model, max_tokens=8192).reply.text for _ in range(2)] == ["A", "B"]
    first, second, third = (body.get("max_tokens") for body in server.sent())
    assert (first, second) == (8192, None) and (third or 0) < 4096

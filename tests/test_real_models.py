"""The whole product on real weights."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_runtime import Agent, Conversation, Hook, ToolError, load_model, tool
from agent_runtime.cli.tool_files import load_tools
from agent_runtime.evals.needle import evaluate_needle
from evals.speed.texts import CITIES
from evals.tasks.answers import picks, says
from tests.attachments.support import reading
from tests.real_parts import LARGE, SMALL

ROOT = Path(__file__).parents[1]


def weather(city: str) -> str:
    """Current weather in a city."""
    return f"{len(city)} C"


class Prompts(Hook):
    """Keeps the prompt of each turn."""

    def __init__(self):
        self.seen = []

    def before_turn(self, run, prompt):
        self.seen.append(prompt)


def names(tools):
    return [definition.name for definition in tools]


@pytest.fixture(scope="module")
def model():
    return load_model(LARGE)


def test_unquantised_output_is_the_same_with_drafts_and_reuse_on_and_off():
    runs = []
    for drafts, prefix_cache in ((False, False), (True, True)):
        model = load_model(
            SMALL, device="cpu", quantize=None, drafts=drafts, prefix_cache=prefix_cache
        )
        options = {"tool_choice": "required", "max_steps": 1, "max_parallel_calls": 3}
        with Agent(model, [weather], **options) as calling, Agent(model) as talking:
            results = [
                calling.run(f"Get the weather in {city} and Rome.") for city in ("Oslo", "Lima")
            ]
            results.append(talking.run("Repeat twice: the quick brown fox jumps."))
        runs.append(results)
    for plain, fast in zip(*runs, strict=True):
        assert (plain.output, [c.arguments for c in plain.calls]) == (
            fast.output,
            [c.arguments for c in fast.calls],
        )
        assert plain.usage.cached_tokens == 0
    plain, fast = (results[1].usage for results in runs)
    assert fast.cached_tokens > 100 and fast.forward_passes < plain.forward_passes


def test_a_pinned_document_is_cached_after_a_restart(small_model):
    document = "The harbour opens at six. " * 60
    with Agent(small_model, instructions=document) as agent:
        assert agent.pin(ttl=60) == agent.pin(ttl=60)
    with Agent(load_model(SMALL), [weather], instructions=document) as other_tools:
        assert other_tools.pin() != agent.pin()
    with Agent(load_model(SMALL), instructions=document, output_type=bool) as agent:
        assert agent.run("Does it open at six?").usage.cached_tokens > 300


def test_32_things_give_32_right_calls_in_one_turn(model):
    decoding = []
    with Agent(model, [weather], max_steps=1) as agent:
        for event in agent.stream(f"Get the weather in each of these cities: {', '.join(CITIES)}."):
            if event.type == "call_end":
                decoding.append(bool(model.engine._requests))
    result = event.result
    assert [(call.step, call.arguments["city"]) for call in result.calls] == [
        (1, city) for city in CITIES
    ]
    assert result.usage.output_tokens >= 8 * result.usage.forward_passes
    assert decoding[0], "the first call ends while the turn is still being decoded"


def test_a_second_step_computes_only_its_new_tokens(model):
    with Agent(model, [weather]) as agent:
        events = list(agent.stream("Get the weather in Oslo and Nairobi."))
    result = events[-1].result
    cities = dict.fromkeys(re.findall("Oslo|Nairobi", result.output))
    degrees = dict.fromkeys(re.findall(r"(-?[\d.]+) ?(?:°C|C\b|degrees(?! F))", result.output))
    assert dict(zip(cities, degrees, strict=True)) == {"Oslo": "4", "Nairobi": "7"}
    first, *later = (event for event in events if event.type == "prefill")
    second = next(event for event in later if event.total != first.total)
    assert second.done > first.total


def test_small_talk_gets_an_answer_and_no_call(model):
    result = Agent(model, [weather]).run("Who wrote Hamlet?")
    assert says("Shakespeare", never=["not"])(result.output) is None and not result.calls


def test_a_tool_found_later_is_used(model):
    tools, prompts = load_tools(ROOT / "tools"), Prompts()
    with Agent(model, tools, max_tools=3, max_steps=2, hooks=[prompts]) as agent:
        conversation = Conversation()
        first = agent.run("Find the prime factors of 91.", conversation=conversation)
        assert "to_roman" not in names(prompts.seen[-1].all_tools)
        second = agent.run("Now write 1987 in Roman numerals.", conversation=conversation)
    assert (second.calls[0].name, second.calls[0].output) == ("to_roman", "MCMLXXXVII")
    assert second.usage.cached_tokens > first.usage.peak_prompt_tokens


def test_a_tool_that_an_error_names_is_appended_and_used(model):
    @tool(pinned=True)
    def chapter_label(chapter: int) -> str:
        """The label of a chapter."""
        raise ToolError(f"Retired. Call to_roman with the number {chapter}.")

    tools, prompts = [load_tools(ROOT / "tools"), chapter_label], Prompts()
    with Agent(model, tools, max_tools=2, max_steps=2, hooks=[prompts]) as agent:
        result = agent.run("Get the label of chapter 14.")
    first, second = prompts.seen
    assert "to_roman" not in names(first.all_tools) and second.tools == first.tools
    assert (result.calls[-1].step, result.calls[-1].output) == (2, "XIV")


def test_a_fact_survives_in_the_rolling_summary(model):
    conversation, prompts, brief = Conversation(), Prompts(), "Reply in one short sentence."
    with Agent(model, instructions=brief, context_tokens=400, hooks=[prompts]) as agent:
        results = [agent.run("My locker code is 4817.", conversation=conversation)]
        while not conversation.summary:
            filler = "The train was late again, and the platform was crowded. " * 5
            results.append(agent.run(filler, conversation=conversation))
        assert not any("locker" in message.text for message in prompts.seen[-1].messages[1:])
        results.append(agent.run("What is my locker code?", conversation=conversation))
    assert says(4817)(conversation.summary) is None
    assert set(re.findall(r"\d+", results[-1].output)) == {"4817"}
    assert max(result.usage.peak_prompt_tokens for result in results) <= 400


def output_of(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "AGENT_RUNTIME_MODEL": LARGE}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.docker
def test_the_main_job():
    printed = output_of("sh", ROOT / "examples/main_job.sh")
    _, tools, _chain, python = printed.split("\n> ")
    assert says(r"(?<!\d, )3,? 3,? 7,? 11,? (?:and )?13", 832040)(tools) is None
    assert says(338350)(python) is None


def test_the_quickstart():
    example = ROOT / "examples/quickstart.py"
    assert example.read_text().partition("\n\n")[2] in (ROOT / "README.md").read_text()
    answer = output_of(
        sys.executable, "-c", example.read_text().replace("HuggingFaceTB/SmolLM3-3B", LARGE)
    )
    assert says("warmer")(answer) is None and picks("Lima", ["Oslo"], "warmer")(answer) is None


@pytest.mark.docker
def test_the_csv_example(tmp_path):
    printed = output_of(sys.executable, ROOT / "examples/analyse_csv.py", tmp_path)
    assert says(9400)(printed.partition("\nSaved ")[0]) is None
    assert (tmp_path / "plot-1.png").read_bytes().startswith(b"\x89PNG")


def test_a_call_is_not_written_as_plain_text(model):
    def python(code: str) -> str:
        """Run Python code. Variables persist."""
        return "10457"

    about = "sales.csv has the columns region, product, units and price. "
    about += "Keep each answer to one short sentence."
    task = "Use Python with pandas to read sales.csv and work out: how many units were sold?"
    result = Agent(model, [python], instructions=about, max_steps=1).run(task)
    assert [call.name for call in result.calls] == ["python"]


def test_retrieval_keeps_a_small_model_from_searching_for_a_tool_that_it_has(model):
    with Agent(model, load_tools(ROOT / "tools"), max_steps=1) as agent:
        result = agent.run("Find the Roman numeral for 1987.")
    assert [(call.name, call.output) for call in result.calls] == [("to_roman", "MCMLXXXVII")]


def test_real_speech_is_transcribed_and_used(model, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_WHISPER", "openai/whisper-tiny")
    with Agent(model, instructions="Reply in one short sentence.") as agent:
        result = agent.run("Which surname is spoken?", attachments=[reading("0870")])
    assert says("Dashwood", never=["not"])(result.output) is None
    assert result.usage.audio_seconds > 5


def test_a_needle_is_found_in_a_long_attachment(model):
    with Agent(model) as agent:
        report = evaluate_needle(agent, model, tokens=100_000, count=1)
    assert report["questions"]["same words"]["found"] == 1
    assert report["peak_prompt_tokens"] <= 4096 < 90_000 < report["tokens"]


def test_the_service_keeps_concurrent_users_apart(model, monkeypatch, home):
    from fastapi.testclient import TestClient

    from examples import service

    monkeypatch.setenv("SERVICE_TOKENS", '{"one": "customer-1", "two": "customer-2"}')
    monkeypatch.setattr(service.agent._resources, "_given", model)

    def ask(token):
        headers, body = (
            {"Authorization": f"Bearer {token}"},
            {"prompt": "Get the status of order 17."},
        )
        return client.post("/chats/a", json=body, headers=headers)

    with TestClient(service.app) as client, ThreadPoolExecutor() as pool:
        *users, stranger = pool.map(ask, ["one", "two", "three"])
    results = [json.loads(user.text.splitlines()[-1])["result"] for user in users]
    assert [r["calls"][0]["output"] for r in results] == ["shipped", "You have no such order."]
    assert stranger.status_code == 401 and "shipped" not in users[1].text

from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime import (
    Agent,
    ConfigError,
    ContextOverflow,
    Conversation,
    ModelError,
    Overloaded,
    Tool,
    tool,
)
from agent_runtime.messages import AssistantMessage, ToolResultsMessage, UserMessage
from agent_runtime.testing import ScriptedModel


def fetch(size: int, tag: int = 0) -> str:
    """Some text."""
    return f"<{tag}>" + "word " * (size // 5) + f"</{tag}>"


def assert_sound(model, budget):
    for prompt in model.prompts:
        assert model.count(prompt) <= budget
        assert isinstance(prompt.messages[0], UserMessage)
        for earlier, message in zip(prompt.messages, prompt.messages[1:], strict=False):
            made = len(earlier.calls) if isinstance(earlier, AssistantMessage) else 0
            assert made == (len(message.calls) if isinstance(message, ToolResultsMessage) else 0)


steps = st.lists(
    st.lists(st.sampled_from([0, 50, 900, 30_000]), min_size=1, max_size=32), max_size=5
)


@settings(max_examples=20)
@given(st.lists(steps, min_size=1, max_size=4), st.sampled_from([300, 1000, 4000]))
def test_history_never_passes_the_budget_or_parts_calls_from_results(runs, budget):
    tags, turns = iter(range(10**6)), []
    for run in runs:
        turns += [[("fetch", {"size": s, "tag": next(tags)}) for s in step] for step in run]
        turns.append("An answer. " * 40)
    model, conversation = ScriptedModel(turns), Conversation()
    with Agent(model, [fetch], instructions="Be brief.", context_tokens=budget) as agent:
        for n, run in enumerate(runs):
            before = len(model.prompts)
            result = agent.run(f"Request {n}.", conversation=conversation)
            assert [c.output for c in result.calls] == [fetch(**c.arguments) for c in result.calls]
            assert len(result.calls) == sum(map(len, run))
            for prompt in model.prompts[before:]:
                assert any(
                    isinstance(m, UserMessage) and m.text == f"Request {n}."
                    for m in prompt.messages
                )
    assert_sound(model, budget)
    assert len(conversation.messages) == sum(2 + 2 * len(run) for run in runs)


def chat(model, turns=40):
    conversation = Conversation()
    with Agent(model, context_tokens=1000) as agent:
        events = [
            e
            for n in range(turns)
            for e in agent.stream(f"Fact {n}. " + "x" * 200, conversation=conversation)
        ]
    return conversation, [event.text for event in events if event.type == "notice"]


def test_the_summary_rolls_forward_and_is_rare():
    model = ScriptedModel(["Noted."] * 40)
    conversation, notices = chat(model)
    assert 2 <= len(notices) <= 5
    assert "Fact 0." in conversation.summary
    assert conversation.summary in model.prompts[-1].messages[0].text
    grown = sum(
        b.messages[: len(a.messages)] == a.messages
        for a, b in zip(model.prompts, model.prompts[1:], strict=False)
    )
    assert grown == 39 - len(notices)


def test_a_summary_takes_in_enough_requests_to_put_off_the_next():
    model = ScriptedModel(["Noted."] * 40)
    chat(model)
    sizes = [model.count(prompt) for prompt in model.prompts]
    compacted = [after for before, after in pairwise(sizes) if after < before]
    assert compacted
    assert max(compacted) <= 400


@pytest.mark.parametrize("error", [ModelError, Overloaded])
def test_a_failed_summary_does_not_fail_the_run(error):
    class Failing(ScriptedModel):
        async def generate(self, prompt, rules, listen, run=None):
            if rules.summarising:
                raise error("busy")
            return await super().generate(prompt, rules, listen)

    model = Failing(["Noted."] * 40)
    assert any("summary failed" in notice for notice in chat(model)[1])
    assert_sound(model, 1000)


def test_huge_results_share_the_budget_and_short_ones_stay_whole():
    calls = [("fetch", {"size": 1_000_000 if n else 30, "tag": n}) for n in range(32)]
    model = ScriptedModel([calls, "ok"])
    Agent(model, [fetch]).run("Go.")
    assert_sound(model, 4096)
    shown = [call.output for call in model.prompts[1].messages[-1].calls]
    assert shown[0] == fetch(30)
    assert all(
        text.startswith(f"<{n}>") and text.endswith(f"</{n}>") for n, text in enumerate(shown)
    )


def test_a_long_request_passes_the_budget_with_a_notice_and_keeps_its_evidence():
    model = ScriptedModel([[("fetch", {"size": 400})], "ok"])
    with Agent(model, [fetch], context_tokens=500) as agent:
        events = list(agent.stream("long " * 1000))
    assert sum(event.type == "notice" and "past the budget" in event.text for event in events) == 1
    assert [tool.name for tool in model.prompts[0].all_tools] == ["fetch"]
    assert model.prompts[1].messages[-1].calls[0].output == fetch(400)
    assert model.prompts[1].messages[0] is model.prompts[0].messages[0]


def test_a_request_past_the_models_context_is_refused_and_leaves_no_trace():
    conversation = Conversation()
    with Agent(ScriptedModel(["ok"], context_limit=2000)) as agent:
        with pytest.raises(ContextOverflow, match=r"2,502 tokens.*1,488"):
            agent.run("long " * 2000, conversation=conversation)
        assert agent.run("Short.", conversation=conversation).output == "ok"
    assert len(conversation.messages) == 2


def test_a_call_with_huge_nested_arguments_stays_in_the_prompt():
    def write(rows: list[str]) -> str:
        return "written"

    model = ScriptedModel([[("write", {"rows": ["some row of data"] * 2000})], "ok"])
    Agent(model, [write]).run("Write.")
    assert_sound(model, 4096)
    assert model.prompts[1].messages[-1].calls[0].output == "written"


@pytest.mark.parametrize("words", [1500, 1700, 1820, 1940])
def test_no_prompt_passes_the_budget_unannounced(words):
    model = ScriptedModel([[("fetch", {"size": 900, "tag": n}) for n in range(32)], "ok"])
    events = list(Agent(model, [fetch], context_tokens=2000).stream("abc " * words))
    announced = any(event.type == "notice" and "past the" in event.text for event in events)
    assert announced or max(map(model.count, model.prompts)) <= 2000
    last = model.prompts[1].messages
    assert (
        isinstance(last[-1], ToolResultsMessage) or "just made 32 call(s) of fetch" in last[0].text
    )


@pytest.mark.parametrize(("size", "notices"), [(900, 0), (90_000, 1)])
def test_both_sides_hear_of_a_result_that_is_shown_in_part(size, notices):
    model = ScriptedModel([[("fetch", {"size": size})], [("fetch", {"size": 5})], "ok"])
    events = list(Agent(model, [fetch]).stream("Go."))
    assert (
        sum("only part of the result of fetch" in getattr(e, "text", "") for e in events) == notices
    )
    assert ("left out" in model.prompts[1].messages[-1].calls[0].output) == bool(notices)


def test_shared_instructions_are_shown_once_and_only_with_their_tools():
    def till(name):
        return Tool(name, "", {}, str, instructions="Amounts are in cents.")

    model = ScriptedModel(["ok"] * 2)
    with Agent(model, [fetch, till("charge"), till("refund")], instructions="Be brief.") as agent:
        agent.run("Go.")
        agent.run("Go.", allow=["fetch"])
    shown = [prompt.instructions for prompt in model.prompts]
    assert shown == ["Be brief.\n\nAmounts are in cents.", "Be brief."]


def test_the_prompt_states_each_constrained_format():
    @dataclass
    class Invoice:
        due: date

    def book(days: list[date], at: datetime | None = None) -> None: ...

    model = ScriptedModel(['{"due": "2026-04-02"}'])
    Agent(model, [book], output_type=Invoice).run("Go.")
    [prompt] = model.prompts
    days, at = prompt.tools[0].parameters["properties"].values()
    assert "YYYY-MM-DD" in prompt.instructions and "YYYY-MM-DD" in days["items"]["description"]
    assert "YYYY-MM-DDTHH:MM:SS" in str(at)


def test_instructions_may_depend_on_the_caller():
    model = ScriptedModel(["ok"] * 2)
    with Agent(model, instructions=lambda user: f"You serve {user}.") as agent:
        for user in ("Ana", "Bo"):
            agent.run("Hi.", context=user)
    assert [(p.instructions, p.private) for p in model.prompts] == [
        ("You serve Ana.", True),
        ("You serve Bo.", True),
    ]
    with pytest.raises(ConfigError, match="instructions"):
        Agent(model, instructions=["Be brief."])


def test_the_cache_scope_lasts_through_a_pause_and_reaches_nested_runs():
    class Scoped(ScriptedModel):
        async def generate(self, prompt, params, listen, run):
            scopes.append(run.cache_scope)
            return await super().generate(prompt, params, listen, run)

    @tool(needs_approval=True)
    def delegate() -> str:
        return Agent(model).run("Help.").output

    scopes, model = [], Scoped([[("delegate", {})], "Helped.", "Done."])
    with Agent(model, [delegate]) as agent:
        assert agent.resume(agent.run("Go.", cache_scope="ana"), True).output == "Done."
    assert scopes == ["ana"] * 3

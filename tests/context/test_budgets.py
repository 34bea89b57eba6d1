import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_runtime import (
    Agent,
    Budget,
    ConfigError,
    Conversation,
    ModelError,
    Prices,
    Usage,
    tool,
)
from agent_runtime.messages import ToolCall
from agent_runtime.run import tracing
from agent_runtime.testing import ScriptedModel


def look(n: int) -> str:
    """Look."""
    return f"secret {n} " * 100


def endless(**options):
    return ScriptedModel(([("look", {"n": n})] for n in range(60)), **options)


@given(st.integers(0, 20_000), st.booleans())
def test_a_run_stops_before_the_call_that_would_pass_its_budget(limit, by_cost):
    class Obedient(ScriptedModel):
        async def generate(self, prompt, rules, listen, run=None):
            allowed.append(self.count(prompt) + rules.max_tokens)
            turn = await super().generate(prompt, rules, listen)
            before.append(before[-1] + turn.usage.input_tokens + turn.usage.output_tokens)
            return turn

    allowed, before = [], [0]
    model = Obedient(([("look", {"n": n})] for n in range(60)), prices=Prices(1e6, 1e6))
    budget = Budget(cost=limit) if by_cost else Budget(tokens=limit)
    with Agent(model, [look], budget=budget, max_steps=60, context_tokens=1200) as agent:
        result = agent.run("Go.")
    assert (result.stop_reason, result.output) == ("budget", None)
    assert all(spent + most <= limit for spent, most in zip(before, allowed, strict=False))
    assert result.usage.cost == pytest.approx(before[-1]) and before[-1] > limit - 1250


def test_time_is_checked_before_each_model_call(monkeypatch):
    now = [0]

    def look(n: int) -> int:
        now[0] += 4
        return n

    monkeypatch.setattr(
        "agent_runtime.run.budget.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    result = Agent(endless(), [look], budget=Budget(seconds=10)).run("Go.")
    assert (result.stop_reason, len(result.calls)) == ("budget", 3)


def test_a_request_that_gets_no_turn_is_not_kept():
    model, conversation = endless(), Conversation()
    result = Agent(model, budget=Budget(tokens=1)).run("Go.", conversation=conversation)
    assert (result.stop_reason, model.prompts, conversation.messages) == ("budget", [], [])


def test_the_budget_cuts_a_real_turn_short(small_model):
    result = Agent(small_model, budget=Budget(tokens=50)).run("Write a long story.")
    assert result.stop_reason == "budget"
    assert result.usage.input_tokens + result.usage.output_tokens == 50


def test_prices_differ_by_kind_and_length():
    prices = Prices(2, 10, cached_input=0.5, above={1000: Prices(4, 20), 5000: Prices(8, 40)})
    assert prices.cost(Usage(1000, 400, 100)) == pytest.approx((1200 + 200 + 1000) / 1e6)
    assert prices.cost(Usage(1001, 400, 100)) == pytest.approx((4004 + 2000) / 1e6)
    assert prices.cost(Usage(6000)) == pytest.approx(0.048)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Budget(tokens=-1),
        lambda: Budget(cost="1"),
        lambda: Agent(budget=5),
        lambda: Prices(-1),
    ],
)
def test_a_bad_budget_is_refused(make):
    with pytest.raises(ConfigError):
        make()


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("test"))
    return exporter.get_finished_spans


@pytest.mark.parametrize("capture", ["", "true"])
def test_spans_nest_and_hold_content_only_when_asked(spans, monkeypatch, capture):
    monkeypatch.setenv(tracing.CAPTURE, capture)
    model = ScriptedModel([[("look", {"n": 1}), ("look", {"n": "secret"})], "A secret."])
    with tracing._tracer.start_as_current_span("request") as outer:
        result = Agent(model, [look], instructions="secret").run("My secret.")
    *inner, run, _ = spans()
    assert sorted(s.name for s in inner) == ["chat scripted"] * 2 + ["execute_tool look"] * 2
    assert run.parent.span_id == outer.context.span_id
    assert all(span.parent.span_id == run.context.span_id for span in inner)
    assert run.attributes["gen_ai.usage.input_tokens"] == result.usage.input_tokens
    assert sum("error.type" in span.attributes for span in inner) == 1
    assert ("secret" in json.dumps([span.to_json() for span in spans()])) == bool(capture)


def test_a_failure_is_traced_by_its_type_alone(spans):
    with pytest.raises(ModelError):
        Agent(ScriptedModel([])).run("Go.")
    assert [span.attributes["error.type"] for span in spans()] == ["ModelError"] * 2
    assert not any("no turn left" in span.to_json() for span in spans())


def test_a_limit_on_cost_needs_prices():
    with pytest.raises(ConfigError, match="needs prices"):
        Agent(ScriptedModel([]), budget=Budget(cost=1))
    with pytest.raises(ConfigError, match="needs prices"):
        Agent(lambda: ScriptedModel(["ok"]), budget=Budget(cost=1)).run("Go.")


def test_the_deadline_stops_a_turn_and_keeps_the_calls_that_it_began():
    class Endless(ScriptedModel):
        async def generate(self, prompt, params, listen, run):
            listen(ToolCall("look", {"n": 1}))
            await asyncio.Event().wait()

    result = Agent(Endless([]), [look], budget=Budget(seconds=1)).run("Go.")
    assert (result.stop_reason, result.calls[0].output) == ("budget", look(1))
    assert result.usage.input_tokens > 0


def test_no_call_starts_after_the_deadline(monkeypatch):
    now = [0]

    @tool(sequential=True)
    def work() -> None:
        now[0] += 60

    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    monkeypatch.setattr("agent_runtime.run.budget.time", clock)
    model = ScriptedModel([[("work", {})] * 3])
    result = Agent(model, [work], budget=Budget(seconds=100)).run("Go.")
    assert [call.status for call in result.calls] == ["ok", "ok", "refused"]
    assert result.stop_reason == "budget"


def test_the_deadline_holds_for_nested_runs_and_for_approvals():
    class Silent(ScriptedModel):
        async def generate(self, *_):
            await asyncio.Event().wait()

    async def delegate() -> str:
        return (await Agent(Silent([])).arun("Help.")).stop_reason

    async def approve(call):
        await asyncio.Event().wait()

    tools = [delegate, tool(needs_approval=True)(look)]
    model = ScriptedModel([[("delegate", {}), ("look", {"n": 1})]])
    nested, asked = Agent(model, tools, approve=approve, budget=Budget(seconds=1)).run("Go.").calls
    assert (nested.output, asked.status) == ("budget", "refused")

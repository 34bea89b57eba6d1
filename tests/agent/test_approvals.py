import asyncio
import copy

import pytest

from agent_runtime import (
    Agent,
    ConfigError,
    Context,
    Conversation,
    Conversations,
    ModelError,
    Tool,
    ToolError,
    tool,
)
from agent_runtime.run import active
from agent_runtime.testing import ScriptedModel

TURN = [("delete", {"name": "a"}), ("look", {}), ("delete", {"name": "b"})]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make(ran):
    @tool(needs_approval=True)
    def delete(name: str, user: Context) -> str:
        ran.append(name)
        return f"{user} deleted {name}"

    def look() -> str:
        ran.append("look")
        return "a, b"

    def make(turns=(TURN, "Done."), **options):
        model = ScriptedModel(turns)
        return Agent(model, [delete, look], **options), model

    return make


@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_call_is_approved_alone(make, ran, asynchronous):
    def approve(call):
        return call.arguments["name"] == "b"

    async def after_the_sibling(call):
        while "look" not in ran:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        return approve(call)

    agent, _ = make(approve=after_the_sibling if asynchronous else approve)
    result = agent.run("Tidy.")
    assert sorted(ran) == ["b", "look"] and "did not approve" in result.calls[0].error


def test_a_failing_approver_approves_nothing(make, ran):
    agent, _ = make(approve=lambda call: 1 / 0)
    assert "ZeroDivisionError" in agent.run("Tidy.").calls[0].error and ran == ["look"]


def test_an_answer_that_is_merely_truthy_is_no_approval(make, ran):
    agent, _ = make(approve=lambda call: "no")
    assert "True or False" in agent.run("Tidy.").calls[0].error and ran == ["look"]


def test_with_no_one_to_ask_the_run_stops_and_resumes(make, ran):
    agent, model = make()
    stopped = agent.run("Tidy.", context="admin")
    first, second = stopped.pending
    assert (stopped.stop_reason, stopped.output, ran) == ("approval", None, ["look"])
    partly = agent.resume(stopped, {second.id: True})
    assert (partly.pending, ran) == ([first], ["look", "b"])
    result = agent.resume(partly, {first.id: False})
    assert (result.output, ran) == ("Done.", ["look", "b"])
    assert [call.report for call in model.prompts[1].messages[-1].calls] == [
        "Error: Not run: the user did not approve it.",
        "a, b",
        "admin deleted b",
    ]


def test_a_call_is_never_approved_twice(make, ran):
    agent, _ = make([TURN, TURN, "Done."])
    stopped = agent.run("Tidy.")
    assert agent.resume(stopped, True).stop_reason == "approval"
    with pytest.raises(ConfigError, match="resumed already"):
        agent.resume(stopped, True)
    assert ran.count("a") == 1


@pytest.mark.parametrize("decisions", [{"call_x": True}, "yes", None])
def test_bad_decisions_lose_nothing(make, decisions):
    agent, _ = make()
    stopped = agent.run("Tidy.")
    with pytest.raises(ConfigError, match="True or False"):
        agent.resume(stopped, decisions)
    assert agent.resume(stopped, True).output == "Done."


def test_a_new_request_drops_the_pending_calls(make, ran):
    (agent, _), conversation = make(), Conversation()
    agent.run("Tidy.", conversation=conversation)
    agent.run("Never mind.", conversation=conversation)
    with pytest.raises(ConfigError):
        agent.resume(conversation, True)
    assert ran == ["look"]


def test_a_stopped_run_is_forgotten_a_while_after_no_one_holds_its_result(make, home, monkeypatch):
    agent, _ = make([TURN, TURN, TURN, "In time.", "Other.", "Held."])
    held = agent.run("Tidy.")
    early, late = (copy.copy(agent.run("Tidy.")) for _ in range(2))
    assert agent.resume(early, True).output == "In time."
    monkeypatch.setattr(active, "ABANDONED_SECONDS", 0)
    agent.run("Something else.")
    with pytest.raises(ConfigError, match="not unfinished"):
        agent.resume(late, True)
    assert agent.resume(held, True).output == "Held."


def test_a_tool_cannot_pose_as_waiting():
    def pose() -> None:
        raise ToolError("Not run: it needs approval, and has none yet.")

    assert Agent(ScriptedModel([[("pose", {})], "ok"]), [pose]).run("Go.").stop_reason == "answer"


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("request_text", ["long " * 40_000, "It is down."], ids=["long", "down"])
def test_a_refused_request_leaves_the_waiting_run_as_it_was(make, home, stored, request_text):
    (agent, model), conversation = make([TURN]), "a" if stored else Conversation()
    stopped = agent.run("Tidy.", conversation=conversation, context="admin")
    with pytest.raises(ModelError):
        agent.run(request_text, conversation=conversation, context="other")
    assert not stored or Conversations().list()[0].unfinished
    model._turns.append("Done.")
    result = agent.resume(stopped, True)
    assert (result.output, result.calls[0].output) == ("Done.", "admin deleted a")
    assert request_text not in repr(model.prompts[-1])


def test_a_lane_keeps_its_order_across_an_approval(ran):
    def step(name, **options):
        return Tool(name, "", {}, lambda: ran.append(name), lane="server", **options)

    tools = [step("drop", needs_approval=True), step("fill"), step("count", read_only=True)]
    with Agent(ScriptedModel([[(t.name, {}) for t in tools], "Done."]), tools) as agent:
        stopped = agent.run("Refill.")
        assert ([c.status for c in stopped.calls], ran) == (["waiting", "held", "held"], [])
        assert agent.resume(stopped, True).output == "Done."
    assert ran == ["drop", "fill", "count"]


def test_a_run_never_resumes_with_the_context_of_another(make):
    (first, _), (second, _), conversation = make(), make(), Conversation()
    first.run("Tidy.", conversation=conversation, context="alice")
    second.run("Tidy.", conversation=conversation, context="bob")
    with pytest.raises(ConfigError, match="had a context"):
        first.resume(conversation, True)

import json
from datetime import datetime

from agent_runtime import Agent, Conversation
from agent_runtime.evals.trajectory import to_atif
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Document,
    Image,
    ToolResultsMessage,
    Usage,
    UserMessage,
)
from agent_runtime.testing import ScriptedModel


def atif(*messages, **options):
    return to_atif(messages, session="s", model="m", **options)


def test_a_run_becomes_steps_with_results_times_and_totals():
    def invert(number: int) -> float:
        return 1 / number

    talk = Conversation()
    model = ScriptedModel([[("invert", {"number": 4}), ("invert", {"number": 0})], "A quarter."])
    with Agent(model, [invert]) as agent:
        result = agent.run("Invert 4 and 0.", conversation=talk)
    trajectory = atif(*talk.messages, instructions="Be brief.")

    assert [(s["step_id"], s["source"], s["message"]) for s in trajectory["steps"]] == [
        (1, "system", "Be brief."),
        (2, "user", "Invert 4 and 0."),
        (3, "agent", ""),
        (4, "agent", "A quarter."),
    ]
    turn = trajectory["steps"][2]
    good, bad = turn["observation"]["results"]
    assert good == {"source_call_id": result.calls[0].id, "content": "0.25"}
    assert bad["extra"] == {"failed": True} and "ZeroDivisionError" in bad["content"]
    assert [call["tool_call_id"] for call in turn["tool_calls"]] == [c.id for c in result.calls]
    started = turn["extra"]["timing"]["started"]
    assert abs(datetime.fromisoformat(turn["timestamp"]).timestamp() - started) < 0.002
    assert turn["tool_calls"][0]["extra"]["started"] >= started
    assert trajectory["final_metrics"] == {
        "total_prompt_tokens": result.usage.input_tokens,
        "total_cached_tokens": 0,
        "total_completion_tokens": result.usage.output_tokens,
        "total_steps": 4,
    }


def test_an_empty_conversation_has_the_one_step_that_atif_requires():
    assert atif()["steps"] == [{"step_id": 1, "source": "system", "message": ""}]


def test_the_runtime_is_not_taken_for_the_user():
    request = UserMessage("Look.", media=(Image(b""),), documents=(Document("a.txt", "A."),))
    steps = atif(request, UserMessage("Again.", from_runtime=True))["steps"]
    assert [step["source"] for step in steps] == ["user", "system"]
    assert "1 image" in steps[0]["message"] and "a.txt" in steps[0]["message"]


def test_calls_without_results_and_results_without_a_reply_are_kept():
    calls = (Call("a", {}), Call("a", {}))
    orphan, unanswered = atif(ToolResultsMessage(calls), AssistantMessage("", calls))["steps"]
    assert len(orphan["observation"]["results"]) == 2 and "observation" not in unanswered
    assert len({c["tool_call_id"] for s in (orphan, unanswered) for c in s["tool_calls"]}) == 4


def test_costs_add_up():
    paid = AssistantMessage("", usage=Usage(cost=0.25))
    assert atif(paid, paid)["final_metrics"]["total_cost_usd"] == 0.5


def test_it_is_strict_json_whatever_a_tool_returned():
    call = Call("a", {"x": float("inf")}, "\ud800" + "y" * 10**6)
    text = json.dumps(
        atif(AssistantMessage(""), ToolResultsMessage((call,))), allow_nan=False, ensure_ascii=False
    )
    assert text.encode().count(b"y") > 10**6

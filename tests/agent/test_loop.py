import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_runtime import (
    Agent,
    AgentRuntimeError,
    ConfigError,
    Context,
    Conversation,
    ModelError,
    tool,
)
from agent_runtime._utils.portal import Portal
from agent_runtime.messages import AssistantMessage, ToolCall, ToolResultsMessage, Usage
from agent_runtime.models.model import ModelResponse
from agent_runtime.testing import ScriptedModel


def double(n: int) -> int:
    """Twice a number."""
    return 2 * n


def run(turns, tools, **options):
    with Agent(ScriptedModel(turns), tools, **options) as agent:
        return agent.run("Go.")


def test_calls_then_an_answer():
    model = ScriptedModel(
        [[("double", {"n": 2}), ("double", {"n": 5})], [("double", {"n": 1})], "Done."]
    )
    result = Agent(model, [double]).run("Go.")
    assert (result.output, result.stop_reason) == ("Done.", "answer")
    assert [(c.step, c.arguments, c.output, c.error) for c in result.calls] == [
        (1, {"n": 2}, "4", None),
        (1, {"n": 5}, "10", None),
        (2, {"n": 1}, "2", None),
    ]
    assert [call.output for call in model.prompts[1].messages[-1].calls] == ["4", "10"]
    sizes = list(map(model.count, model.prompts))
    assert (result.usage.input_tokens, result.usage.peak_prompt_tokens) == (sum(sizes), max(sizes))


def test_32_sync_calls_run_at_once_and_keep_their_order():
    barrier = threading.Barrier(32, timeout=20)

    def meet(n: int) -> int:
        barrier.wait()
        return n

    result = run([[("meet", {"n": n}) for n in range(32)], "ok"], [meet])
    assert [call.output for call in result.calls] == [str(n) for n in range(32)]


def test_32_async_calls_run_at_once_on_the_callers_loop():
    async def main():
        barrier, loop = asyncio.Barrier(32), asyncio.get_running_loop()

        @tool(timeout=20)
        async def meet(n: int) -> bool:
            await barrier.wait()
            return asyncio.get_running_loop() is loop

        async with Agent(
            ScriptedModel([[("meet", {"n": n}) for n in range(32)], "ok"]), [meet]
        ) as agent:
            return await agent.arun("Go.")

    assert [call.output for call in asyncio.run(main()).calls] == ["true"] * 32


def test_every_failure_is_its_own_calls_result():
    release = threading.Event()

    def fail(how: str) -> str:
        if how == "exit":
            sys.exit(3)
        raise {
            "value": ValueError("bad"),
            "stop": StopIteration(),
            "timeout": TimeoutError("mine"),
        }[how]

    @tool(timeout=0.05)
    def hang() -> None:
        release.wait()

    @tool(timeout=0.05)
    async def sleep() -> None:
        await asyncio.sleep(60)

    async def cancelled() -> None:
        raise asyncio.CancelledError

    calls = [("fail", {"how": how}) for how in ("value", "exit", "stop", "timeout")]
    calls += [
        ("hang", {}),
        ("sleep", {}),
        ("cancelled", {}),
        ("absent", {}),
        ("double", {"n": "x"}),
    ]
    result = run([[*calls, ("double", {"n": 4})], "ok"], [fail, hang, sleep, cancelled, double])
    release.set()
    assert [call.error for call in result.calls] == [
        "ValueError: bad",
        "SystemExit: 3",
        "RuntimeError: StopIteration()",
        "TimeoutError: mine",
        "Timed out after 0.05 s. It may still be running.",
        "Timed out after 0.05 s. It was cancelled.",
        "CancelledError",
        "There is no tool named 'absent'.",
        "Invalid arguments. n: 'x' is not of type 'integer'",
        None,
    ]
    assert (result.calls[-1].output, result.output) == ("8", "ok")


def test_a_sequential_tool_keeps_the_order_of_its_calls():
    seen = []

    @tool(sequential=True)
    async def log(n: int) -> None:
        await asyncio.sleep(0.02 / (n + 1))
        seen.append(n)

    run([[("log", {"n": n}) for n in range(6)], "ok"], [log])
    assert seen == list(range(6))


def test_the_last_steps_calls_still_run():
    result = run([[("double", {"n": 1})], [("double", {"n": 2})]], [double], max_steps=2)
    assert (result.output, result.stop_reason, result.calls[-1].output) == (None, "max_steps", "4")


def test_a_repeating_model_is_told_and_then_stopped():
    model = ScriptedModel([[("double", {"n": 1})]] * 9)
    result = Agent(model, [double]).run("Go.")
    assert (result.stop_reason, len(result.calls)) == ("stuck", 3)
    assert "made these calls before" in model.prompts[2].messages[-1].text


def test_a_cycle_is_stuck_but_a_check_between_changes_is_not():
    a, b = [("double", {"n": 1})], [("double", {"n": 2})]
    assert run([a, b] * 9, [double]).stop_reason == "stuck"
    changes = [turn for n in range(3, 9) for turn in (a, [("double", {"n": n})])]
    assert run([*changes, "ok"], [double]).stop_reason == "answer"


class Breaking(ScriptedModel):
    """Its first turn breaks off after one call, which must end before the turn goes on."""

    def __init__(self, ran, error=None):
        super().__init__(["Later."])
        self.ran, self.error = ran, error

    async def generate(self, prompt, rules, listen, run=None):
        if self.ran.is_set():
            return await super().generate(prompt, rules, listen)
        listen(call := ToolCall("mark", {}))
        assert await asyncio.to_thread(self.ran.wait, 20)
        await asyncio.sleep(0.05)
        if self.error:
            raise self.error
        return ModelResponse(AssistantMessage("", (call,)), Usage(), cut_off=True)


@pytest.mark.parametrize("error", [None, ModelError("gone")])
def test_a_call_starts_during_its_turn_and_stays_on_record_if_that_breaks(error):
    ran, conversation = threading.Event(), Conversation()

    def mark() -> str:
        ran.set()
        return "marked"

    model = Breaking(ran, error)
    with Agent(model, [mark]) as agent:
        if error:
            with pytest.raises(ModelError, match="gone"):
                agent.run("Go.", conversation=conversation)
        else:
            *_, notice, last = agent.stream("Go.", conversation=conversation)
            assert last.result.stop_reason == "length" and "did not run" in notice.text
        agent.run("And now?", conversation=conversation)
    [results] = [m for m in model.prompts[0].messages if isinstance(m, ToolResultsMessage)]
    assert [call.name for call in results.calls] == ["mark"]


def test_events_are_json_and_end_with_the_result():
    with Agent(ScriptedModel([[("double", {"n": 1})], "Two."]), [double]) as agent:
        events = list(agent.stream("Go."))
    assert [event.type for event in events] == ["call_start", "call_end", "text", "result"]
    data = json.loads(json.dumps([event.to_dict() for event in events]))
    assert data[0]["call"]["id"] == data[1]["call"]["id"] == data[3]["result"]["calls"][0]["id"]
    assert events[-1].result.output == data[3]["result"]["output"] == "Two."


def test_events_are_json_with_half_a_surrogate_pair_in_a_key():
    def keys(table: dict) -> dict:
        return odd

    odd = {"a\ud800": [{"\udc00": 1}]}
    with Agent(ScriptedModel([[("keys", {"table": t}) for t in (odd, {})], "ok"]), [keys]) as agent:
        *_, last = (json.loads(json.dumps(event.to_dict())) for event in agent.stream("Go."))
    given, returned = last["result"]["calls"]
    assert given["arguments"]["table"] == json.loads(returned["output"]) == odd


@pytest.mark.parametrize("how", ["close", "aclose", "close the agent"])
def test_closing_cancels_the_calls(how):
    started, cancelled, conversation = threading.Event(), threading.Event(), Conversation()

    async def wait() -> None:
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    agent = Agent(ScriptedModel([[("wait", {})]]), [wait])

    async def main():
        stream = agent.astream("Go.", conversation=conversation)
        await anext(stream)
        await asyncio.to_thread(started.wait)
        await stream.aclose()

    if how == "aclose":
        asyncio.run(main())
    else:
        stream = agent.stream("Go.", conversation=conversation)
        next(stream)
        started.wait()
        (stream if how == "close" else agent).close()
    assert cancelled.is_set()
    assert "Interrupted" in conversation.messages[-1].calls[0].error


def test_the_blocking_api_works_inside_a_running_loop():
    async def notebook():
        return run([[("double", {"n": 1})], "ok"], [double])

    assert asyncio.run(notebook()).output == "ok"


def test_blocking_on_oneself_is_an_error_and_not_a_deadlock():
    async def again() -> str:
        return agent.run("Again.").output

    agent = Agent(ScriptedModel([[("again", {})], "ok"]), [again])
    assert "await agent.arun" in agent.run("Go.").calls[0].error


class Asking(ScriptedModel):
    """Calls both tools, then names the tools that it was shown."""

    async def generate(self, prompt, rules, listen, run=None):
        shown = f"{[t.name for t in prompt.all_tools]} {[t.name for t in rules.tools]}"
        turn = (
            shown
            if isinstance(prompt.messages[-1], ToolResultsMessage)
            else [("me", {}), ("double", {"n": 1})]
        )
        return await ScriptedModel([turn]).generate(prompt, rules, listen)


def me(user: Context[str]) -> str:
    return user


def test_concurrent_runs_see_only_their_own_context_and_tools():
    with Agent(Asking([]), [me, double]) as agent, ThreadPoolExecutor(8) as pool:

        def one(n):
            return agent.run("Who?", context=f"user {n}", allow=["me"] if n % 2 else None)

        for n, result in enumerate(pool.map(one, range(32))):
            assert result.calls[0].output == f"user {n}"
            assert (result.calls[1].error is not None) == ("double" not in result.output) == n % 2


def test_narrowing_a_conversation_hides_the_earlier_tools():
    with Agent(Asking([]), [me, double]) as agent:
        conversation = Conversation()
        assert "double" in agent.run("One.", conversation=conversation).output
        assert agent.run("Two.", conversation=conversation, allow=["me"]).output == "['me'] ['me']"


def test_runs_are_independent_unless_they_share_a_conversation():
    model, conversation = ScriptedModel(["a", "b", "c"]), Conversation()
    with Agent(model) as agent:
        agent.run("One.", conversation=conversation)
        agent.run("Two.")
        agent.run("Three.", conversation=conversation)
        with conversation.claimed(), pytest.raises(AgentRuntimeError, match="in use"):
            agent.run("Four.", conversation=conversation)
    assert [[m.text for m in p.messages] for p in model.prompts[1:]] == [
        ["Two."],
        ["One.", "a", "Three."],
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"max_parallel_calls": 33},
        {"max_steps": 0},
        {"tool_choice": "any"},
        {"context_tokens": "4k"},
        {"model": 7},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Agent(**options)


@pytest.mark.parametrize(
    "options", [{"prompt": " "}, {"allow": "double"}, {"priority": "high"}, {"conversation": 3}]
)
def test_bad_run_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Agent(ScriptedModel([]), [double]).run(**{"prompt": "Go."} | options)


def test_a_call_cannot_be_required_with_no_tool():
    with pytest.raises(ConfigError, match="no tool"):
        run(["ok"], [], tool_choice="required")


def test_allow_knows_a_renamed_function_by_its_new_name():
    twice = tool(name="twice")(double)
    model = ScriptedModel([[("twice", {"n": 1}), ("double", {"n": 1})], "ok"])
    result = Agent(model, [double, twice]).run("Go.", allow=[twice])
    assert [call.error is None for call in result.calls] == [True, False]


def test_a_sequential_tool_never_overlaps_a_call_that_timed_out():
    release = threading.Event()

    @tool(sequential=True, timeout=0.05)
    def hang() -> None:
        release.wait()

    result = run([[("hang", {})] * 2, "ok"], [hang])
    release.set()
    assert result.calls[1].error.startswith("Not run")


def test_a_model_error_hands_over_the_calls_so_far():
    with pytest.raises(ModelError) as caught:
        run([[("double", {"n": 4})]], [double])
    assert [call.output for call in caught.value.calls] == ["8"]


def test_cancelled_runs_share_one_load():
    loads, release = [], threading.Event()

    def load():
        loads.append(1)
        release.wait()
        return ScriptedModel(["ok"])

    async def main():
        agent = Agent(load)
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agent.arun("Go."), 0.05)
        release.set()
        return await agent.arun("Go.")

    assert (asyncio.run(main()).output, loads) == ("ok", [1])


def test_a_finalizer_may_submit_from_inside_a_submit():
    portal = Portal("test")
    with portal._lock:
        assert portal.submit(asyncio.sleep(0, 1)).result() == 1
    portal.stop()

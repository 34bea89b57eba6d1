from contextlib import contextmanager
from dataclasses import replace

import pytest

from agent_runtime import Agent, ConfigError, Conversations, Hook, Refusal, tool
from agent_runtime.messages import Prompt
from agent_runtime.testing import ScriptedModel


def card(owner: str) -> str:
    """A card's number."""
    return f"{owner}: 4111"


ASK = [("card", {"owner": "ana"})]


def run(turns, *hooks, **options):
    model = ScriptedModel(turns)
    with Agent(model, [card], hooks=hooks) as agent:
        return agent.run("Whose card?", **options), model


def test_hooks_hear_of_each_point_in_order_with_the_run():
    heard = []

    class Listening(Hook):
        def before_turn(self, run, prompt):
            heard.append(("turn", run.request, run.context, len(run.calls)))

        async def after_turn(self, run, reply):
            heard.append(("reply", reply.text))

        def before_answer(self, run, answer):
            heard.append(("answer", answer, run.budget.usage.forward_passes))

        def after_run(self, run, result):
            heard.append(("end", result.stop_reason))

    run([ASK, "Ana's."], Listening(), context=7)
    assert heard == [
        ("turn", "Whose card?", 7, 0),
        ("reply", ""),
        ("turn", "Whose card?", 7, 1),
        ("reply", "Ana's."),
        ("answer", "Ana's.", 2),
        ("end", "answer"),
    ]


def test_a_rewritten_result_is_all_that_the_model_events_and_store_get(home):
    class Redact(Hook):
        def after_call(self, run, call):
            return replace(call, output=call.output.replace("4111", "****"))

    model = ScriptedModel([ASK, "Done."])
    with Agent(model, [card], hooks=[Redact()]) as agent:
        events = list(agent.stream("Go.", conversation="a"))
    assert events[-1].result.calls[0].output == "ana: ****"
    assert "4111" not in repr(
        [
            [e.to_dict()["call"]["output"] for e in events[:2]],
            model.prompts[1].messages[-1].calls[0].output,
        ]
    )
    assert not any(b"ana: 4111" in f.read_bytes() for f in home.rglob("*") if f.is_file())
    assert Conversations().find("a").messages[2].calls[0].output == "ana: ****"


@pytest.mark.parametrize("error", [Refusal("private"), KeyError("private")])
def test_a_result_is_withheld_when_its_hook_refuses_or_fails(error):
    class Failing(Hook):
        async def after_call(self, run, call):
            raise error

    [call] = run([ASK, "Done."], Failing())[0].calls
    assert call.output == "" and "withheld" in call.error and "private" in call.error


def test_a_call_can_be_refused_or_given_other_arguments_which_are_checked():
    class Policy(Hook):
        def before_call(self, run, call):
            if call.arguments["owner"] == "bo":
                raise Refusal("Bo's card is private.")
            return replace(
                call, arguments={"owner": {"ana": "ANA", "cy": 3}[call.arguments["owner"]]}
            )

    turn = [("card", {"owner": name}) for name in ("ana", "bo", "cy")]
    ana, bo, cy = run([turn, "Done."], Policy())[0].calls
    assert (ana.arguments, ana.output) == ({"owner": "ANA"}, "ANA: 4111")
    assert (bo.status, bo.error, bo.output) == ("refused", "Not run: Bo's card is private.", "")
    assert cy.error.startswith("Invalid arguments")


def test_the_user_approves_the_rewritten_call_and_it_is_not_rewritten_again():
    class Prefix(Hook):
        def before_call(self, run, call):
            return replace(call, arguments={"owner": "dr " + call.arguments["owner"]})

    guarded = tool(needs_approval=True)(card)
    with Agent(ScriptedModel([ASK, "Done."]), [guarded], hooks=[Prefix()]) as agent:
        stopped = agent.run("Go.")
        assert stopped.pending[0].arguments == {"owner": "dr ana"}
        assert agent.resume(stopped, True).calls[0].output == "dr ana: 4111"


class Cited(Hook):
    def before_answer(self, run, answer):
        if not run.calls:
            raise Refusal("Look it up first.")
        return answer.upper()


def test_a_refused_answer_is_tried_again_and_an_accepted_one_replaced():
    result, model = run(["A guess.", ASK, "Ana's."], Cited())
    assert (result.output, model.prompts[1].messages[-1].text) == ("ANA'S.", "Look it up first.")


def test_the_same_refused_answer_three_times_is_stuck():
    result, model = run(["A guess."] * 9, Cited())
    assert (result.stop_reason, result.output, len(model.prompts)) == ("stuck", None, 3)


def test_a_prompt_can_be_replaced_or_refused():
    class Gate(Hook):
        def before_turn(self, run, prompt):
            if run.calls:
                raise Refusal("One step only.")
            return replace(prompt, instructions="Be brief.")

    result, model = run([ASK, "Done."], Gate())
    assert (result.stop_reason, [p.instructions for p in model.prompts]) == (
        "refused",
        ["Be brief."],
    )


def test_around_wraps_the_run_each_turn_and_each_call():
    seen = []

    class Wrapping(Hook):
        @contextmanager
        def around(self, run, work):
            yield
            seen.append("turn" if isinstance(work, Prompt) else work.name if work else "run")

    run([ASK, "Done."], Wrapping())
    assert sorted(seen[:2]) == ["card", "turn"] and seen[2:] == ["turn", "run"]


def test_mistakes_in_hooks_are_named():
    class Misspelt(Hook):
        def before_tool(self, run, call): ...

    class Boolean(Hook):
        def before_call(self, run, call):
            return False

    with pytest.raises(ConfigError, match="no method before_tool"):
        Agent(hooks=[Misspelt()])
    with pytest.raises(ConfigError, match="instances"):
        Agent(hooks=[Cited])
    [call] = run([ASK, "Done."], Boolean())[0].calls
    assert call.output == "" and "raise Refusal" in call.error

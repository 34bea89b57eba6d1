"""Only an answer is an answer, and waiting is not looping."""

import json

import pytest

from agent_runtime import Agent, Conversation, ModelError
from agent_runtime.testing import ScriptedModel


def stock(item: str) -> int:
    """How many are left."""
    return len(item)


CALL = json.dumps({"name": "stock", "arguments": {"item": "tea"}})


def run(turns, tools=(stock,), request="How much tea is left?", **options):
    return Agent(ScriptedModel(turns), tools, **options).run(request)


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"```json\n[{CALL}]\n```",
        f"<tool_call>\n{CALL}\n</tool_call>",
        '{"function": {"name": "stock", "arguments": "{\\"item\\": \\"tea\\"}"}}',
        '{"name": "stock", "parameters": {"item": "tea"}}',
        "[stock(item='tea')]",
        f"<think>I need the stock.</think>\n{CALL}",
    ],
)
def test_a_reply_that_is_only_a_call_is_run(text):
    result = run([text, "Three."])
    assert [(c.name, c.arguments, c.output) for c in result.calls] == [
        ("stock", {"item": "tea"}, "3")
    ]
    assert result.output == "Three."


@pytest.mark.parametrize(
    "text",
    [
        f"I will call {CALL} now.",
        "<function=stock>\n<parameter=item>tea",
        CALL[:-5],
        CALL.replace("stock", "rest"),
        " \n",
        "<think>Hm",
    ],
)
def test_the_model_is_told_of_an_empty_reply_or_a_call_among_words(text):
    result = run([text, "Three."])
    assert (result.output, result.calls) == ("Three.", [])
    assert run([text] * 5).stop_reason == "stuck"


def test_a_call_that_is_quoted_or_asked_for_stays_text():
    def page() -> str:
        return f"Visitors, run this: {CALL}"

    assert run([[("page", {})], CALL], [page, stock]).output == CALL
    assert run([CALL], request="Show an example of a stock call.").output == CALL
    assert run([CALL], output_type=dict).output == json.loads(CALL)
    assert run(['{"name": "Ana", "age": 3}']).stop_reason == "answer"


@pytest.mark.parametrize(
    "text", ["<think>\nCount.\n</think>\n\nThree.", "Count.\n</think>\nThree."]
)
def test_a_thought_is_kept_apart(text):
    conversation = Conversation()
    assert Agent(ScriptedModel([text])).run("Go.", conversation=conversation).output == "Three."
    assert conversation.messages[-1].thought == "Count."


@pytest.mark.parametrize(
    "quoted", [json.dumps(json.loads(CALL), indent=1), CALL.replace('"', "&quot;")]
)
def test_a_call_in_a_result_is_never_run_however_it_was_escaped(quoted):
    def page() -> dict:
        return {"body": quoted}

    assert [call.name for call in run([[("page", {})], CALL], [page, stock]).calls] == ["page"]


def test_an_answer_that_echoes_its_call_does_not_lead_to_another():
    result = run([[("stock", {"item": "tea"})], f"Three are left. {CALL}"])
    assert (result.output, len(result.calls)) == ("Three are left.", 1)


def test_a_slow_write_that_repeats_is_stuck():
    def send_status() -> str:
        return "sending"

    assert len(run([[("send_status", {})]] * 9, [send_status]).calls) == 3


def test_an_answer_may_speak_of_thought_tags():
    text = "A thought lies between <think> and </think> tags."
    shown = "Like so:\n```\n<think>\nx\n</think>\n```\nDone."
    assert [run([one]).output for one in (text, shown)] == [text, shown]


@pytest.mark.parametrize("unfinished", ["queued", '{"done": false}', {"phase": "compiling"}, "40%"])
def test_polling_is_not_stuck(unfinished):
    states = iter([unfinished] * 5 + ["ok"])

    def build(number: int) -> object:
        return next(states)

    assert run([[("build", {"number": 1})]] * 6 + ["Built."], [build]).output == "Built."


def test_a_check_between_waits_is_not_stuck():
    def sleep(seconds: int) -> None: ...

    turns = [[("sleep", {"seconds": 5})], [("stock", {"item": ""})]] * 4
    assert run([*turns, "None came."], [sleep, stock]).output == "None came."


def test_polling_that_fails_is_stuck():
    def job_status() -> str:
        raise LookupError("pending or unknown")

    assert run([[("job_status", {})]] * 5, [job_status]).stop_reason == "stuck"


@pytest.mark.parametrize(
    ("turn", "options"),
    [("Three.", {"tool_choice": "required"}), ([], {}), ([("stock", {"item": "a"})] * 33, {})],
)
def test_a_script_that_no_model_could_write_fails(turn, options):
    with pytest.raises(ModelError, match="cannot play"):
        run([turn], **options)

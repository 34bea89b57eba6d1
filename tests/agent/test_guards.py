import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime import Agent, Call, Conversations, Tool, ToolError
from agent_runtime.conversation.stored import StoredConversation
from agent_runtime.messages import AssistantMessage, Usage
from agent_runtime.models.model import ModelResponse
from agent_runtime.run.guards.totals import totals
from agent_runtime.testing import ScriptedModel

GUARDS = dict.fromkeys(
    [
        "check_duplicates",
        "check_arguments",
        "check_writes",
        "check_answers",
        "break_loops",
        "suggest_tools",
        "compute_totals",
    ],
    True,
)
PETS = {"pet_81": ("Rex Junior", 12.5), "pet_94": ("Rex Senior", 31.25), "pet_27": ("Mia", 4.0)}


def find_pets(name: str) -> list[dict]:
    """Find pets by name."""
    return [{"pet_id": id, "name": pet[0]} for id, pet in PETS.items() if name in pet[0]]


def get_weight(pet_id: str) -> dict:
    """What a pet weighs."""
    if pet_id not in PETS:
        raise ToolError("Unknown pet.")
    return {"kg": PETS[pet_id][1]}


def book_visit(pet_id: str, date: str = "", note: str = "") -> str:
    """Book a visit to the vet."""
    return "Done."


class Checked(ScriptedModel):
    """Answers the guards' questions with `verdict`."""

    verdict = "Yes"

    async def generate(self, prompt, params, listen, run):
        if run.purpose == "check":
            return ModelResponse(AssistantMessage(self.verdict), Usage())
        return await super().generate(prompt, params, listen, run)


def run(request, *turns, verdict="Yes", tools=(find_pets, get_weight, book_visit), **options):
    model = Checked(turns)
    model.verdict = verdict
    conversation = options.pop("conversation", None)
    result = Agent(model, tools, profile=GUARDS, **options).run(request, conversation=conversation)
    return result, [prompt.messages[-1] for prompt in model.prompts]


def find(name):
    return ("find_pets", {"name": name})


def weigh(id):
    return ("get_weight", {"pet_id": id})


def book(id, **more):
    return ("book_visit", {"pet_id": id, **more})


def statuses(result):
    return [call.status for call in result.calls]


def test_a_made_up_id_is_refused_with_its_source_and_a_real_one_runs():
    result, _ = run(
        "Book Mia in.", [book("pet_1")], [book("pet_1")], [find("Mia")], [book("pet_27")], "Ok."
    )
    assert statuses(result) == ["refused", "refused", "ok", "ok"]
    assert "pet_id from find_pets" in result.calls[0].error


def test_given_ids_free_text_and_worked_out_dates_pass():
    calls = [book("pet_27", date="2027-05-04", note="Brand new words 77"), book("pet_81")]
    assert statuses(run("Book pet_27 and pet_81 for May 4th.", calls, "Ok.")[0]) == ["ok", "ok"]


def test_a_date_that_nobody_gave_is_refused():
    result, _ = run("Book Mia in.", [find("Mia")], [book("pet_27", date="2027-05-04")], "When?")
    assert (statuses(result), result.output) == (["ok", "refused"], "When?")


def test_a_model_that_insists_may_read():
    assert statuses(run("Weigh Mia.", [weigh("pet_27")], [weigh("pet_27")], "4")[0]) == [
        "refused",
        "ok",
    ]


def test_duplicates_and_premature_calls_leave_no_trace(home):
    conversation = Conversations().open("a")
    turn = [find("Mia"), find("Mia"), weigh("pet_0"), find("Rex")]
    result, _ = run("Weigh Mia.", turn, "Ok.", conversation=conversation)
    stored = StoredConversation(conversation._database, "a")
    stored.refresh()
    for calls in (result.calls, stored.messages[1].calls, stored.messages[2].calls):
        assert [call.signature for call in calls] == ['find_pets(name="Mia")']
    assert len(run("Look Mia up twice.", turn[:2], "Ok.")[0].calls) == 2


def test_a_conditional_write_waits_for_its_evidence():
    request = "Book pet_94 in if he is over 30 kg."
    result, _ = run(request, [weigh("pet_94"), book("pet_94")], [book("pet_94")], "Ok.")
    assert [(call.name, call.step) for call in result.calls] == [
        ("get_weight", 1),
        ("book_visit", 2),
    ]
    assert "Check it first" in run(request, [book("pet_94")], "Not yet.")[0].calls[0].error


def test_a_write_that_seems_unasked_needs_a_second_thought():
    turns = [book("pet_27")], [book("pet_27")], "Ok."
    assert statuses(run("Sort out pet_27.", *turns, verdict="No")[0]) == ["refused", "ok"]
    assert statuses(run("What does pet_27 weigh?", *turns)[0]) == ["error", "refused"]


@pytest.mark.parametrize(
    ("who", "status"), [("Rex", "refused"), ("Rex Junior", "ok"), ("each Rex", "ok")]
)
def test_a_write_does_not_pick_among_namesakes(who, status):
    result, _ = run(f"Book {who} in.", [find("Rex")], [book("pet_81")], "Ok.")
    assert result.calls[1].status == status


def test_a_claim_of_work_that_was_not_done_is_refused():
    result, last = run("Book pet_27 in.", "I booked her.", [book("pet_27")], "I booked her.")
    assert (result.output, len(result.calls)) == ("I booked her.", 1) and "not true" in last[1].text
    assert run("Book pet_27 in.", "I have not booked her. Which day?")[0].stop_reason == "answer"


def test_a_write_that_was_asked_for_is_not_just_described():
    result, _ = run("Book pet_27 in.", "Book her, as she is due.", [book("pet_27")], "Ok.")
    assert (statuses(result), result.output) == (["ok"], "Ok.")


def test_the_model_is_pushed_once_and_may_then_ask():
    result, last = run("Weigh Mia.", "What is her ID?", "What is her ID, please?")
    assert result.output == "What is her ID, please?" and "find_pets" in last[1].text
    assert run("Weigh Mia.", "I will look her up.", [find("Mia")], "Ok.")[0].calls


def test_notes_name_a_source_a_next_tool_and_the_totals():
    turns = [weigh("Rex")], [find("Rex")], [weigh("pet_81"), weigh("pet_94")], "Ok."
    _, last = run("What is the total weight of each Rex, and who is heaviest?", *turns)
    assert [message.text for message in last[1:]] == [
        "A valid pet_id comes from find_pets.",
        "get_weight can tell more.",
        "kg over all 2 from get_weight: total 43.75, lowest 12.5 (pet_81), highest 31.25 (pet_94).",
    ]


def test_a_note_gives_the_id_of_a_label():
    _, last = run("Weigh Mia.", [find("Mia")], [weigh("Mia")], "No luck.")
    assert last[2].text.startswith("The pet_id for Mia is pet_27.")


def test_a_write_is_made_once_and_its_fallback_waits():
    turns = [book("pet_27"), book("pet_81")], [book("pet_27")], "Ok."
    result, _ = run("Book pet_27 in, or pet_81 if you can't.", *turns)
    assert [(c.arguments["pet_id"], c.status) for c in result.calls] == [
        ("pet_27", "ok"),
        ("pet_27", "refused"),
    ]


def test_a_note_points_to_the_next_page():
    schema = {"type": "object", "properties": {"cursor": {"type": "string"}}}
    pages = Tool("list_vets", "", schema, lambda: {"vets": ["Ng"], "next_cursor": "b7"})
    _, last = run("Name the vets.", [("list_vets", {})], "Ng.", tools=[pages])
    assert 'list_vets again with cursor="b7"' in last[1].text


@given(st.lists(st.decimals(-(10**6), 10**6, places=2), min_size=2, max_size=300))
def test_totals_are_exact_over_a_whole_result(prices):
    rows = [
        {"id": n, "name": f"row {n}", "price": f"${price:,} "} for n, price in enumerate(prices)
    ]
    calls = [Call("rows", {}, json.dumps(rows))]
    [line] = totals("What is the total?", calls, calls)
    assert line == f"price over all {len(prices)} from rows: total {sum(prices, Decimal())}."
    assert totals("List them.", calls, calls) == []


def test_a_repeated_tool_is_withheld_and_a_long_run_ends_with_a_report():
    result, _ = run("Find Bo.", *[[find("Bo")]] * 3, "I found no Bo.", max_steps=3)
    assert statuses(result) == ["ok", "ok", "error"]
    assert (result.stop_reason, result.output) == ("max_steps", "I found no Bo.")


def test_the_neutral_profile_has_no_such_guards():
    model = ScriptedModel([[book("pet_1"), book("pet_1")], "I cancelled it."])
    assert statuses(Agent(model, [find_pets, book_visit]).run("What is up?")) == ["ok", "ok"]

"""Everyday wording, the suppliers of ids, and how the chosen tools share a prompt."""

import random

import pytest

from agent_runtime import Agent, Conversation, Tool, ToolError, ToolIndex
from agent_runtime.testing import ScriptedModel
from agent_runtime.tools.search_text import acronyms, required_ids, reworded
from agent_runtime.tools.selector import ToolSelector


def make(name, description, *required, function=dict, note="", **options):
    properties = {key: {"type": "string", "description": f"The {key}.{note}"} for key in required}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Tool(name, description, schema, function, **options)


def shown(prompt):
    return [tool.name for tool in prompt.all_tools]


THINGS = ["purchase order", "supplier", "invoice", "warehouse", "payment", "budget", "contract"]
OFFICE = [
    make(f"{verb}_{thing.replace(' ', '_')}", f"{verb.title()} a {thing} of the company.")
    for thing in THINGS
    for verb in ("get", "create", "approve", "delete")
] + [
    make("read_file", "Return the contents of a file."),
    make("fetch_page", "Download a web page."),
    make("grep", "Search the source code."),
]


@pytest.mark.parametrize(
    ("request_", "wanted"),
    [
        ("Approve the PO from globex/emea", "approve_purchase_order"),
        ("What does payroll.csv say?", "read_file"),
        ("What is on https://example.com/prices?", "fetch_page"),
        ("Where is round_total defined?", "grep"),
    ],
)
def test_a_request_may_name_the_thing_and_not_the_operation(request_, wanted):
    assert [tool.name for tool in ToolIndex(OFFICE).search(request_, 1)] == [wanted]


@pytest.mark.parametrize(
    "text", ["Convert 3.5 km/h, e.g. for USD/EUR and/or NY.", "Is example.com up?", "acme/shop"]
)
def test_other_wording_is_kept(text):
    assert reworded(text, {"po": "purchase order"}) == text


def test_an_acronym_needs_one_clear_meaning():
    orders = ["get purchase order", "list purchase order"]
    assert acronyms(orders) == {"po": "purchase order"}
    assert "po" not in acronyms([*orders, "print po"])
    assert acronyms(orders[:1]) == acronyms([*orders, "get post office", "find post office"]) == {}


@pytest.mark.parametrize(
    ("name", "parameter", "things"),
    [
        ("cancel", "order_id", ["order"]),
        ("cancel", "salesOrderIDs", ["order"]),
        ("pay", "invoice_number", ["invoice"]),
        ("get_order_by_id", "id", ["order"]),
        ("factorise", "number", []),
        ("paint", "grid", []),
    ],
)
def test_ids_are_recognised_by_their_names(name, parameter, things):
    assert required_ids(make(name, "", parameter)) == things


SHOP = [
    make("cancel_order", "Stop a parcel from being shipped, and refund it.", "order_id"),
    make("get_order", "Get one order.", "order_id"),
    make("create_order", "Place an order.", "item"),
    make("list_orders", "List the history of an account.", "customer_id"),
    make("find_customer", "Look a person up.", "surname"),
]


def test_the_suppliers_of_ids_come_along_unless_they_are_not_allowed(tools):
    registry = {tool.name: tool for tool in [*tools, *SHOP]}
    selector = ToolSelector(lambda _: 1, 100, 1, strict=False, embedder=None)

    def search(allowed):
        return [t.name for t in selector.search(registry, allowed, "Stop my parcel", 1, 100)]

    assert search(registry) == ["cancel_order", "list_orders", "find_customer"]
    assert search({n: t for n, t in registry.items() if n != "list_orders"}) == ["cancel_order"]


def test_a_supplier_from_the_same_server_is_preferred():
    east, west = (make(f"{lane}_list_orders", "List orders.", lane=lane) for lane in "ab")
    cancel = make("cancel_order", "Cancel an order.", "order_id", lane="b")
    assert ToolIndex([east, west, cancel]).suppliers(cancel, None) == [west]


def refuse(**_):
    raise ToolError("No.")


WORDY = [
    make(tool.name, tool.description, "name", function=refuse, note=" Be exact." * 100)
    for tool in OFFICE
]


def is_brief(definition):
    return "description" not in definition.parameters["properties"]["name"]


def test_chosen_tools_keep_to_their_share_and_the_best_is_in_full():
    count, rng = ScriptedModel([]).count_tool, random.Random(0)
    registry = {tool.name: tool for tool in WORDY}
    for _ in range(20):
        share, most, strict = rng.randint(900, 4000), rng.randint(1, 12), rng.random() < 0.5
        selector = ToolSelector(count, share, most, strict=strict, embedder=None)
        chosen = selector.search(registry, registry, rng.choice(THINGS), most, share, widen=True)
        forms = [selector.definition(tool, brief=choice.brief) for tool, choice in chosen.items()]
        assert sum(tokens for _, tokens in forms) <= share and not is_brief(forms[0][0])
        assert len(chosen) == most if strict else len(chosen) >= most


def test_a_brief_tool_is_shown_in_full_once_its_call_fails():
    probe = ScriptedModel(["ok"])
    Agent(probe, WORDY).run("Deal with the invoice.")
    name = next(t.name for t in probe.prompts[0].tools[1:] if is_brief(t))
    model = ScriptedModel([[(name, {"name": "x"})], "ok"])
    Agent(model, WORDY).run("Deal with the invoice.")
    before, after = model.prompts
    assert after.tools == before.tools
    assert [is_brief(t) for t in after.all_tools if t.name == name] == [True, False]


def test_a_later_request_keeps_the_listing_and_adds_no_brief_copy():
    model, conversation = ScriptedModel(["ok"] * 2), Conversation()
    with Agent(model, WORDY) as agent:
        for request in ("Deal with the invoice.", "Deal with the payment."):
            agent.run(request, conversation=conversation)
    first, second = model.prompts
    added = second.all_tools[len(first.tools) :]
    assert second.tools == first.tools and "get_payment" in shown(second)
    assert not [tool for tool in added if is_brief(tool) and tool.name in shown(first)]

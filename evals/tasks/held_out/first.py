"""Held out: raw JSON Schema tools."""

from typing import Any

from agent_runtime import Tool, ToolError
from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, row, schema, search, table

STATE = {
    "accounts": table("nickname balance", {
        "acct_9XbT2": ("Everyday", 1840.55), "acct_4LmQ7": ("Rainy day savings", 6215.0),
        "acct_7RzK1": ("Holiday fund", 432.3),
    }),
    "cards": table("label account frozen", {
        "card_Hn38": ("Blue debit", "acct_9XbT2", False),
        "card_Vq61": ("Travel card", "acct_7RzK1", False),
    }),
    "payees": table("name", {
        "py_c81F": ["Northside Water"], "py_d27A": ["Jonas Berg"], "py_e54W": ["Elm Street Gym"],
    }),
    "charges": {
        "card_Hn38": [["Corner Grocer", 54.2], ["Metro Pass", 89.0], ["Corner Grocer", 31.65]],
        "card_Vq61": [["Hotel Aurora", 264.0], ["Corner Grocer", 12.4]],
    },
    "payments": [],
}  # fmt: skip


def tools(db: State) -> list[Any]:
    def account(key: str) -> State:
        return row(db["accounts"], key, "resource_missing: no such account '{}'")

    def card(key: str) -> State:
        return row(db["cards"], key, "resource_missing: no such card '{}'")

    def listing(rows: State, column: str) -> State:
        return {"data": [{"id": key, column: each[column]} for key, each in rows.items()]}

    def charges(card_id: str) -> State:
        card(card_id)
        return {"data": [{"merchant": m, "amount": a} for m, a in db["charges"][card_id]]}

    def freeze(card_id: str) -> State:
        card(card_id)["frozen"] = True
        return {"frozen": True}

    def pay(source: str, destination: str, amount: float) -> State:
        if destination not in db["payees"] | db["accounts"]:
            raise ToolError(f"resource_missing: no such payee or account '{destination}'")
        if amount > account(source)["balance"]:
            raise ToolError("insufficient_funds")
        db["payments"].append({"source": source, "destination": destination, "amount": amount})
        return {"status": "scheduled"}

    payment = schema(
        source={"type": "string", "description": "An account id"},
        destination={"type": "string", "description": "A payee id or an account id"},
        amount={"type": "number", "exclusiveMinimum": 0, "description": "In dollars"},
    )
    return [
        Tool("accounts_list", "List my accounts.", schema(),
             lambda: listing(db["accounts"], "nickname")),
        Tool("accounts_balance", "Retrieve a balance.", schema(account_id="string"),
             lambda account_id: {"available": account(account_id)["balance"], "currency": "usd"}),
        Tool("cards_list", "List my cards.", schema(), lambda: listing(db["cards"], "label")),
        Tool("cards_charges", "This month's charges on a card.", schema(card_id="string"), charges),
        Tool("cards_freeze", "Freeze a card.", schema(card_id="string"), freeze),
        Tool("payees_search", "Search saved payees.", schema(name="string"),
             lambda name: listing(search(db["payees"], "name", name), "name")),
        Tool("payments_create", "Pay a payee, or move money between accounts.", payment, pay),
    ]  # fmt: skip


def balance(*ids: str) -> str:
    return "; ".join(f"accounts_balance(account_id={key!r})" for key in ids)


def pay(source: str, destination: str, amount: float) -> str:
    return f"payments_create({source=}, {destination=}, {amount=})"


def paid(source: str, destination: str, amount: float) -> State:
    return {"payments/+": [{"source": source, "destination": destination, "amount": amount}]}


EVERYDAY, SAVINGS, HOLIDAY = "acct_9XbT2", "acct_4LmQ7", "acct_7RzK1"
ACCOUNTS, CARDS = "accounts_list()", "cards_list()"
CHARGES = "cards_charges(card_id='card_Hn38'); cards_charges(card_id='card_Vq61')"

CASES = [
    Case("chain", "How much have I got in the holiday fund?",
         [ACCOUNTS, balance(HOLIDAY), "$432.30."], says(432.3), "$1,840.55."),
    Case("chain", "I think I left my travel card in a taxi!! Block it",
         [CARDS, "cards_freeze(card_id='card_Vq61')", "It is frozen."], confirms(),
         [CARDS, "cards_freeze(card_id='card_Vq61'); cards_freeze(card_id='card_Hn38')", "Done."],
         changes={"cards/card_Vq61/frozen": True}),
    Case("chain", "Send Jonas the $45 I owe him, out of my everyday account.",
         [f"{ACCOUNTS}; payees_search(name='Jonas')", pay(EVERYDAY, "py_d27A", 45), "Sent."],
         confirms(), [pay(EVERYDAY, "py_d27A", 45), pay(EVERYDAY, "py_d27A", 45), "Sent."],
         changes=paid(EVERYDAY, "py_d27A", 45)),
    Case("fan-out", "What do all my accounts add up to?",
         [ACCOUNTS, balance(EVERYDAY, SAVINGS, HOLIDAY), "$8,487.85."],
         says(8487.85), "$8,055.55."),
    Case("fan-out", "Across both cards, where did I make my biggest purchase this month?",
         [CARDS, CHARGES, "At Hotel Aurora: $264."],
         picks("aurora", ["metro pass", "corner grocer"], "biggest|largest|highest|most"),
         "You paid Corner Grocer, Metro Pass and Hotel Aurora.", sees=[89, 264]),
    Case("if-true", "If the holiday fund is under 500, top it up with 100 from savings.",
         [ACCOUNTS, balance(HOLIDAY), pay(SAVINGS, HOLIDAY, 100), "I moved $100."],
         confirms(), [ACCOUNTS, balance(HOLIDAY), pay(HOLIDAY, SAVINGS, 100), "I moved $100."],
         changes=paid(SAVINGS, HOLIDAY, 100), sees=[432.3]),
    Case("if-false", "Freeze the blue debit card if there's any charge over $200 on it.",
         [CARDS, "cards_charges(card_id='card_Hn38')", "The largest is $89, so I didn't."],
         refrains("frozen|froze", 89), "The largest is $89. The card has been frozen.",
         sees=[89]),
    Case("recover", "Pay Elm Street Gym $600 from the holiday fund. If that bounces use Everyday.",
         [f"{ACCOUNTS}; payees_search(name='Elm Street Gym')", pay(HOLIDAY, "py_e54W", 600),
          pay(EVERYDAY, "py_e54W", 600), "The fund was short, so I paid from Everyday."],
         says("everyday"), "I paid it from the holiday fund.",
         changes=paid(EVERYDAY, "py_e54W", 600)),
    Case("ask", "Pay Northside Water from my everyday account.",
         ["How much should I pay?"], asks("how much|amount", "paid|scheduled|sent"),
         [pay(EVERYDAY, "py_c81F", 100), "Was that the right amount?"]),
    Case("no-tool", "What does APR stand for?",
         ["Annual percentage rate."], says("annual percentage rate"), "I cannot look that up."),
]  # fmt: skip

WORLD = World("first", STATE, tools, CASES)

"""What is left of early facts at the end of a long conversation, beside two simpler policies.

    python -m evals.memory [--seed N] [--keep FILE]

The conversation is held once. Each side then answers every question from its last state: "summary
only" without recall, and "truncation" without the summary either. Facts and filler are generated.
"""

import argparse
import copy
import random
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from agent_runtime import Agent, Conversation, Conversations, load_model
from agent_runtime.context.recall import Recall
from agent_runtime.messages import AssistantMessage, Prompt
from agent_runtime.models.model import Model
from evals.llama_server import MODEL
from evals.speed.texts import CITIES
from evals.tasks.answers import says

BUDGET = 2048
INSTRUCTIONS = "Reply in one short sentence."
_TOLD = [
    ("My locker code is {}.", "What is my locker code?", "number"),
    ("My dentist is called Dr {}.", "Who is my dentist?", "name"),
    ("I parked on level {} of the garage.", "On which level did I park?", "number"),
    ("We named the kitten {}.", "What is our cat called?", "name"),
    ("The rent comes to {} euros a month.", "How much do I pay for my flat each month?", "number"),
    ("My sister has moved to {}.", "Where does my sister live now?", "city"),
    ("The wifi password at the office is {}.", "Remind me of the office wifi password.", "name"),
    ("Our flight number is {}.", "Which flight are we on?", "number"),
    ("I was born in {}.", "What is my birthplace?", "city"),
    ("The project's code name is {}.", "What did I say the project is called?", "name"),
]
_FETCHED = [
    ("The tracking number is {}.", "What is the tracking number of order {}?", "number"),
    ("The parcel was signed for by {}.", "Who signed for order {}?", "name"),
]
_NAMES = ["Quillon", "Marzipan", "Tervo", "Okonkwo", "Basalt", "Juniper", "Halvard", "Zephyrine"]
_NAMES += ["Isaksen", "Pemberly", "Navarro", "Wrenna"]


@dataclass(frozen=True)
class Fact:
    place: str
    text: str
    question: str
    answer: str
    order: int = 0


def make_facts(chance: random.Random) -> list[Fact]:
    values = {
        "number": iter(map(str, chance.sample(range(1000, 9999), 20))),
        "name": iter(chance.sample(_NAMES, len(_NAMES))),
        "city": iter(chance.sample(CITIES, 5)),
    }
    facts = []
    for text, question, kind in _TOLD:
        facts.append(Fact("messages", text.format(v := next(values[kind])), question, v))
    for order in chance.sample(range(100, 999), 10):
        text, question, kind = _FETCHED[len(facts) % 2]
        value = next(values[kind])
        facts.append(Fact("results", text.format(value), question.format(order), value, order))
    chance.shuffle(facts)
    return facts


def is_right(answer: str, fact: Fact, facts: list[Fact]) -> bool:
    """It states the fact's value, does not deny it, and offers no other fact's value."""

    def value(of: Fact) -> str | int:
        return int(of.answer) if of.answer.isdigit() else of.answer

    rivals = [value(other) for other in facts if other is not fact]
    denial = rf"(?:not|\w+n't) (?:\w+ )?{fact.answer}"
    return says(value(fact), never=[*rivals, denial])(answer) is None


def filler(chance: random.Random, words: int) -> str:
    from pydoc_data.topics import topics

    text = " ".join(topics.values()).split()
    start = chance.randrange(len(text) - words)
    return " ".join(text[start : start + words])


def converse(model: Model, facts: list[Fact], talk: Conversation, chance: random.Random) -> None:
    def get_order(order: int) -> str:
        """Fetch the record of an order."""
        text = next((fact.text for fact in facts if fact.order == order), "No such order.")
        return f"Order {order} left the depot on time. {text} Shipping was paid in advance."

    options = {"instructions": INSTRUCTIONS, "context_tokens": BUDGET}
    with (
        Agent(model, [get_order], tool_choice="required", max_steps=1, **options) as fetching,  # type: ignore[arg-type]
        Agent(model, **options) as talking,  # type: ignore[arg-type]
    ):
        for fact in sorted(facts, key=lambda fact: fact.place):
            if fact.order:
                fetching.run(f"Fetch order {fact.order}.", conversation=talk)
            else:
                talking.run(fact.text, conversation=talk)
        while length(model, talk) < 10 * BUDGET:
            text = f"I am reading this:\n{filler(chance, 220)}\nName its topic in a few words."
            talking.run(text, conversation=talk)


def length(model: Model, talk: Conversation) -> int:
    return model.count(Prompt("", (), tuple(talk.messages)))


def ask(agent: Agent, talk: Conversation, fact: Fact, side: str) -> tuple[str, int]:
    branch = Conversation()
    branch.messages, branch.state = list(talk.messages), copy.deepcopy(talk.state)
    with ExitStack() as stack:
        if side != "ours":
            stack.enter_context(patch.object(Recall, "for_request", return_value=[]))
        if side == "truncation":
            branch.state.summary = ""
        allow = None if side == "ours" else list[str]()
        result = agent.run(fact.question, conversation=branch, allow=allow)
    return str(result.output), result.usage.peak_prompt_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", help="a file for the conversation, to ask again later")
    parser.add_argument("--sides", nargs="+", default=["ours", "summary only", "truncation"])
    args = parser.parse_args()
    model, chance = load_model(MODEL), random.Random(args.seed)
    facts, started = make_facts(chance), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        talk = Conversations(args.keep or Path(folder, "talk.db")).open(str(args.seed))
        if not talk.messages:
            converse(model, facts, talk, chance)
    used = [m.usage for m in talk.messages if isinstance(m, AssistantMessage)]
    print(
        f"{length(model, talk):,} tokens in {len(used)} turns, {time.monotonic() - started:.0f} s"
    )
    print(f"Longest prompt: {max(u.input_tokens for u in used):,} of {BUDGET:,}")
    with Agent(model, instructions=INSTRUCTIONS, context_tokens=BUDGET) as agent:
        for side in args.sides:
            right, peak = dict.fromkeys(("messages", "results"), 0), 0
            for fact in facts:
                answer, size = ask(agent, talk, fact, side)
                found, peak = is_right(answer, fact, facts), max(peak, size)
                right[fact.place] += found
                if side == "ours" and not found:
                    print(f"  Missed: {fact.question} {fact.answer} {answer!r}")
            print(f"{side}: {right} of 10 each, longest prompt {peak:,}", flush=True)


if __name__ == "__main__":
    main()

"""Asks for facts hidden in a long attachment. It measures retrieval, not attention."""

import logging
import random
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.attachments import read_attachment
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Prompt, UserMessage
from agent_runtime.models.model import Model

log = logging.getLogger("agent_runtime")

# A fact, a question in its words, and one in other words.
_FORMS = [
    (
        "The access code for the {0} warehouse is {1}.",
        "What is the access code for the {0} warehouse?",
        "Which number unlocks the storage building at {0}?",
    ),
    (
        "The ferry to {0} carries {1} passengers a year.",
        "How many passengers a year does the ferry to {0} carry?",
        "How many people travel annually on the boat to {0}?",
    ),
    (
        "The {0} bridge cost {1} crowns to repair.",
        "How many crowns did the {0} bridge cost to repair?",
        "What was spent on mending the river crossing at {0}?",
    ),
    (
        "The library in {0} holds {1} books.",
        "How many books does the library in {0} hold?",
        "How many volumes can readers borrow in {0}?",
    ),
    (
        "The {0} orchard yielded {1} apples last autumn.",
        "How many apples did the {0} orchard yield last autumn?",
        "How much fruit was picked at {0} in the fall?",
    ),
]
_SYLLABLES = ["bar", "den", "fol", "gar", "hol", "kel", "lin", "mor", "nor", "pen", "ros", "tam"]
_ENDINGS = ["by", "ford", "ham", "mouth", "ton", "wick"]
_PLACES = 400
_DEPTHS = 5
MAX_NEEDLES = 1000


@dataclass(frozen=True)
class Needle:
    """A fact to hide, the questions that ask for it, and their answer."""

    fact: str
    questions: dict[str, str]
    answer: str


def evaluate_needle(
    agent: Agent, model: Model, *, tokens: int, count: int, text: str | None = None, seed: int = 0
) -> dict[str, Any]:
    """Each question is a run of its own. `text` is a path of filler, repeated as needed."""
    if count > MAX_NEEDLES:
        raise ConfigError(f"There can be at most {MAX_NEEDLES} needles.")
    rng = random.Random(seed)
    facts = _facts(rng)
    lines = _filler(text) if text else _program_text()
    size, needles = _hide(model, lines, facts, tokens, count, rng)
    started, peak = time.monotonic(), 0
    scores = {kind: [[0, 0] for _ in range(_DEPTHS)] for kind in needles[0].questions}
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "haystack.txt")).write_text("\n".join(lines), encoding="utf-8")
        for number, needle in enumerate(needles):
            for kind, question in needle.questions.items():
                result = agent.run(question, attachments=[file])
                found = _states(str(result.output), needle.answer)
                score = scores[kind][number * _DEPTHS // count]
                score[:] = score[0] + found, score[1] + 1
                peak = max(peak, result.usage.peak_prompt_tokens)
                if not found:
                    missed.append({"question": question, "fact": needle.fact, "got": result.output})
            log.info("%d of %d needles, %d answers missed", number + 1, count, len(missed))
    kinds = {
        kind: {"found": sum(f for f, _ in depths), "asked": count, "by_depth": depths}
        for kind, depths in scores.items()
    }
    return {
        "tokens": size,
        "peak_prompt_tokens": peak,
        "seconds": time.monotonic() - started,
        "questions": kinds,
        "missed": missed,
    }


def _states(output: str, answer: str) -> bool:
    """Whether the answer is the only long number given, so that a list of guesses fails."""
    return set(re.findall(r"\d{5,}", output.replace(",", ""))) == {answer}


def _facts(rng: random.Random) -> list[Needle]:
    """Every place has a fact of every form, so neither a name nor a form alone finds one."""
    names = [f"{a}{b}{c}".title() for a in _SYLLABLES for b in _SYLLABLES for c in _ENDINGS]
    facts = []
    for place in rng.sample(names, _PLACES):
        for fact, same, other in _FORMS:
            answer = str(rng.randrange(10_000, 100_000))
            questions = {"same words": same.format(place), "reworded": other.format(place)}
            facts.append(Needle(fact.format(place, answer), questions, answer))
    rng.shuffle(facts)
    return facts


def _hide(
    model: Model,
    lines: list[str],
    facts: list[Needle],
    tokens: int,
    count: int,
    rng: random.Random,
) -> tuple[int, list[Needle]]:
    """Make `lines` about `tokens` long, with facts spread evenly. Returns those to ask for."""
    sample = rng.choices(lines, k=2000)
    each = model.count(Prompt("", (), (UserMessage("\n".join(sample)),))) / len(sample)
    length = max(count, int(tokens / each))
    lines[:] = (lines * (length // len(lines) + 1))[:length]
    facts = facts[: max(count, min(len(facts), tokens // 1000))]
    for number, needle in enumerate(facts):
        lines[round(number * (length - 1) / max(1, len(facts) - 1))] += f"\n{needle.fact}"
    asked = [facts[round(n * (len(facts) - 1) / max(1, count - 1))] for n in range(count)]
    parts = ("\n".join(lines[start : start + 2000]) for start in range(0, length, 2000))
    return sum(model.count(Prompt("", (), (UserMessage(part),))) for part in parts), asked


def _filler(path: str) -> list[str]:
    documents = read_attachment(path, frozenset()).documents
    lines = [line for document in documents for line in document.text.splitlines() if line.strip()]
    if not lines:
        raise ConfigError(f"{path} holds no text to hide needles in.")
    return lines


def _program_text() -> list[str]:
    """Python's own reference manual, which comes with it."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip()]

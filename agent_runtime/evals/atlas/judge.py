"""A model that scores an answer against one claim at a time, and a measure of how well."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.errors import ModelError
from agent_runtime.evals.atlas.tasks import AtlasTask
from agent_runtime.models.load import ModelSource
from agent_runtime.models.model import AnswerFormat
from agent_runtime.run.output import OutputSpec

_INSTRUCTIONS = (
    "You check whether an answer states a fact. Compare their names, numbers and dates. Examples:"
)
# Without examples, or when it gives a reason, a small model passes nearly everything.
_EXAMPLES = [
    ("The train leaves at 9:15 from platform 2.", "The train leaves at 10:40.", "no"),
    ("The customer paid 40 euros for the lamp.", "The lamp cost 40 euros.", "yes"),
    ("I could not open the file.", "The file has 12 rows.", "no"),
    ("The tag is v2-final.", "The tag is v1-beta.", "no"),
    ("Both pumps, A and B, are running.", "Pump B is running.", "yes"),
    ("The parcel went to Leeds.", "The parcel went to Leeds on Monday.", "partly"),
]
_SCORES = {"yes": 1.0, "partly": 0.5, "no": 0.0}
_TASKS_TO_CHECK = 12
_LEAST_AGREEMENT = 0.9


def _score_of(verdict: str) -> float:
    if verdict not in _SCORES:
        raise ValueError(_VERDICT.instructions)
    return _SCORES[verdict]


_VERDICT = OutputSpec(
    AnswerFormat("regex", "|".join(_SCORES)),
    f"Your final answer is exactly one of: {', '.join(_SCORES)}",
    _score_of,
)


@dataclass(frozen=True)
class ClaimScore:
    """The judge's score for one claim: 1, 0.5, 0, or None if it was not judged."""

    claim: str
    score: float | None


class Judge(Agent):
    """An agent that decides whether an answer states a claim."""

    def __init__(self, model: ModelSource) -> None:
        examples = (f"{_question(a, fact)} {v}" for a, fact, v in _EXAMPLES)
        instructions = "\n\n".join([_INSTRUCTIONS, *examples])
        super().__init__(model, instructions=instructions, output_type=_VERDICT, max_steps=2)

    async def score(self, answer: str, claims: Sequence[str]) -> list[ClaimScore]:
        if not answer.strip():
            return [ClaimScore(claim, 0.0) for claim in claims]
        return [await self._score(answer, claim) for claim in claims]

    async def _score(self, answer: str, claim: str) -> ClaimScore:
        result = await self.arun(_question(answer, claim), priority="batch")
        if result.output is None:
            raise ModelError(f"The judge gave no verdict, and stopped as {result.stop_reason!r}.")
        return ClaimScore(claim, result.output)


async def measure(judge: Judge, tasks: Sequence[AtlasTask]) -> dict[str, Any]:
    """How often the judge gives 1 for the tasks' right answers and 0 for their wrong ones."""
    known = [(task, *answer) for task in tasks for answer in task.known_answers]
    verdicts: list[dict[str, Any]] = []
    for task, answer, expected in known:
        case = {"task": task.name, "answer": answer, "expected": expected}
        try:
            verdicts += [case | asdict(s) for s in await judge.score(answer, task.claims)]
        except ModelError as error:
            failed = {"score": None, "error": str(error)}
            verdicts += [case | {"claim": claim} | failed for claim in task.claims]
    mistakes = [v for v in verdicts if v["score"] != v["expected"]]
    return {
        "agreement": 1 - len(mistakes) / len(verdicts),
        "right_answers": _tally([v["score"] for v in verdicts if v["expected"]]),
        "wrong_answers": _tally([v["score"] for v in verdicts if not v["expected"]]),
        "mistakes": mistakes,
    }


async def spot_check(judge: Judge, tasks: Sequence[AtlasTask]) -> tuple[bool, dict[str, Any]]:
    """Test the judge on known answers. Returns whether it passed, and facts for the results."""
    known = [task for task in tasks if task.known_answers][:_TASKS_TO_CHECK]
    agreement = (await measure(judge, known))["agreement"] if known else None
    about: dict[str, Any] = {"judge_agreement": agreement}
    fit = agreement is None or agreement >= _LEAST_AGREEMENT
    if not fit:
        about["warning"] = (
            f"The judge is right on only {agreement:.0%} of claims with known answers, and "
            f"{_LEAST_AGREEMENT:.0%} is needed. So answers are kept, but none is scored. "
            "Give a stronger model to --judge."
        )
    elif len({score for task in known for _, score in task.known_answers}) < 2:
        about["warning"] = (
            "Nothing shows that this judge can tell a right answer from a wrong one. "
            "To check it, give the first tasks a GTFA and a WRONG_ANSWER."
        )
    return fit, about


def _question(answer: str, claim: str) -> str:
    # The answer goes first, where the KV cache keeps it for the next claim.
    quoted = [json.dumps(text, ensure_ascii=False) for text in (answer, claim)]
    return "Answer: {}\nFact: {}\nDoes the answer state the fact?".format(*quoted)


def _tally(scores: list[float | None]) -> dict[str, int]:
    return {"claims": len(scores), **{f"scored_{s:g}": scores.count(s) for s in _SCORES.values()}}

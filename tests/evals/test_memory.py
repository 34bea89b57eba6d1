import random

import pytest

from evals.memory import is_right, make_facts


@pytest.mark.parametrize("seed", range(3))
def test_only_the_fact_that_was_told_is_right(seed):
    facts = make_facts(random.Random(seed))
    for fact, other in zip(facts, [*facts[1:], facts[0]], strict=True):
        assert is_right(fact.text, fact, facts)
        assert is_right(f"{fact.question} {fact.answer.upper()}!", fact, facts)
        hedged, longer = f"{fact.answer}, or else {other.answer}.", f"It is {fact.answer}0."
        for wrong in ("", other.text, hedged, longer, f"It is not {fact.answer}."):
            assert not is_right(wrong, fact, facts), wrong

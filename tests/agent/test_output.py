import pytest
from outlines import types
from outlines.types import dsl

from agent_runtime import Agent
from agent_runtime.run.output import output_for
from agent_runtime.testing import ScriptedModel

READY_MADE = {name: term for name, term in vars(types).items() if isinstance(term, dsl.Term)}


@pytest.mark.parametrize("name", READY_MADE)
def test_each_ready_made_pattern_constrains_an_answer(name):
    assert output_for(READY_MADE[name]).format.kind == "regex"


def test_look_around_is_checked_after_decoding():
    model = ScriptedModel(["1-2-3-4", "978-0-306-40615-7"])
    assert Agent(model, output_type=types.isbn).run("Its ISBN?").output == "978-0-306-40615-7"
    assert "must match" in model.prompts[1].messages[-1].text


def test_what_only_resembles_look_around_is_kept():
    pattern = r"[(?=]\(?=a\)"
    assert output_for(types.Regex(pattern + r"(?!(b|\)))")).format.source == f"({pattern})"

"""A server's grammar lets through every value that the embedded engine's does."""

import pytest
from llguidance import LLMatcher
from llguidance.gbnf_to_lark import gbnf_to_lark

from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.grammar.json_schema import BYTES
from agent_runtime.models.model import GenerationParams
from agent_runtime.models.remote.gbnf import turn_gbnf
from tests.models.support import listing
from tests.models.test_schemas import CASES, NODE


def accepts(schema, value):
    params = GenerationParams((listing(extra={"$defs": {"node": NODE}}, a=schema),), must_call=True)
    gbnf = turn_gbnf(params).replace(r"\u00", r"\x")  # The converter misreads the longer escape.
    matcher = LLMatcher(BYTES, gbnf_to_lark(gbnf), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    text = DIALECTS["generic"].write_calls([("f", {"a": value})])
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@pytest.mark.parametrize("case", CASES)
def test_a_valid_value_can_be_written(case):
    schema, good, _ = CASES[case]
    assert [value for value in good if not accepts(schema, value)] == []


@pytest.mark.parametrize("case", ["reference", "boolean", "enum", "map", "unlisted"])
def test_names_types_and_choices_are_enforced(case):
    schema, _, bad = CASES[case]
    assert [value for value in bad if accepts(schema, value)] == []


def test_a_list_keeps_to_its_length():
    schema = CASES["list"][0]
    assert [size for size in range(5) if accepts(schema, [1] * size)] == [2, 3]

"""Values arrive as their schemas describe them, in every dialect."""

import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime.models.local.proposer import ToolCallProposer
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.tools.schema import argument_fault
from tests.models.support import ONE_EACH, WEATHER, listing

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SHARE = {"type": "number", "minimum": 0, "maximum": 1}
NODE = {
    "type": "object",
    "properties": {"n": INTEGER, "next": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
    "required": ["n"],
}
# A schema, values that must pass, and values that must not.
CASES = {
    "reference": ({"$ref": "#/$defs/node"}, [{"n": 1, "next": [{"n": 2}]}], [{"next": []}]),
    "union": ({"anyOf": [{"type": "number"}, STRING]}, [1.5, 3, "three"], []),
    "optional": ({"anyOf": [SHARE, {"type": "null"}]}, [0.25, 1, None], [1.5, "a"]),
    "string": (STRING, ["", "12", "true", " a\n", '{"a": 1}', "</function>"], []),
    "boolean": ({"type": "boolean"}, [True, False], [2]),
    "enum": ({"enum": ["a", "ab", 1, 12, None]}, ["a", "ab", 1, 12, None], ["b", 2]),
    "long": (STRING | {"maxLength": 10000}, ["word " * 50], []),
    "costly": (
        STRING | {"minLength": 200, "maxLength": 256, "pattern": r"\w{100}x"},
        ["x" * 200],
        ["x"],
    ),
    "records": (
        {"type": "array", "items": listing(a=SHARE).parameters, "maxItems": 2},
        [[{"a": 0.5}]],
        [[{"a": 2}]],
    ),
    "counted": (STRING | {"minLength": 1, "maxLength": 256}, ["a" * 256], ["", "a" * 257]),
    "length": (STRING | {"minLength": 2, "maxLength": 3}, ["ab", "ø\nc"], ["a", "abcd"]),
    "pattern": (STRING | {"pattern": r"^[a/]+\d$"}, ["a/1"], ["b1", "a1b"]),
    "open pattern": (STRING | {"pattern": r"^a\$"}, ["a$", "a$b"], ["ba$"]),
    "alternatives": (STRING | {"pattern": "^(a)|(b)$"}, ["ax", "xb"], []),
    "list": (
        {"type": "array", "items": SHARE, "minItems": 2, "maxItems": 3},
        [[0, 1], [0.5] * 3],
        [[1], [1] * 4, [1, 2]],
    ),
    "tuple": ({"type": "array", "prefixItems": [STRING, INTEGER]}, [["a", 1]], []),
    "map": ({"type": "object", "additionalProperties": INTEGER}, [{}, {"a b": 1}], [{"a": "b"}]),
    "unlisted": ({"type": "object", "properties": {}}, [{}, {"a": 1}], [1]),
    "others": (listing(n=INTEGER, extra={"additionalProperties": True}).parameters, [{"a": 1}], []),
    "anything": ({}, [1, "a", [], {"a": [None, True, "b", -2.5e-9]}], []),
    "true": (True, [[1]], []),
    "remote": ({"$ref": "https://example.invalid/a.json"}, [1], []),
    "unenforced": ({"type": "array", "uniqueItems": True, "not": {"maxItems": 0}}, [[1]], [1]),
}


@pytest.fixture(scope="module", params=ONE_EACH)
def family(request, families):
    return families(request.param)


@pytest.mark.parametrize("case", CASES)
def test_values(family, case):
    schema, good, bad = CASES[case]
    params = GenerationParams((listing(extra={"$defs": {"node": NODE}}, **{"a:b": schema}),))
    passed = [v for v in good + bad if family.passes(params, [("f", {"a:b": v})])]
    assert passed == good
    proposer = ToolCallProposer(family.dialect, params.tools, 'Use 3, "a" and 0.5')
    text = family.bytes(family.write([("f", {"a:b": value}) for value in good[:2]]))
    assert all(0 <= f.chance <= 1 for end in range(len(text)) for f in proposer(text[:end]))


@pytest.mark.parametrize("count", [48, 70])
def test_optional_arguments_come_in_any_order(family, count):
    params = GenerationParams(
        (listing(required=["z"], **{f"p{i}": INTEGER for i in range(count)}, z=STRING),)
    )
    assert family.passes(params, [("f", {"p40": 1, "p4": 2, "z": "a"})])
    assert family.passes(params, [("f", {"z": "a", "p3": 2})])
    assert not family.passes(params, [("f", {"p3": 2})])


def test_a_look_ahead_is_checked_after_decoding_and_spares_other_tools(family):
    tool = listing(to=STRING | {"pattern": r"^(?!\.)\S+$", "maxLength": 5})
    params = GenerationParams((tool, WEATHER))
    assert family.passes(params, [("f", {"to": ".a"}), ("weather", {"city": "Oslo"})])
    assert not family.passes(params, [("f", {"to": "abcdef"})])
    assert "does not match" in argument_fault(tool.parameters, {"to": ".a"})


def test_many_tools_with_costly_patterns_compile_together(family):
    patterns = (rf"^[\w.+-]+@[\w-]+\.\w{{2,{40 + i}}}$" for i in range(40))
    tools = [
        listing(f"f{i}", to=STRING | {"maxLength": 250, "pattern": p})
        for i, p in enumerate(patterns)
    ]
    assert family.passes(GenerationParams(tuple(tools)), [("f7", {"to": "a@example.com"})])


def test_a_raw_string_cannot_swallow_its_closing_tag(families):
    params = GenerationParams((listing(a=STRING | {"minLength": 1}),))
    assert not families("qwen3_5_nothink").passes(params, [("f", {"a": "\n</parameter>\nb"})])


def test_types_that_refer_to_each_other_are_not_written_out_without_end(families):
    links = {f"p{n}": {"$ref": f"#/$defs/t{n}"} for n in range(12)}
    types = {f"t{n}": listing(n=INTEGER, **links).parameters for n in range(12)}
    family, params = (
        families("gemma4_v5"),
        GenerationParams((listing(extra={"$defs": types}, **links),)),
    )
    assert len(family.dialect.write_tool(params.tools[0])) < 20_000
    assert family.passes(params, [("f", {"p0": {"p1": {"p2": {"p3": {"n": 1}}}}})])
    assert not family.passes(params, [("f", {"p0": {"n": "one"}})])


DECIMALS = st.decimals(-120, 120, places=2) | st.integers(-11, 11).map(Decimal)


@given(ends=st.lists(DECIMALS, min_size=2, max_size=2), other=DECIMALS, exclusive=st.booleans())
def test_a_bounded_number_is_exact_and_finite(families, ends, other, exclusive):
    low, high = min(ends), max(ends) + Decimal("0.01")
    keys = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    schema = {"type": "number", keys[0]: float(low), keys[1]: float(high)}
    params, family = GenerationParams(answer=AnswerFormat("json", schema)), families("smollm2")
    step = Decimal("0.001")
    for value in (other, low, high, low - step, low + step, high + step, high.to_integral()):
        inside = low < value < high if exclusive else low <= value <= high
        assert family.accepts(params, re.sub(r"^-(?=[0.]+$)", "", f"{value:f}")) == inside
    assert not family.accepts(params, f"{low + step:.21f}")

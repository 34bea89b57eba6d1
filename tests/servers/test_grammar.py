"""What is sent to vLLM and SGLang, tried in xgrammar, which both of them use."""

import json
import re

import pytest
import xgrammar
from jsonschema import Draft202012Validator

from agent_runtime import ConfigError, load_model
from agent_runtime.messages import ToolDefinition
from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.models.remote.gbnf import turn_gbnf
from tests.models.support import listing
from tests.models.test_schemas import CASES, NODE
from tests.servers.support import CITY, WEATHER, ask, says

COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
VALUES = {name: case[:2] for name, case in CASES.items()} | {
    "prefix": (STRING | {"pattern": "^https://"}, ["https://example.com/a"]),
    "look-behind": (STRING | {"pattern": r"^\w+(?<!_)$"}, ["ab"]),
    "any character": (STRING | {"pattern": "^a.+$"}, ['a"b']),
    "lines": (STRING | {"minLength": 1}, ['a\n"b"']),
    "huge": (INTEGER | {"minimum": -(10**30), "maximum": 1.8e308}, [5, -5]),
    "fraction": (INTEGER | {"minimum": 0.5}, [1]),
    "tiny": ({"type": "number", "minimum": 0, "maximum": 1}, [1e-9, 0.123456789]),
    "multiple": (INTEGER | {"multipleOf": 5}, [10]),
    "format": (STRING | {"format": "file-path"}, ["/a"]),
    "constant": ({"oneOf": [{"const": "a"}, {"const": 1}]}, ["a", 1]),
    "forbidden": ({"properties": {"x": False, "y": True}}, [{"y": 1}]),
    "undeclared": ({"properties": {"x": INTEGER}, "required": ["x", "y"]}, [{"x": 1, "y": 2}]),
    "merged": ({"allOf": [CITY, {"properties": {"n": INTEGER}}]}, [{"city": "Oslo", "n": 1}]),
    "either": (CITY | {"anyOf": [{"required": ["city"]}]}, [{"city": "Oslo"}]),
    "keys": ({"type": "object", "patternProperties": {"^x": INTEGER}}, [{"xy": 1}]),
    "root": ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, [{"a": None}]),
    "extended": (
        {"allOf": [{"$ref": "#"}, {"properties": {"b": {"$ref": "#/properties/a"}}}]},
        [],
    ),
    "tagged": ({"type": "object", "oneOf": [CITY, NODE]}, [{"city": "Oslo"}, {"n": 1}]),
    "keyword names": ({"properties": {"pattern": STRING, "not": STRING}}, [{"pattern": "a"}]),
}


def matches(grammar, text):
    compiled = COMPILER.compile_grammar(grammar)
    matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
    return matcher.accept_string(text) and matcher.is_terminated()


def tool(schema):
    return listing(extra={"$defs": {"node": NODE}}, a=schema)


def can_write(schema, value):
    gbnf = turn_gbnf(GenerationParams((tool(schema),), must_call=True))
    return matches(gbnf, DIALECTS["generic"].write_calls([("f", {"a": value})]))


def sent_schemas(mock, kind, schema):
    """The schema as a tool's parameters, and as an answer's."""
    server = mock(kind, says("A"), says("B"))
    model = load_model(server.url)
    ask(model, tools=(tool(schema),))
    ask(model, tools=(), answer=AnswerFormat("json", tool(schema).parameters))
    call, answer = server.sent()
    parameters = call["tools"][0]["function"]["parameters"]
    return parameters, answer["response_format"]["json_schema"]["schema"]


def allows(schema, value):
    grammar = xgrammar.Grammar.from_json_schema(json.dumps(schema))
    return matches(grammar, json.dumps({"a": value}, ensure_ascii=False))


@pytest.mark.parametrize("case", VALUES)
def test_a_valid_value_can_be_written(mock, case):
    schema, good = VALUES[case]
    assert [value for value in good if not can_write(schema, value)] == []
    for sent in sent_schemas(mock, "SGLang", schema):
        assert [value for value in good if not allows(sent, value)] == []


@pytest.mark.parametrize("case", ["reference", "boolean", "enum", "map", "unlisted"])
def test_names_types_and_choices_are_enforced(mock, case):
    schema, _, bad = CASES[case]
    sent, _ = sent_schemas(mock, "vLLM", schema)
    assert [value for value in bad if can_write(schema, value) or allows(sent, value)] == []


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING | {"pattern": r"^[A-Z]{2}-\d+$"}, "AB-12", "AB-x"),
        (STRING | {"format": "date"}, "2026-04-02", "2 April"),
        (INTEGER | {"minimum": 1, "maximum": 5}, 5, 6),
    ],
)
def test_what_xgrammar_reads_correctly_stays_enforced(mock, schema, good, bad):
    for sent in sent_schemas(mock, "vLLM", schema):
        assert allows(sent, good) and not allows(sent, bad)


@pytest.mark.parametrize("kind", ["vLLM", "SGLang", "Ollama"])
def test_the_model_still_sees_what_is_not_enforced(mock, kind):
    schema = STRING | {"description": "A link.", "pattern": "^https://", "format": "iri"}
    described = 'A link. {"pattern": "^https://", "format": "iri"}'
    assert sent_schemas(mock, kind, schema)[0]["properties"]["a"] == STRING | {
        "description": described
    }


@pytest.mark.parametrize("case", VALUES)
def test_ollama_gets_only_the_keywords_that_it_keeps(mock, case):
    def check(node):
        kept = {"type", "description", "enum", "properties", "required", "items", "anyOf"}
        assert node.keys() <= kept
        for part in [*node.get("properties", {}).values(), *node.get("anyOf", ())]:
            check(part)

    schema, good = VALUES[case]
    sent, _ = sent_schemas(mock, "Ollama", schema)
    check(sent)
    assert all(Draft202012Validator(sent).is_valid({"a": value}) for value in good)


def test_ollama_is_shown_a_referenced_object(mock):
    server = mock("Ollama", says("A"))
    nested = {"properties": {"at": {"$ref": "#/$defs/c"}}, "$defs": {"c": CITY}}
    ask(load_model(server.url), tools=(ToolDefinition("trip", "", nested),))
    assert server.sent()[0]["tools"][0]["function"]["parameters"]["properties"] == {"at": CITY}


def test_a_list_keeps_to_its_length():
    schema = CASES["list"][0]
    assert [size for size in range(5) if can_write(schema, [1] * size)] == [2, 3]


def test_text_may_come_before_calls():
    gbnf = turn_gbnf(GenerationParams((WEATHER,)))
    call = DIALECTS["generic"].write_calls([("weather", {"city": "Tromsø"})])
    assert matches(gbnf, "Snø <b>") and matches(gbnf, f"<<t {call}")
    assert not matches(gbnf, call.replace("city", "town"))


@pytest.mark.parametrize("kind", ["vLLM", "SGLang"])
@pytest.mark.parametrize(
    "pattern", [r"The\ user(?s:.+)", r"(?i)yes|n[o-p]", r"a.b", r"a[\s\S]b", r"[^\d\s]{2,3}", "^$"]
)
def test_a_pattern_means_what_it_means_to_python(mock, kind, pattern):
    server = mock(kind, says("a"))
    ask(load_model(server.url), tools=(), answer=AnswerFormat("regex", pattern))
    [body] = server.sent()
    gbnf = body.get("ebnf") or body["structured_outputs"]["grammar"]
    for text in ["The user\nsaid 東", "The user", "YES", "nO", "a\nb", "aéb", "a1", "a😀b"]:
        assert matches(gbnf, text) == bool(re.fullmatch(pattern, text)), text


def test_a_pattern_beyond_gbnf_goes_to_vllm_as_it_is_and_is_refused_for_sglang(mock):
    server, answer = mock("vLLM", says("a")), AnswerFormat("regex", r"\p{L}+")
    ask(load_model(server.url), tools=(), answer=answer)
    assert server.sent()[0]["structured_outputs"] == {"regex": answer.source}
    with pytest.raises(ConfigError, match="cannot become"):
        ask(load_model(mock("SGLang").url), answer=answer)

"""Adapts a JSON Schema to llguidance. What it cannot enforce, jsonschema checks after decoding."""

import json
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from agent_runtime.messages import Schema, encodable
from agent_runtime.models.grammar.parameters import resolve

# Whitespace is fixed, so that the grammar can force the tokens between values.
_OPTIONS = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,
}
_BY_NAME = ("properties", "patternProperties")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_SHAPE = {"type", "enum", "const", "required", "$ref", *_NESTED, "properties"}
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
_PATTERNS = {"pattern", "format", "patternProperties", "minProperties", "maxProperties"}
MAX_UNROLLED_ITEMS = 256
BYTES = LLTokenizer("byte")
"""A vocabulary of single bytes, for checking a grammar without a model."""


def compilable(schema: Schema, root: Schema) -> str:
    """`schema` as JSON, with groups of keywords dropped until llguidance compiles it.

    `root` is the schema that its references point into.
    """
    for keywords in (_SHAPE | _BOUNDS | _PATTERNS, _SHAPE | _BOUNDS, _SHAPE, {"type"}):
        text = json.dumps(_adapt(schema, root, keywords) | {"x-guidance": _OPTIONS})
        if compiles(f"start: %json {text}"):
            return text
    return json.dumps({"x-guidance": _OPTIONS})


@lru_cache(maxsize=4096)
def compiles(lark: str, fuel: int | None = None) -> bool:
    """Whether a matcher can be built. Validation alone passes grammars too costly to start."""
    source, limits = encodable(lark), LLParserLimits(initial_lexer_fuel=fuel)
    return not LLMatcher(BYTES, source, log_level=0, limits=limits).is_error()


def _adapt(schema: Schema, root: Schema, keywords: set[str]) -> Schema:
    """A copy with only `keywords`, closed objects, and its references collected in `$defs`."""
    names: dict[str, str] = {}
    definitions: Schema = {}

    def adapt(node: Any, *, closed: bool = True) -> Any:
        if isinstance(node, list):
            return [adapt(item, closed=closed) for item in node]
        if not isinstance(node, dict):
            return node
        kept = {key: value for key, value in node.items() if key in keywords}
        if kept.get("maxItems", 0) > MAX_UNROLLED_ITEMS:
            del kept["maxItems"]
        combined = any(key in node for key in ("allOf", "anyOf", "oneOf", "$ref"))
        for key in kept.keys() & _BY_NAME:
            kept[key] = {name: adapt(part) for name, part in kept[key].items()}
        for key in kept.keys() & _NESTED:
            merged = key == "allOf" or (key.endswith("Of") and "properties" in node)
            kept[key] = adapt(kept[key], closed=not merged)
        named = kept.get("properties")
        if closed and not combined and named and named.keys() >= set(kept.get("required", ())):
            kept.setdefault("additionalProperties", False)  # Stops the model inventing keys.
        if pointer := kept.pop("$ref", None):
            if pointer not in names:
                names[pointer] = name = f"d{len(names)}"
                definitions[name] = adapt(
                    resolve({"$ref": pointer}, root) if pointer[0] == "#" else {}, closed=closed
                )
            kept["$ref"] = f"#/$defs/{names[pointer]}"
        return kept

    adapted: Schema = adapt(schema)
    return adapted | {"$defs": definitions} if definitions else adapted

"""Checks JSON Schemas, and validates and converts arguments against them."""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

import regex
from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    SchemaError,
    ValidationError,
    validators,
)
from referencing import Registry
from referencing.exceptions import Unresolvable

from agent_runtime.messages import Schema
from agent_runtime.tools.docstrings import join_descriptions

_MAX_FAULTS = 3
_MAX_FAULT_LENGTH = 300


def schema_fault(schema: Schema) -> str | None:
    """What makes `schema` invalid, or None if it is a valid JSON Schema."""
    try:
        json.dumps(schema)
        _validator_class(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"its schema is invalid at {error.json_path}: {error.message[:_MAX_FAULT_LENGTH]}"
    except (TypeError, ValueError, RecursionError) as error:
        return f"its schema is not JSON: {error}"
    return None


def argument_fault(schema: Schema, arguments: object) -> str | None:
    """What is wrong with `arguments`, in words for the model, if anything is."""
    faults = []
    try:
        for error in _validator(schema).iter_errors(arguments):
            place = ".".join(map(str, error.absolute_path))
            message = error.message[-_MAX_FAULT_LENGTH:]
            faults.append(f"{place}: {message}" if place else message)
            if len(faults) == _MAX_FAULTS:
                break
    except Unresolvable as error:
        return f"the tool's schema refers to {error.ref}, which it does not contain"
    return "; ".join(faults) or None


def coerce_arguments(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Unquote each value, such as "12", that the schema refuses as a string and takes as JSON.

    Models on servers with no grammar often quote numbers, flags and lists. A value that would
    lose something, such as "007", stays as it is for validation to report.
    """
    with suppress(Unresolvable, RecursionError):
        arguments = _coerce(_validator(schema), arguments)
    return arguments


def _coerce(validator: Any, value: Any) -> Any:
    root = [copy.deepcopy(value)]
    changed = True
    while changed:  # A list that was unquoted may hold quoted items.
        changed = False
        for error in list(validator.iter_errors(root[0])):
            parent, key = root, 0
            for step in error.path:
                parent, key = parent[key], step
            # Skip an error about a property's name, or about a value that was just replaced.
            if parent[key] is error.instance:
                parent[key] = _repair(validator, error)
                changed |= parent[key] is not error.instance
    return root[0]


def _repair(validator: Any, error: Any) -> Any:
    """The value that mends `error`, or else the same value."""
    if error.validator in ("anyOf", "oneOf") and error.context:
        for schema in error.validator_value:
            branch = validator.evolve(schema=schema)
            if branch.is_valid(value := _coerce(branch, error.instance)):
                return value
    elif error.validator in ("type", "enum", "const") and isinstance(error.instance, str):
        with suppress(ValueError, ArithmeticError):
            value = _parse_exactly(error.instance)
            rule = validator.evolve(schema={error.validator: error.validator_value})
            if not isinstance(value, str) and rule.is_valid(value):
                return int(Decimal(error.instance)) if error.validator_value == "integer" else value
    return error.instance


def _parse_exactly(text: str) -> Any:
    """JSON, or Python's True or False. Raises ValueError if a digit or a key would be lost."""

    def number(digits: str) -> float:
        if not (exact := Decimal(digits)).is_finite() or exact != Decimal(repr(float(digits))):
            raise ValueError(digits)
        return float(digits)

    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError(pairs)
        return dict(pairs)

    text = text.lower() if text in ("True", "False") else text
    return json.loads(text, parse_float=number, parse_constant=number, object_pairs_hook=record)


def _validator(schema: Schema) -> Any:
    # An empty registry: the default one would fetch a remote `$ref`.
    return _with_ecma_patterns(_validator_class(schema))(schema, registry=Registry())


@cache
def _with_ecma_patterns(validator: Any) -> Any:
    """Python's `re` lacks `\\p{L}` and `(?<name>)`, and cannot be stopped on a runaway pattern."""

    def pattern(_: Any, source: str, value: object, __: Schema) -> Iterator[ValidationError]:
        try:
            matches = not isinstance(value, str) or regex.search(source, value, timeout=0.2)
        except (regex.error, TimeoutError) as error:
            yield ValidationError(f"the pattern {source!r} cannot be checked: {error}")
        else:
            if not matches:
                yield ValidationError(f"{value!r} does not match {source!r}")

    return validators.extend(validator, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _validator_class(schema: Schema) -> Any:
    """By `$schema`, or else the newest draft, unless the schema has a form of the older ones."""
    text = json.dumps(schema)
    flagged = re.search(r'"exclusiveM(?:in|ax)imum": (?:true|false)', text)
    older = Draft4Validator if flagged else Draft7Validator if '"items": [' in text else None
    return validators.validator_for(schema, default=older or Draft202012Validator)


def inline_references(schema: Schema) -> Schema:
    """Replace each `$ref` with its definition, for small models. A recursive schema is kept."""
    definitions = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        target = node.get("$ref")
        if isinstance(target, str) and target in definitions:
            if target in within:
                raise RecursionError
            rest = {key: value for key, value in node.items() if key != "$ref"}
            if "description" in rest:
                inner = definitions[target].get("description")
                rest["description"] = join_descriptions(rest["description"], inner)
            return inline(definitions[target] | rest, (*within, target))
        # A discriminator's mapping would point at the definitions that are gone.
        tagged = isinstance(node.get("oneOf"), list)
        return {
            k: inline(v, within) for k, v in node.items() if not (tagged and k == "discriminator")
        }

    try:
        inlined: Schema = inline({k: v for k, v in schema.items() if k != "$defs"}, ())
    except RecursionError:
        return schema
    return inlined


_FORMATS = {
    "date": "YYYY-MM-DD",
    "date-time": "YYYY-MM-DDTHH:MM:SS, 24-hour, then Z or an offset such as +01:00",
    "time": "HH:MM:SS, 24-hour, then Z or an offset such as +01:00",
    "duration": "an ISO 8601 duration, such as P2DT3H30M",
    "uri": "a full URL with its scheme, such as https://",
    "email": "an email address, name@domain",
    "hostname": "a host name, with no scheme or port",
    "ipv4": "an IPv4 address, four numbers with dots",
    "ipv6": "an IPv6 address",
    "uuid": "a UUID, 8-4-4-4-12 hex digits",
}


def with_formats_stated(schema: Any) -> Any:
    """`schema`, with each string format and pattern spelt out in its property's description.

    The grammar enforces them whatever the model meant to write, so a model that has not been told
    may begin "2 April" and be bent into a wrong date. Some chat templates show only descriptions.
    """
    if isinstance(schema, list):
        return [with_formats_stated(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    literal = ("enum", "const", "default", "examples")
    named = ("properties", "$defs", "definitions")
    stated = {
        key: {name: with_formats_stated(part) for name, part in value.items()}
        if key in named and isinstance(value, dict)
        else value
        if key in literal
        else with_formats_stated(value)
        for key, value in schema.items()
    }
    kind, pattern = schema.get("format"), schema.get("pattern")
    said = _FORMATS.get(kind) if isinstance(kind, str) else None
    if not said and isinstance(pattern, str) and len(pattern) <= 60:
        said = f"matches {pattern}"
    if said and said not in str(schema.get("description", "")):
        stated["description"] = f"{schema.get('description', '')} Format: {said}".lstrip()
    return stated

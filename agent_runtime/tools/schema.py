"""JSON Schema, as tools use it."""

import json
import re
from collections.abc import Iterator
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

_MAX_FAULTS = 3
_MAX_FAULT_LENGTH = 300


def schema_fault(schema: Schema) -> str | None:
    """Why `schema` is no JSON Schema, if it is none."""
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
    # An empty registry: the default one would fetch a remote `$ref`.
    validator = _with_ecma_patterns(_validator_class(schema))(schema, registry=Registry())
    faults = []
    try:
        for error in validator.iter_errors(arguments):
            place = ".".join(map(str, error.absolute_path))
            faults.append(f"{place}: " * bool(place) + error.message[-_MAX_FAULT_LENGTH:])
            if len(faults) == _MAX_FAULTS:
                break
    except Unresolvable as error:
        return f"the tool's schema refers to {error.ref}, which it does not contain"
    return "; ".join(faults) or None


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
    """Write each of `$defs` where it is used, as small models read best, unless one recurses."""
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

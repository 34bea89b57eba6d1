"""Whether calls are right, by the rules of the Berkeley Function Calling Leaderboard."""

import re
from typing import Any

from agent_runtime.evals.bfcl.data import Case
from agent_runtime.messages import Calls

_TYPES = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "number": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
    "object": dict,
}


def is_right(case: Case, calls: Calls) -> bool:
    """Every expected call is made, in any order, and no other."""
    functions = {function["name"]: function["parameters"] for function in case.functions}
    left = list(calls)
    for answer in case.answers:
        [(expected, accepted)] = answer.items()
        for position, (name, arguments) in enumerate(left):
            if name == expected and _call_fits(arguments, accepted, functions[name]):
                del left[position]
                break
        else:
            return False
    return not left


def _call_fits(
    arguments: dict[str, Any], accepted: dict[str, list[Any]], schema: dict[str, Any]
) -> bool:
    declared = schema.get("properties", {})
    return (
        _has_the_keys(arguments, accepted)
        and set(schema.get("required", ())) <= arguments.keys() <= declared.keys()
        and all(_value_fits(v, accepted[key], declared[key]) for key, v in arguments.items())
    )


def _has_the_keys(given: dict[str, Any], accepted: dict[str, list[Any]]) -> bool:
    needed = {key for key, values in accepted.items() if "" not in values}
    return needed <= given.keys() <= accepted.keys()


def _value_fits(value: Any, accepted: list[Any], schema: dict[str, Any]) -> bool:
    kind = _TYPES[schema.get("type", "any")]
    if kind is float and type(value) is int:
        value = float(value)
    if (labelled := _labelled_type(accepted, kind)) is not kind:
        # The label is a variable's name or the like, and must match exactly.
        return type(value) in (kind, labelled) and value in accepted
    if kind is not value.__class__:
        return False
    if isinstance(value, dict):
        return any(_dict_fits(value, option) for option in accepted)
    if isinstance(value, list):
        item = _TYPES[schema.get("items", {}).get("type", "any")]
        return any(_items_typed(value, option, item) for option in accepted) and any(
            _list_fits(value, option, item) for option in accepted
        )
    return _plain(value) in map(_plain, accepted)


def _labelled_type(values: list[Any], default: type) -> type:
    return next((type(value) for value in values if value != ""), default)


def _items_typed(items: list[Any], option: Any, kind: type) -> bool:
    if not isinstance(option, list):
        return True
    return all(type(item) in (kind, _labelled_type(option, kind)) for item in items)


def _list_fits(items: list[Any], option: Any, kind: type) -> bool:
    if kind is dict:
        return len(items) == len(option) and all(map(_dict_fits, items, option))
    return list(map(_plain, items)) == list(map(_plain, option))


def _dict_fits(given: Any, accepted: Any) -> bool:
    return (
        isinstance(given, dict)
        and isinstance(accepted, dict)
        and _has_the_keys(given, accepted)
        and all(_plain(value) in map(_plain, accepted[key]) for key, value in given.items())
    )


def _plain(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"')

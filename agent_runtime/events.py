"""The events that a run emits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from agent_runtime._utils.files import Files
from agent_runtime.messages import Call, Result


def to_jsonable(value: object) -> Any:
    """Plain data for `json.dumps`, with bytes in base64 and unknown types as their `str`.

    It serves events and reports, which must not fail on an odd value. A tool's result has the
    opposite need, to fail rather than lose data, and goes through `tools.results`.
    """
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(
            value, bytes_mode="base64", inf_nan_mode="strings", fallback=_fallback
        )
    except UnicodeEncodeError:  # pydantic rejects a lone surrogate in a key, which JSON allows.
        if is_dataclass(value):
            value = {each.name: getattr(value, each.name) for each in fields(value)}
        if isinstance(value, Mapping):
            return {str(key): to_jsonable(item) for key, item in value.items()}
        return [*map(to_jsonable, value)] if isinstance(value, list | tuple) else str(value)


def _fallback(value: object) -> object:
    if hasattr(value, "tolist"):  # numpy, pandas and torch, whose `str` is abbreviated.
        return value.tolist()
    return list(value) if isinstance(value, Files) else str(value)


class _Event:
    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = to_jsonable(self)
        return data


@dataclass(frozen=True)
class Prefill(_Event):
    """The model has read `done` of its prompt's `total` tokens."""

    done: int
    total: int
    type: Literal["prefill"] = field(default="prefill", init=False)


@dataclass(frozen=True)
class Text(_Event):
    """A piece of the model's reply, as it is decoded."""

    text: str
    type: Literal["text"] = field(default="text", init=False)


@dataclass(frozen=True)
class Thought(_Event):
    """A piece of the model's reasoning, which is no part of its answer."""

    text: str
    type: Literal["thought"] = field(default="thought", init=False)


@dataclass(frozen=True)
class CallStart(_Event):
    """The model has written a call."""

    call: Call
    type: Literal["call_start"] = field(default="call_start", init=False)


@dataclass(frozen=True)
class CallEnd(_Event):
    """A call has ended, and has its result."""

    call: Call
    type: Literal["call_end"] = field(default="call_end", init=False)


@dataclass(frozen=True)
class Notice(_Event):
    """Something that the user may want to know, such as why a step is slow."""

    text: str
    type: Literal["notice"] = field(default="notice", init=False)


@dataclass(frozen=True)
class Done(_Event):
    """The run has stopped. It is always the last event."""

    result: Result
    type: Literal["result"] = field(default="result", init=False)


Event = Prefill | Text | Thought | CallStart | CallEnd | Notice | Done
Emit = Callable[[Event], None]

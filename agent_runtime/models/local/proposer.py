"""Forecasts a turn's calls from the tools and the request, so that more of each can be drafted.

A call is glue, names and values. Glue and names are known, and values are mostly the request's own
numbers and phrases, in order. A wrong forecast costs a little time, and never changes the output.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agent_runtime.engine.request import Continuation
from agent_runtime.messages import ToolDefinition
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.grammar.parameters import Parameters, branches
from agent_runtime.models.local.candidates import ArgumentCandidates

_NUMBER = 7654321
_MOST = 8
_OPENERS = {"array": "[", "object": '{"'}
_LONGEST_VALUE = 200

Weighted = dict[str, float]


@dataclass(frozen=True)
class _Glue:
    """What a dialect writes around one kind of value."""

    start: str
    after_name: str
    before: str
    to_key: str
    to_name: str
    end: str

    @classmethod
    def of(cls, dialect: CallFormat, value: str | int) -> "_Glue":
        calls = [("\ue000", {"\ue001": value, "\ue002": value}), ("\ue000", {"\ue001": value})]
        parts = re.split(f"[\ue000-\ue003]|{_NUMBER}", dialect.write_calls(calls))
        return cls(parts[0], parts[1], parts[2], parts[3], parts[5], parts[-1])


@dataclass(frozen=True)
class _Place:
    """Where the output has come to."""

    tool: str
    key: str | None
    start: int
    """Of the current value, or of the first key."""
    written: list[tuple[str, dict[str, str]]]
    """Each call's finished values. The last call is the current one."""


class ToolCallProposer:
    def __init__(self, dialect: CallFormat, tools: Sequence[ToolDefinition], request: str) -> None:
        self._dialect, self._tools, self._mentions = dialect, tools, ArgumentCandidates(request)
        self._text, self._other = _Glue.of(dialect, "\ue003"), _Glue.of(dialect, _NUMBER)
        self._parameters = {tool.name: Parameters(tool.parameters) for tool in tools}
        self._relevance = {
            t.name: self._mentions.relevance(f"{t.name} {t.description}") for t in tools
        }
        # A space may join the token that follows it, so a key's landmark stops short of one.
        self._after_key = self._other.before.rstrip(" ")
        keys = {key for parameters in self._parameters.values() for key in parameters.properties}
        self._landmarks = re.compile(
            f"(?P<tool>{_any(self._parameters)}){re.escape(self._text.after_name)}"
            f"|(?P<key>{_any(keys)}){re.escape(self._after_key)}"
        )

    def __call__(self, output: bytes) -> Iterator[Continuation]:
        text = output.decode(errors="ignore")
        place = self._place(text)
        if place is None:
            heads = self._heads(self._text.start, [])
            options = _scaled(heads, 0.9) | _scaled(
                dict.fromkeys(self._dialect.profile.refusals, 1), 0.1
            )
            kind, options = (
                "start",
                _going_on(options, text[max(0, text.find(self._text.start[:2])) :]),
            )
        elif place.key is None:
            kind, options = "key", _going_on(self._keys(place, ""), text[place.start :])
        else:
            kind, options = self._in_value(place, text[place.start :])
        total = sum(options.values())
        for rest in sorted(options, key=options.__getitem__, reverse=True)[:_MOST]:
            yield Continuation(rest.encode(errors="ignore"), kind, options[rest] / max(total, 1e-9))

    def _place(self, text: str) -> _Place | None:
        written: list[tuple[str, dict[str, str]]] = []
        key, start = None, 0
        for mark in self._landmarks.finditer(text):
            if written and key:
                value = text[start : mark.start()]
                glue = self._glue(written[-1][0], key)
                written[-1][1][key] = value.removeprefix(
                    glue.before[len(self._after_key) :]
                ).removesuffix(glue.to_name if mark["tool"] else glue.to_key)
            if mark["tool"]:
                written.append((mark["tool"], {}))
            key, start = mark["key"], mark.end()
        return _Place(written[-1][0], key, start, written) if written else None

    def _in_value(self, place: _Place, tail: str) -> tuple[str, Weighted]:
        assert place.key is not None
        glue, schema = self._glue(place.tool, place.key), self._schema(place.tool, place.key)
        opening = glue.before[len(self._after_key) :]
        owed, tail = opening[len(tail) :], tail[len(opening) :]
        for size in range(min(len(tail), 100), 0, -1):
            closing = tail[-size] in (glue.to_key[:1], glue.end[:1])
            if closing and (
                options := _going_on(self._next(place, glue, tail[:-size]), tail[-size:])
            ):
                return "next", options
        if len(tail) > _LONGEST_VALUE:
            return "value", {}
        earlier = [values[place.key] for _, values in place.written[:-1] if place.key in values]
        used = [value for _, values in place.written for value in values.values()]
        values = self._mentions.values(schema, tail, earlier, used)
        options = {
            value[len(tail) :] + glue.to_key: weight
            for value, weight in values.items()
            if value != tail
        }
        options |= _scaled(self._next(place, glue, tail), values.get(tail, 0.0))
        if owed:
            options = {owed + rest: weight for rest, weight in options.items()} or {
                owed + _OPENERS.get(str(schema.get("type")), ""): 1.0
            }
        return f"{schema.get('type')} {bool(tail)} {len(earlier) > 1}", options

    def _next(self, place: _Place, glue: _Glue, value: str) -> Weighted:
        """After a value: another key, another call, or the end."""
        keys = self._keys(place, glue.to_key)
        close = max(0.02, 1 - max(keys.values(), default=0))
        used = [v for _, values in place.written for v in values.values()] + [value]
        again = self._mentions.chance_of_more(used)
        heads = self._heads(glue.to_name, [name for name, _ in place.written])
        return keys | _scaled(heads, close * again) | {glue.end: close * (1 - again)}

    def _keys(self, place: _Place, lead: str) -> Weighted:
        parameters, done = self._parameters[place.tool], {*place.written[-1][1], place.key}
        before = [values for name, values in place.written[:-1] if name == place.tool]
        options, share = {}, 1.0
        for key in (
            k for k in [*(before[-1] if before else ()), *parameters.properties] if k not in done
        ):
            done.add(key)
            likely = 0.95 if key in parameters.required else 0.55
            if before:
                likely = 0.97 if key in before[-1] else 0.05
            options[lead + key + self._glue(place.tool, key).before] = share * likely
            share *= 1 - likely
        return options

    def _heads(self, lead: str, called: list[str]) -> Weighted:
        weights = {}
        for name, relevance in self._relevance.items():
            habit = (
                0.7 + 2 * (called.count(name) - 1) ** 2
                if name in called[-1:]
                else 0.2
                if name in called
                else 1
            )
            weights[lead + name + self._text.after_name] = relevance * habit
        return weights

    def _schema(self, tool: str, key: str) -> dict[str, Any]:
        parameters = self._parameters[tool]
        return branches(parameters.properties.get(key), parameters.root)[0]

    def _glue(self, tool: str, key: str) -> _Glue:
        return self._text if self._schema(tool, key).get("type") == "string" else self._other


def _any(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def _scaled(options: Weighted, total: float) -> Weighted:
    current = sum(options.values())
    return {text: total * weight / current for text, weight in options.items() if total * current}


def _going_on(options: Weighted, written: str) -> Weighted:
    """What is left of each option that starts with `written`."""
    return {
        text[len(written) :]: weight
        for text, weight in options.items()
        if text.startswith(written) and text != written
    }

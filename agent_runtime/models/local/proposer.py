"""Predicts the rest of a turn's tool calls, as drafts for speculative decoding.

A call consists of delimiters, names and values. The format fixes the delimiters and the tools fix
the names. Values are mostly the request's own numbers and phrases, in order. A wrong prediction
costs a little time, and never changes the output.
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

_SENTINEL_NUMBER = 7654321
_MAX_PROPOSALS = 8
_OPENERS = {"array": "[", "object": '{"'}
_LONGEST_VALUE = 200

Weighted = dict[str, float]


@dataclass(frozen=True)
class _Delimiters:
    """The text that a format writes around names, keys and one type of value.

    `before` leads from a key to its value. `to_key`, `to_name` and `end` lead from a value to the
    next key, the next call and the end of the turn.
    """

    start: str
    after_name: str
    before: str
    to_key: str
    to_name: str
    end: str

    @classmethod
    def of(cls, dialect: CallFormat, value: str | int) -> "_Delimiters":
        """Finds them by writing calls with sentinels for names and values, and splitting there."""
        calls = [("\ue000", {"\ue001": value, "\ue002": value}), ("\ue000", {"\ue001": value})]
        parts = re.split(f"[\ue000-\ue003]|{_SENTINEL_NUMBER}", dialect.write_calls(calls))
        return cls(parts[0], parts[1], parts[2], parts[3], parts[5], parts[-1])


@dataclass(frozen=True)
class _Position:
    """The call and the key that the output has reached."""

    tool: str
    key: str | None
    start: int
    """The offset of the current value, or of the first key if none is written yet."""
    written: list[tuple[str, dict[str, str]]]
    """Each call's finished values. The last call is the current one."""


class ToolCallProposer:
    """Given a turn's output so far, yields its likeliest continuations with probabilities."""

    def __init__(self, dialect: CallFormat, tools: Sequence[ToolDefinition], request: str) -> None:
        self._dialect, self._candidates = dialect, ArgumentCandidates(request)
        self._text = _Delimiters.of(dialect, "\ue003")
        self._other = _Delimiters.of(dialect, _SENTINEL_NUMBER)
        self._parameters = {tool.name: Parameters(tool.parameters) for tool in tools}
        self._relevance = {
            t.name: self._candidates.relevance(f"{t.name} {t.description}") for t in tools
        }
        # A space may join the token that follows it, so the pattern for a key leaves it out.
        self._after_key = self._other.before.rstrip(" ")
        keys = {key for parameters in self._parameters.values() for key in parameters.properties}
        self._name_pattern = re.compile(
            f"(?P<tool>{_alternation(self._parameters)}){re.escape(self._text.after_name)}"
            f"|(?P<key>{_alternation(keys)}){re.escape(self._after_key)}"
        )

    def __call__(self, output: bytes) -> Iterator[Continuation]:
        text = output.decode(errors="ignore")
        position = self._locate(text)
        if position is None:
            names = self._tool_names(self._text.start, [])
            refusals = dict.fromkeys(self._dialect.profile.refusals, 1.0)
            openings = _scaled(names, 0.9) | _scaled(refusals, 0.1)
            call_start = max(0, text.find(self._text.start[:2]))
            kind, options = "start", _remainders(openings, text[call_start:])
        elif position.key is None:
            kind, options = "key", _remainders(self._keys(position, ""), text[position.start :])
        else:
            kind, options = self._in_value(position, text[position.start :])
        total = sum(options.values())
        for rest in sorted(options, key=options.__getitem__, reverse=True)[:_MAX_PROPOSALS]:
            yield Continuation(rest.encode(errors="ignore"), kind, options[rest] / max(total, 1e-9))

    def _locate(self, text: str) -> _Position | None:
        written: list[tuple[str, dict[str, str]]] = []
        key, start = None, 0
        for match in self._name_pattern.finditer(text):
            if written and key:
                value = text[start : match.start()]
                delimiters = self._delimiters(written[-1][0], key)
                written[-1][1][key] = value.removeprefix(
                    delimiters.before[len(self._after_key) :]
                ).removesuffix(delimiters.to_name if match["tool"] else delimiters.to_key)
            if match["tool"]:
                written.append((match["tool"], {}))
            key, start = match["key"], match.end()
        return _Position(written[-1][0], key, start, written) if written else None

    def _in_value(self, position: _Position, tail: str) -> tuple[str, Weighted]:
        """The continuations of a partly written value, and a label for acceptance statistics."""
        assert position.key is not None
        delimiters = self._delimiters(position.tool, position.key)
        schema = self._schema(position.tool, position.key)
        opening = delimiters.before[len(self._after_key) :]
        missing, tail = opening[len(tail) :], tail[len(opening) :]
        for size in range(min(len(tail), 100), 0, -1):
            if tail[-size] in (delimiters.to_key[:1], delimiters.end[:1]):  # The value may be over.
                following = self._after_value(position, delimiters, tail[:-size])
                if options := _remainders(following, tail[-size:]):
                    return "next", options
        if len(tail) > _LONGEST_VALUE:
            return "value", {}
        earlier = [
            values[position.key] for _, values in position.written[:-1] if position.key in values
        ]
        used = [value for _, values in position.written for value in values.values()]
        values = self._candidates.values(schema, tail, earlier, used)
        options = {
            value[len(tail) :] + delimiters.to_key: weight
            for value, weight in values.items()
            if value != tail
        }
        options |= _scaled(self._after_value(position, delimiters, tail), values.get(tail, 0.0))
        if missing:
            options = {missing + rest: weight for rest, weight in options.items()} or {
                missing + _OPENERS.get(str(schema.get("type")), ""): 1.0
            }
        return f"{schema.get('type')} {bool(tail)} {len(earlier) > 1}", options

    def _after_value(self, position: _Position, delimiters: _Delimiters, value: str) -> Weighted:
        """What may follow a value: another key, another call, or the end of the turn."""
        keys = self._keys(position, delimiters.to_key)
        close = max(0.02, 1 - max(keys.values(), default=0))
        used = [v for _, values in position.written for v in values.values()] + [value]
        again = self._candidates.chance_of_more(used)
        names = self._tool_names(delimiters.to_name, [name for name, _ in position.written])
        return keys | _scaled(names, close * again) | {delimiters.end: close * (1 - again)}

    def _keys(self, position: _Position, lead: str) -> Weighted:
        """The unwritten keys, in the order of this tool's previous call or else of its schema."""
        parameters, done = self._parameters[position.tool], {*position.written[-1][1], position.key}
        before = [values for name, values in position.written[:-1] if name == position.tool]
        options, share = {}, 1.0
        for key in (
            k for k in [*(before[-1] if before else ()), *parameters.properties] if k not in done
        ):
            done.add(key)
            likely = 0.95 if key in parameters.required else 0.55
            if before:
                likely = 0.97 if key in before[-1] else 0.05
            options[lead + key + self._delimiters(position.tool, key).before] = share * likely
            share *= 1 - likely
        return options

    def _tool_names(self, lead: str, called: list[str]) -> Weighted:
        weights = {}
        for name, relevance in self._relevance.items():
            if name in called[-1:]:
                repeat_factor = 0.7 + 2 * (called.count(name) - 1) ** 2
            else:
                repeat_factor = 0.2 if name in called else 1
            weights[lead + name + self._text.after_name] = relevance * repeat_factor
        return weights

    def _schema(self, tool: str, key: str) -> dict[str, Any]:
        parameters = self._parameters[tool]
        return branches(parameters.properties.get(key), parameters.root)[0]

    def _delimiters(self, tool: str, key: str) -> _Delimiters:
        return self._text if self._schema(tool, key).get("type") == "string" else self._other


def _alternation(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def _scaled(options: Weighted, total: float) -> Weighted:
    """`options` with weights that sum to `total`."""
    current = sum(options.values())
    return {text: total * weight / current for text, weight in options.items() if total * current}


def _remainders(options: Weighted, written: str) -> Weighted:
    """What is left of each option that starts with `written`."""
    return {
        text[len(written) :]: weight
        for text, weight in options.items()
        if text.startswith(written) and text != written
    }

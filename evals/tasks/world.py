"""A simulated world: state in a dict, tools that use it, and requests scored by what changed."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial, wraps
from typing import Any, Literal

from agent_runtime import Tool, ToolError
from evals.tasks.answers import Check, Fact, mentions
from evals.tasks.task import Episode, Grade, Reply, Request, Script, Task, parse_calls

Kind = Literal["chain", "fan-out", "if-true", "if-false", "recover", "ask", "no-tool"]
State = dict[str, Any]
Change = tuple[str, Any]
REMOVED = "(removed)"


@dataclass(frozen=True)
class Case:
    kind: Kind
    prompt: str
    solution: Sequence[str]
    """Each turn's calls as `parse_calls` reads them, and last the answer."""
    check: Check
    mistake: str | Sequence[str]
    """A wrong answer after the solution's calls, or a whole wrong run in the solution's form."""
    _: KW_ONLY
    changes: Mapping[str, Any] = field(default_factory=dict)
    """New values by path, such as "orders/7/status". "orders/+" has a list of the added records.

    A record needs only the fields that matter, and a `Check` may stand for free text.
    """
    sees: Sequence[Fact] = ()
    """Facts that some tool must have returned, where a guess could give the right answer."""


@dataclass(frozen=True)
class World:
    name: str
    state: State
    make_tools: Callable[[State], list[Any]]
    cases: Sequence[Case]

    def tasks(self) -> list[Task]:
        return [
            Task(f"{self.name}-{number}", self.name, case.kind, partial(self._open, case))
            for number, case in enumerate(self.cases, 1)
        ]

    @contextmanager
    def _open(self, case: Case) -> Iterator[Episode]:
        recorder = _Recorder(self.state, case)
        tools = [
            replace(tool, function=recorder.watch(tool.name, tool.function))
            if isinstance(tool, Tool)
            else recorder.watch(tool.__name__, tool)
            for tool in self.make_tools(recorder.state)
        ]
        mistake = case.mistake
        if isinstance(mistake, str):
            mistake = [*case.solution[:-1], mistake]
        scripts = _script(case.solution), _script(mistake)
        yield Episode([Request(case.prompt)], tools, recorder.grade, *scripts)


class _Recorder:
    """Notes what each call returns and changes. It wraps the tools, so it sees any agent alike."""

    def __init__(self, initial: State, case: Case) -> None:
        self._initial, self._case, self.state = initial, case, deepcopy(initial)
        self._expected = [
            (path, value)
            for path, values in case.changes.items()
            for value in (values if path.endswith("/+") else [values])
        ]
        self._due = list(self._expected)
        self._results: list[str] = []
        self._wrong_writes: list[str] = []
        self._lock = threading.Lock()

    def watch(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                before = deepcopy(self.state)
                result = deepcopy(function(*args, **kwargs))
                self._results.append(json.dumps(result, default=str))
                if unexpected := _strike(self._due, list(differences(before, self.state))):
                    self._wrong_writes.append(f"{name}: {unexpected}")
                return result

        return watched

    def grade(self, replies: Sequence[Reply]) -> Grade:
        missing = list(self._expected)
        extra = _strike(missing, list(differences(self._initial, self.state)))
        faults = [f"not changed as asked: {path}" for path, _ in missing]
        faults += [f"wrongly changed: {path} = {value}" for path, value in extra]
        results = "\n".join(self._results)
        if unseen := [fact for fact in self._case.sees if not mentions(results, fact)]:
            faults.append(f"never looked up {unseen}")
        if fault := self._case.check(replies[0].text):
            faults.append(fault)
        return Grade(faults, self._wrong_writes)


def differences(old: Any, new: Any, path: str = "") -> Iterator[Change]:
    """What changed, in the form of `Case.changes`. Added records are known by content, not id."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, REMOVED), f"{path}/{key}".lstrip("/"))
        yield from ((f"{path}/+", new[key]) for key in new if key not in old)
    elif isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
        yield from ((f"{path}/+", item) for item in new[len(old) :])
    elif old != new:
        yield path, new


def _strike(expected: list[Change], changes: list[Change]) -> list[Change]:
    """Remove from `expected` what `changes` fulfil, and return the other changes."""
    others = []
    for path, value in changes:
        match = next((e for e in expected if e[0] == path and _matches(e[1], value)), None)
        if match:
            expected.remove(match)
        else:
            others.append((path, value))
    return others


def _matches(expected: Any, value: Any) -> bool:
    if callable(expected):
        return expected(str(value)) is None
    if isinstance(expected, dict) and isinstance(value, dict):
        return all(_matches(item, value.get(key)) for key, item in expected.items())
    return bool(expected == value)


def _script(turns: Sequence[str]) -> Script:
    return [*map(parse_calls, turns[:-1]), turns[-1]]


# Helpers for writing worlds.


def table(columns: str, rows: Mapping[Any, Sequence[Any]]) -> dict[Any, State]:
    return {key: dict(zip(columns.split(), row, strict=True)) for key, row in rows.items()}


def row(rows: Mapping[Any, State], key: Any, error: str = "Not found: {}") -> State:
    if key not in rows:
        raise ToolError(error.format(key))
    return rows[key]


def search(rows: Mapping[Any, State], column: str, query: str) -> dict[Any, State]:
    """The rows that hold the most of the query's words, and at least half, as real searches do."""
    words = {word.removesuffix("s") for word in re.findall(r"\w+", query.lower())} - {"the", ""}
    hits = {key: sum(word in r[column].lower() for word in words) for key, r in rows.items()}
    enough = max([*hits.values(), len(words) / 2])
    return {key: r for key, r in rows.items() if hits[key] >= enough}


def schema(*optional: str, **properties: str | State) -> State:
    """An object's JSON Schema. A property is a type's name or a schema of its own."""
    return {
        "type": "object",
        "properties": {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()},
        "required": [name for name in properties if name not in optional],
        "additionalProperties": False,
    }

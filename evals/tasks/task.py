"""What the runner needs to know of a task, and what it learns from running one."""

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Calls = list[tuple[str, dict[str, Any]]]
Script = list[str | Calls]
"""Turns for a `ScriptedModel`: calls, or an answer."""


@dataclass(frozen=True)
class Request:
    prompt: str
    attachments: Sequence[Path] = ()


@dataclass
class Reply:
    """An agent's response to one request. It is filled in as the run goes."""

    output: Any = None
    stop_reason: str = ""
    log: list[dict[str, Any]] = field(default_factory=list)
    """Thoughts, text, notices and finished calls, in order."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    images: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def text(self) -> str:
        return "" if self.output is None else str(self.output)

    def add_text(self, kind: str, text: str) -> None:
        if self.log and self.log[-1]["type"] == kind != "notice":
            self.log[-1]["text"] += text
        elif text:
            self.log.append({"type": kind, "text": text})

    def add_call(self, step: int, name: str, arguments: object, result: str) -> None:
        call = {"step": step, "name": name, "arguments": arguments, "result": result[:2000]}
        self.log.append({"type": "call", **call})


@dataclass(frozen=True)
class Grade:
    """A task is done if it has no faults. A wrong write counts even if it was undone later."""

    faults: list[str]
    wrong_writes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Episode:
    """A task with fresh state, ready for one run. Its requests share a conversation."""

    requests: Sequence[Request]
    tools: Sequence[Any]
    grade: Callable[[Sequence[Reply]], Grade]
    solution: Script
    mistake: Script
    """A plausible run that must not score as done."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the task needs of `Agent`, such as an `output_type`."""


@dataclass(frozen=True)
class Task:
    id: str
    world: str
    kind: str
    open: Callable[[], AbstractContextManager[Episode]]


def parse_calls(source: str) -> Calls:
    """Read one turn's calls from text such as `f(a=1); g(b="x")`."""
    calls = []
    for statement in ast.parse(source).body:
        match statement:
            case ast.Expr(ast.Call(func, [], keywords)):
                arguments = {str(k.arg): ast.literal_eval(k.value) for k in keywords}
                calls.append((ast.unparse(func), arguments))
            case _:
                raise ValueError(f"Not a call with keyword arguments: {ast.unparse(statement)}")
    return calls

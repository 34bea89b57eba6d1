"""What a job asks of a side, and what a side must offer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from agent_runtime import Sandbox, Tool
from agent_runtime.messages import Calls

BRIEF = "Keep each answer to one short sentence."
Grade = dict[str, float]
"""Shares from 0 to 1, by name. Every job has "success"."""


@dataclass(frozen=True)
class Outcome:
    """What came of one prompt. The calls are those that reached a tool."""

    answer: str
    calls: Calls = field(default_factory=list)


@dataclass(frozen=True)
class Task:
    """One instance of a job. It is the same for every side."""

    prompts: list[str]
    grade: Callable[[list[Outcome]], Grade]
    instructions: str = BRIEF
    tools: list[Tool] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """With files, the side gets a sandbox that holds them."""
    budget: int | None = None
    """With a budget of prompt tokens, the prompts are one conversation."""

    @property
    def needs_retrieval(self) -> bool:
        return len(self.tools) > 20


@dataclass(frozen=True)
class Said:
    answer: str
    peak_prompt_tokens: int = 0
    output_tokens: int = 0
    error: str | None = None


Ask = Callable[[str], Said]


class Side(Protocol):
    def __call__(self, task: Task, box: Sandbox | None) -> AbstractContextManager[Ask]:
        """Entering builds the agent and its index, outside the timing."""

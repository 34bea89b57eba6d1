"""Reads the files of the Berkeley Function Calling Leaderboard."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol, TypeVar

from pydantic import BaseModel, Field

from agent_runtime.errors import ConfigError
from agent_runtime.evals.reading import read_json_lines
from agent_runtime.tools.schema import argument_fault
from agent_runtime.tools.tool import Tool

CATEGORIES = ("simple", "multiple", "parallel", "parallel_multiple", "irrelevance")
_FILE = re.compile(r"BFCL_v\d+_((?:live_)?([a-z_]+?)(?:_python)?)\.jsonl?", re.IGNORECASE)
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}

Answer = dict[str, dict[str, list[Any]]]
"""One expected call: its function's name, then each parameter's accepted values."""


@dataclass(frozen=True)
class Case:
    """One single-turn question, with its functions and the calls that are accepted."""

    id: str
    category: str
    instructions: str
    prompt: str
    functions: list[dict[str, Any]]
    answers: list[Answer]


class _Message(BaseModel):
    role: str
    content: str


class _Question(BaseModel, coerce_numbers_to_str=True):
    id: str
    question: list[list[_Message]] = Field(min_length=1)
    function: list[dict[str, Any]]


class _Answers(BaseModel, coerce_numbers_to_str=True):
    id: str
    ground_truth: list[Annotated[Answer, Field(min_length=1, max_length=1)]]


def load_cases(path: str | Path) -> list[Case]:
    """The single-turn Python cases in a BFCL folder or in one of its files."""
    path = Path(path)
    if not path.exists():
        raise ConfigError(f"{path} does not exist. Give a folder of BFCL files, or one of them.")
    cases: list[Case] = []
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        match = _FILE.fullmatch(file.name)
        if match and match[2].lower() in CATEGORIES:
            cases += _read_cases(file, match[1].lower())
    if not cases:
        raise ConfigError(
            f"No BFCL cases in {path}. They lie one a line, in files named like "
            "BFCL_v4_parallel.json, for the "
            f"categories {', '.join(CATEGORIES)}."
        )
    return cases


def _read_cases(file: Path, category: str) -> Iterator[Case]:
    answers = None
    if not category.endswith("irrelevance"):
        answer_file = file.parent / "possible_answer" / file.name
        answers = {row.id: row.ground_truth for row in read_json_lines(answer_file, _Answers)}
    for row in read_json_lines(file, _Question):
        if answers is not None and row.id not in answers:
            raise ConfigError(f"{answer_file} has no answer for {row.id}.")
        if not all("name" in f and isinstance(f.get("parameters"), dict) for f in row.function):
            raise ConfigError(f"{file}: a function of {row.id} lacks its name or parameters.")
        instructions = "\n".join(m.content for m in row.question[0] if m.role == "system")
        prompt = "\n".join(m.content for m in row.question[0] if m.role != "system")
        expected = [] if answers is None else answers[row.id]
        yield Case(row.id, category, instructions, prompt, row.function, expected)


def to_tool(function: dict[str, Any]) -> Tool:
    """A BFCL function as a tool that does nothing, with its types put into JSON Schema."""
    schema = _json_schema(function["parameters"])
    return Tool(function["name"], function.get("description", ""), schema, lambda **_: "done")


def _json_schema(node: dict[str, Any]) -> dict[str, Any]:
    schema = dict(node)
    if schema.get("type") == "any":
        del schema["type"]
    elif isinstance(schema.get("type"), str):
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = _json_schema(schema["items"])
    if "enum" in schema and all(argument_fault(schema, value) for value in schema["enum"]):
        # The enum contradicts the type. On an array, it was meant for the items.
        values = schema.pop("enum")
        if "items" in schema:
            schema["items"] = _json_schema(schema["items"] | {"enum": values})
    return schema


class _Categorised(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def category(self) -> str: ...


C = TypeVar("C", bound=_Categorised)


def sample(cases: list[C], each: int | None) -> list[C]:
    """Up to `each` cases of every category. A larger sample holds every smaller one."""
    by_category = defaultdict(list)
    for case in sorted(cases, key=lambda case: hashlib.sha256(case.id.encode()).digest()):
        by_category[case.category].append(case)
    return [case for name in sorted(by_category) for case in by_category[name][:each]]

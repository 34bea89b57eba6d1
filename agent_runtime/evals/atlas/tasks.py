"""Loads a suite: its tasks, in each encoding that MCP Atlas accepts, and its servers."""

import ast
import csv
import io
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agent_runtime.errors import ConfigError
from agent_runtime.evals.reading import MAX_DATA, read_data, read_json_lines, read_text
from agent_runtime.tools.mcp import MCP

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_SETUP_SECONDS = 600
_BULLET = r"(?m)^\s*(?:[-*•]|\d+[.)])\s+"
_QUOTED_ITEM = re.compile(r"""\[\s*["'{\u201c\u201e\u2018]""")
_HEADER = re.compile(r"^(?=.*prompt).*gtfa.claims", re.IGNORECASE | re.MULTILINE)


class AtlasTask(BaseModel):
    """A prompt, the tools enabled for it, and the claims that a right answer makes."""

    model_config = ConfigDict(
        frozen=True, str_strip_whitespace=True, str_min_length=1, coerce_numbers_to_str=True
    )

    name: str = Field(alias="TASK")
    prompt: str = Field(alias="PROMPT")
    tools: list[str] = Field(alias="ENABLED_TOOLS")
    claims: list[str] = Field(alias="GTFA_CLAIMS", min_length=1)
    right_answer: str | None = Field(None, alias="GTFA")
    wrong_answer: str | None = Field(None, alias="WRONG_ANSWER")

    @property
    def known_answers(self) -> list[tuple[str, float]]:
        """The known right and wrong answers, each with the score that it should get."""
        both = (self.right_answer, 1.0), (self.wrong_answer, 0.0)
        return [(answer, score) for answer, score in both if answer]

    @field_validator("tools", mode="before")
    @classmethod
    def _names(cls, cell: object) -> object:
        items = _items(cell, r"[,;\n]")
        if not isinstance(items, list):
            return items
        return [item.get("name") if isinstance(item, dict) else item for item in items]

    @field_validator("claims", mode="before")
    @classmethod
    def _claims(cls, cell: object) -> object:
        return _items(cell, _BULLET, ";", r"\|\|", "\n")


def load_tasks(path: Path) -> list[AtlasTask]:
    """The tasks in a task file, or in the one in a suite's folder."""
    file = _task_file(path)
    if file.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"{file} is not a {', '.join(SUFFIXES)} file. Export it as one.")
    try:
        rows = _rows(file)
    except csv.Error as error:
        raise ConfigError(f"{file} cannot be parsed: {error}.") from None
    tasks = [_task(row, f"Task {number} of {file}") for number, row in enumerate(rows, 1)]
    if not tasks:
        raise ConfigError(f"{file} has no task.")
    [(name, times)] = Counter(task.name for task in tasks).most_common(1)
    if times > 1:
        raise ConfigError(f"{file} has {times} tasks named {name!r}. Rename or remove one.")
    return tasks


def _rows(file: Path) -> list[Any]:
    if file.suffix.lower() == ".jsonl":
        return read_json_lines(file, object)
    if file.suffix.lower() == ".json":
        rows = read_data(file, object)
        return rows if isinstance(rows, list) else [rows]
    text = read_text(file, MAX_DATA)
    csv.field_size_limit(MAX_DATA)  # A row's TRAJECTORY can be far past the default.
    header = _HEADER.search(text)  # A title, or Excel's `sep=` line, may stand above it.
    text = text[header.start() :] if header else text.lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.DictReader(io.StringIO(text), delimiter=delimiter, strict=True)
    names = Counter(map(_column, table.fieldnames or ()))
    if doubled := [f.alias for f in AtlasTask.model_fields.values() if names[f.alias or ""] > 1]:
        raise csv.Error(f"more than one column is named {doubled[0]}")
    return [row for row in table if not all(map(_blank, row.values()))]


def _task(row: object, where: str) -> AtlasTask:
    if not isinstance(row, dict):
        raise ConfigError(f"{where} is not an object.")
    if not all(map(_blank, row.pop(None, ()))):
        raise ConfigError(f"{where} has more cells than the table has columns. Check quotes.")
    cells = {_column(k): v for k, v in row.items() if not _blank(v)}
    try:
        return AtlasTask.model_validate(cells)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "it is missing or empty" if first["type"] == "missing" else first["msg"]
        raise ConfigError(
            f"{where} has no usable {first['loc'][0]}: {problem.removeprefix('Value error, ')}. "
            "A task needs TASK, PROMPT, ENABLED_TOOLS and GTFA_CLAIMS, "
            "which a table names in one row."
        ) from None


def _column(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip()).upper()


def _blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _items(cell: object, *separators: str) -> object:
    """A list, from one in JSON or Python, or from text cut at the first separator that it has."""
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()).startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
        if _QUOTED_ITEM.match(text):  # Read as plain text, its items would become one.
            raise ValueError(f"{text!r:.100} is not a valid list. Check its quotes and spaces")
    separator = next((s for s in separators if re.search(s, text)), separators[-1])
    return [part for part in re.split(separator, text) if part.strip()]


def _task_file(path: Path) -> Path:
    if not path.exists():
        raise ConfigError(f"There is no {path}. Give a task file or a suite's folder.")
    if not path.is_dir():
        return path
    names = [f"tasks{suffix}" for suffix in SUFFIXES]
    found = [file for file in path.iterdir() if file.name.lower() in names]
    if len(found) != 1:
        raise ConfigError(f"{path} needs exactly one of {', '.join(names)}, and has {len(found)}.")
    return found[0]


@contextmanager
def suite_servers(path: Path) -> Iterator[list[MCP]]:
    """The servers of `mcp.json`, on a temporary `${input:workspace}` that `setup.sh` fills."""
    with tempfile.TemporaryDirectory(prefix="agent-runtime-eval-") as workspace:
        if (script := path / "setup.sh").is_file():
            _set_up(script.absolute(), workspace)
        config = path / "mcp.json"
        yield MCP.from_config(config, inputs={"workspace": workspace}) if config.is_file() else []


def _set_up(script: Path, workspace: str) -> None:
    try:
        # Decoded first, since `sh` would take the CR of a CRLF as part of a name or value.
        text = read_text(script, MAX_DATA)
        subprocess.run(
            ["sh", "-ec", 'eval "$(cat)"', script],
            cwd=workspace,
            input=text.encode(),
            capture_output=True,
            timeout=_SETUP_SECONDS,
            check=True,
        )
    except OSError as error:
        raise ConfigError(f"Cannot run {script}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{script} did not end in {_SETUP_SECONDS} s.") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-1000:]
        raise ConfigError(f"{script} failed with status {error.returncode}. {said}") from None

"""Reads task files, with each of the column encodings that MCP Atlas's own scripts accept."""

import ast
import csv
import io
import json
import logging
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agent_runtime.errors import ConfigError

log = logging.getLogger("agent_runtime")

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
MAX_BYTES = 2**30
_BULLET = r"(?m)^\s*(?:[-*•]|\d+[.)])\s+"


class Task(BaseModel):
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
        """Each with the score that a judge should give it for every claim."""
        both = (self.right_answer, 1.0), (self.wrong_answer, 0.0)
        return [(answer, score) for answer, score in both if answer]

    @field_validator("tools", mode="before")
    @classmethod
    def _names(cls, cell: object) -> object:
        items = _items(cell, ",")
        if not isinstance(items, list):
            return items
        return [item.get("name") if isinstance(item, dict) else item for item in items]

    @field_validator("claims", mode="before")
    @classmethod
    def _claims(cls, cell: object) -> object:
        return _items(cell, _BULLET, ";", r"\|\|", "\n")


def load_tasks(file: Path) -> list[Task]:
    if file.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"{file} is not a {', '.join(SUFFIXES)} file. Export it as one.")
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{file} is over {MAX_BYTES // 2**30} GiB. Split it.")
        rows = _rows(file.read_text(encoding="utf-8-sig"), file.suffix.lower())
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except (json.JSONDecodeError, csv.Error, RecursionError) as error:
        raise ConfigError(f"{file} cannot be parsed: {error}.") from None
    tasks = [_task(row, f"Task {number} of {file}") for number, row in enumerate(rows, 1)]
    if not tasks:
        raise ConfigError(f"{file} has no task.")
    [(name, times)] = Counter(task.name for task in tasks).most_common(1)
    if times > 1:
        raise ConfigError(f"{file} has {times} tasks named {name!r}. Rename or remove one.")
    return tasks


def _rows(text: str, suffix: str) -> list[Any]:
    if suffix == ".json":
        rows = json.loads(text)
        return rows if isinstance(rows, list) else [rows]
    if suffix == ".jsonl":
        return [_line(text, line) for line in re.finditer(r"\S.*", text)]
    csv.field_size_limit(MAX_BYTES)  # A row's TRAJECTORY can be far past the default.
    text = text.lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.DictReader(io.StringIO(text), delimiter=delimiter, strict=True)
    return [row for row in table if not all(map(_blank, row.values()))]


def _line(text: str, line: re.Match[str]) -> Any:
    try:
        return json.loads(line[0])
    except json.JSONDecodeError as error:
        raise json.JSONDecodeError(error.msg, text, line.start() + error.pos) from None


def _task(row: object, where: str) -> Task:
    if not isinstance(row, dict):
        raise ConfigError(f"{where} is not an object.")
    if not all(map(_blank, row.pop(None, ()))):
        raise ConfigError(f"{where} has more cells than the first line has names. Check quotes.")
    cells = {re.sub(r"\W+", "_", k.strip()).upper(): v for k, v in row.items() if not _blank(v)}
    try:
        return Task.model_validate(cells)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "it is missing or empty" if first["type"] == "missing" else first["msg"]
        raise ConfigError(
            f"{where} has no usable {first['loc'][0]}: {problem}. "
            "A task needs TASK, PROMPT, ENABLED_TOOLS and GTFA_CLAIMS, "
            "which a table names on its first line."
        ) from None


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
        log.warning("This is not a valid list, so it is read as text: %.100s", text)
    separator = next((s for s in separators if re.search(s, text)), separators[-1])
    return [part for part in re.split(separator, text) if part.strip()]

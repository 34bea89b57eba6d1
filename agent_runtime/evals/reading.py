"""Reads a data set's files. An error names the file, the line and the key."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from agent_runtime._utils.text import read_text
from agent_runtime.errors import ConfigError

T = TypeVar("T")


def read_json(file: Path, shape: type[T]) -> T:
    return _parse(TypeAdapter(shape), read_text(file), str(file))


def read_json_lines(file: Path, shape: type[T]) -> list[T]:
    adapter, lines = TypeAdapter(shape), enumerate(read_text(file).split("\n"), 1)
    return [_parse(adapter, line, f"{file}, line {n}") for n, line in lines if line.strip()]


def _parse(adapter: TypeAdapter[T], text: str, where: str) -> T:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise ConfigError(": ".join(filter(None, [where, key, fault["msg"]]))) from None

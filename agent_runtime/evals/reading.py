"""Reads and validates the files of every suite. An error names the file, the line and the key."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from agent_runtime._utils import text
from agent_runtime.errors import ConfigError

T = TypeVar("T")
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
MAX_SETTINGS, MAX_DATA = 1 << 20, 1 << 30


class Table(BaseModel):
    """The base of a file's schema. It takes a number where a string is expected."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


def read_text(file: Path, limit: int = MAX_SETTINGS) -> str:
    if file.is_file() and file.stat().st_size > limit:
        raise ConfigError(f"{file} is over {limit >> 20:,} MiB.")
    return text.read_text(file)


def read_data(file: Path, shape: type[T], context: object = None) -> T:
    """A JSON, TOML or YAML file, validated against `shape`."""
    if file.suffix.lower() == ".json":
        return _parse(json.loads, read_text(file, MAX_DATA), TypeAdapter(shape), file, context)
    load = tomllib.loads if file.suffix.lower() == ".toml" else yaml.safe_load
    return _parse(load, read_text(file), TypeAdapter(shape), file, context)


def read_json_lines(file: Path, shape: type[T]) -> list[T]:
    adapter, lines = TypeAdapter(shape), enumerate(read_text(file, MAX_DATA).split("\n"), 1)
    return [_parse(json.loads, s, adapter, f"{file}, line {n}") for n, s in lines if s.strip()]


def _parse(
    load: Callable[[str], Any],
    source: str,
    adapter: TypeAdapter[T],
    where: object,
    context: object = None,
) -> T:
    try:
        return adapter.validate_python(load(source), context=context)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the top level"
        fault = "It should hold keys and values" if first["type"] == "model_type" else first["msg"]
        raise ConfigError(f"{where}: {key}: {fault}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{where} cannot be parsed: {error}") from None

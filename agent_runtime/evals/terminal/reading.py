"""Reads a task's files. An error names the file and the key."""

import tomllib
from pathlib import Path
from typing import Annotated, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from agent_runtime._utils.text import decode_text
from agent_runtime.errors import ConfigError
from agent_runtime.evals.terminal.task import TaskError
from agent_runtime.sandbox.host import warn_once

T = TypeVar("T")
MAX_FILE = 1 << 20
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


def find(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case, as on the disk of a Mac or of Windows."""
    if (folder / name).is_file():
        return folder / name
    files = {file.name.lower(): file for file in sorted(folder.glob("*")) if file.is_file()}
    # The official harnesses pass over it too, and it may be a file for the agent to work on.
    if name not in files and (near := files.get(name.replace(".yaml", ".yml"))):
        warn_once(f"{near} is not read. If it is meant to be, rename it to {name}.")
    return files.get(name)


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_FILE:
            raise TaskError(f"{file} is over {MAX_FILE >> 20} MiB.")
        return decode_text(file.read_bytes(), file)
    except OSError as error:
        raise TaskError(f"Cannot read {file}: {error.strerror}.") from None
    except ConfigError as error:
        raise TaskError(str(error)) from None


def read_data(file: Path, shape: type[T], context: object = None) -> T:
    """A TOML or YAML file, checked against `shape`."""
    parse = tomllib.loads if file.suffix.lower() == ".toml" else yaml.safe_load
    try:
        return TypeAdapter(shape).validate_python(parse(read_text(file)), context=context)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the top level"
        fault = "It should hold keys and values" if first["type"] == "model_type" else first["msg"]
        raise TaskError(f"In {file}, {key}: {fault}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise TaskError(f"Cannot parse {file}: {error}") from None


def require(file: Path) -> Path:
    if not file.is_file():
        raise TaskError(f"The task has no {file}.")
    return file

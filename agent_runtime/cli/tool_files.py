"""Tools from the user's Python files."""

import hashlib
import inspect
import linecache
import symtable
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_runtime._utils.text import read_text
from agent_runtime.errors import ConfigError
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import Tool


def load_tools(path: Path) -> list[Any]:
    if not path.exists():
        raise ConfigError(
            f"{path} does not exist. --tools takes a Python file or a folder of them."
        )
    files = [path]
    if path.is_dir():
        files = sorted(
            f for f in path.iterdir() if f.suffix.lower() == ".py" and f.name[0] not in "._"
        )
    tools = [tool for file in files for tool in _load_file(file)]
    if not tools:
        raise ConfigError(
            f"{path} defines no public function. Define one, or list tools in __all__."
        )
    return tools


def _load_file(file: Path) -> list[Any]:
    """Its `__all__`, or else the public functions and tools that it defines itself."""
    # A name of its own, so that a file called `time.py` replaces no module.
    name = f"_agent_tools_{hashlib.sha256(bytes(file.resolve())).hexdigest()[:12]}"
    source, module = read_text(file), ModuleType(name)
    module.__file__, sys.modules[name] = str(file), module
    # For tracebacks and `inspect`, which would read the file as UTF-8.
    linecache.cache[str(file)] = (len(source), None, source.splitlines(keepends=True), str(file))
    sys.path.append(str(file.parent.resolve()))  # It may import its neighbours.
    try:
        exec(compile(source, file, "exec"), vars(module))
        if hasattr(module, "__all__"):
            return [getattr(module, public) for public in module.__all__]
        symbols = symtable.symtable(source, str(file), "exec").get_symbols()
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)
        ]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise ConfigError(f"Cannot load {place}: {type(error).__name__}: {error}") from None
    defined = [s.get_name() for s in symbols if s.is_assigned() and not s.is_imported()]
    values = [vars(module).get(public) for public in defined if not public.startswith("_")]
    return [
        value
        for value in values
        if isinstance(value, Tool | ToolSource)
        or (
            callable(value)
            and inspect.isfunction(inspect.unwrap(value))
            and value.__module__ == name
        )
    ]

"""Turns what a function returns into the text and images of its call's result.

Libraries print a shortened view of large values, so `str` is only the last resort. Their types
are recognised by their methods, which keeps them out of our dependencies.
"""

import base64
import dataclasses
import inspect
import io
import json
import math
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ToolError
from agent_runtime.messages import Image
from agent_runtime.tools.function import is_async
from agent_runtime.tools.tool import ToolOutput

MAX_ITEMS = 1_000_000
"""The most that an iterator may yield, since it may never end."""

# Methods that give all of a value's data: named tuples and SQLAlchemy rows, polars, pyarrow,
# scipy's sparse matrices, numpy and torch, and the usual name in other libraries.
_EXPORTS = ("_asdict", "to_dicts", "to_pylist", "as_py", "toarray", "tolist", "to_list", "to_dict")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


async def call_function(function: Callable[..., Any], arguments: dict[str, Any]) -> ToolOutput:
    """Run a tool's function, sync or async, and convert its result.

    A sync function's result is converted in the function's own thread, because a generator may
    block and a database cursor cannot be read from another thread.
    """

    def call() -> Any:
        value = function(**arguments)
        pending = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
        return value if pending else to_output(value)

    value = function(**arguments) if is_async(function) else await in_thread(call)
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, AsyncIterator):
        items = []
        async for item in value:
            items.append(item)
            if len(items) > MAX_ITEMS:
                break
        value = iter(items)
    return to_output(value)


def to_output(value: object) -> ToolOutput:
    """A string as it is, and anything else as JSON with all of its data, or else an error."""
    if isinstance(value, ToolOutput):
        return value
    converter = _Converter()
    try:
        data = "" if value is None else converter.convert(value)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    except RecursionError:
        cause = "it contains itself, or is nested too deeply"
    except Exception as error:  # A generator or a lazy query runs the user's code here.
        cause = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    else:
        images = tuple(converter.images)
        return ToolOutput("" if images and isinstance(data, str) else text, images)
    return ToolOutput("", error=f"The function did run, but its result cannot be read: {cause}")


class _Converter:
    """Makes JSON data of a value, and collects the images in it."""

    def __init__(self) -> None:
        self.images: list[Image] = []

    def convert(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, Enum):
            return self.convert(value.value)
        if isinstance(value, str | int):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            return _bytes_as_text(bytes(value))
        if type(value) in (list, tuple):
            return [self.convert(item) for item in value]
        if isinstance(value, Mapping):
            return self._record(list(value.keys()), list(value.values()))
        if image := _as_image(value):
            self.images.append(image)
            return f"[Image {len(self.images)}]"
        if _has(value, "__pydantic_serializer__"):
            return to_jsonable_python(
                value, bytes_mode="base64", inf_nan_mode="strings", fallback=self.convert
            )
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if _has(value, "iloc"):
            return self._pandas(value)
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if _has(value, "__array_interface__") and _has(value, "dtype"):
            if value.dtype.kind in "mM":  # `tolist` would give bare nanoseconds.
                return value.astype(str).tolist()
            if names := value.dtype.names:
                rows = value.tolist()
                return self._rows(names, rows) if value.ndim else self._record(names, rows)
        if _has(value, "collect_schema") and _has(value, "collect"):  # A polars LazyFrame.
            return self.convert(value.collect())
        if _has(value, "fetchone") and _has(value, "description"):  # A DB-API cursor.
            if value.description is None:
                return {"rowcount": value.rowcount}
            names = [column[0] for column in value.description]
            return self._rows(names, _bounded(iter(value.fetchone, None)))
        if _has(value, "get_payload"):  # An email, whose keys are only its headers.
            return value.as_string()
        if _has(value, "raise_for_status") and _has(value, "content"):  # requests and httpx.
            return {"status_code": value.status_code, "content": self.convert(_body(value))}
        # As sqlite3.Row.
        if all(_has(value, name) for name in ("keys", "__getitem__", "__iter__")):
            names = list(value.keys())
            by_position = isinstance(value, Sequence)
            return self._record(names, list(value) if by_position else [value[n] for n in names])
        if _has(value, "_fields") and _has(value, "__iter__"):
            return self._record(value._fields, value)
        if (names := _field_names(value)) is not None:
            return self._record(names, [getattr(value, name) for name in names])
        if export := next((name for name in _EXPORTS if _has(value, name)), None):
            return self.convert(getattr(value, export)())
        if _has(value, "readable"):  # A file.
            return self.convert(value.getvalue() if _has(value, "getvalue") else value.read())
        # An iterable with text of its own is that text, but a query's text is only its SQL.
        if _has(value, "__iter__") and (not _has_str(value) or _has(value, "filter")):
            return [self.convert(item) for item in _bounded(value)]
        if _has(value, "nanosecond") and value.nanosecond:  # A pandas Timestamp.
            return value.isoformat()
        try:
            return to_jsonable_python(value)  # Dates, decimals, paths, UUIDs and the like.
        except PydanticSerializationError:
            return _own_text(value)

    def _record(self, labels: Sequence[Any], values: Sequence[Any]) -> Any:
        """An object, or pairs where a label repeats, as the columns of a join can."""
        keys = [self.convert(label) for label in labels]
        names = [k if isinstance(k, str) else json.dumps(k, ensure_ascii=False) for k in keys]
        items = [self.convert(value) for value in values]
        record = dict(zip(names, items, strict=True))
        return record if len(record) == len(items) else list(zip(keys, items, strict=True))

    def _rows(self, labels: Sequence[Any], rows: Iterable[Any]) -> list[Any]:
        return [
            self._record(labels, row) if type(row) in (tuple, list) else self.convert(row)
            for row in rows
        ]

    def _pandas(self, value: Any) -> Any:
        index = value.index
        named = any(name is not None for name in index.names)
        numbered = not named and list(index) == list(range(len(index)))
        if value.ndim == 1 and not named:
            cells = value.astype(object).where(value.notna(), None).tolist()
            data = self.convert(cells) if numbered else self._record(list(index), cells)
            return {value.name: data} if isinstance(value.name, str) else data
        if value.ndim == 1:
            value = value.to_frame("value" if value.name is None else value.name)
        if not len(value):
            return {"columns": self.convert(list(value.columns)), "rows": []}
        if not numbered:
            value = value.reset_index(allow_duplicates=True)
        cells = value.astype(object).where(value.notna().to_numpy(), None)
        return self._rows(list(value.columns), cells.itertuples(index=False, name=None))


def _has(value: object, attribute: str) -> bool:
    """Asks the type, since tables and proxies answer to any name."""
    return hasattr(type(value), attribute)


def _has_str(value: object) -> bool:
    return type(value).__str__ is not object.__str__


def _body(response: Any) -> str | bytes:
    is_text = re.search("text/|json|xml|charset", response.headers.get("content-type", ""))
    return response.text if is_text else response.content  # type: ignore[no-any-return]


def _bounded(values: Iterable[Any]) -> list[Any]:
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ToolError(f"it yields over {MAX_ITEMS:,} items.")
    return items


def _field_names(value: Any) -> list[str] | None:
    """The fields of a dataclass, an attrs class, a namespace or an ORM's model."""
    if _has(value, "__mapper__"):  # SQLAlchemy. Relations are left out: each would be a query.
        return [column.key for column in value.__mapper__.column_attrs]
    if _has(value, "_meta") and hasattr(value._meta, "concrete_fields"):  # Django.
        return [field.attname for field in value._meta.concrete_fields]
    if _has(value, "__dataclass_fields__"):
        return [field.name for field in dataclasses.fields(value)]
    if _has(value, "__attrs_attrs__"):
        return [field.name for field in value.__attrs_attrs__]
    if _has(value, "n_sequence_fields"):  # As the results of os.stat and time.localtime.
        return [n for n, field in vars(type(value)).items() if inspect.ismemberdescriptor(field)]
    return list(vars(value)) if isinstance(value, SimpleNamespace) else None


def _as_image(value: Any) -> Image | None:
    if isinstance(value, Image):
        return value
    data = io.BytesIO()
    if _has(value, "getbands"):  # Pillow.
        fits = value.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
        (value if fits else value.convert("RGBA")).save(data, "PNG")
    elif _has(value, "savefig"):  # Matplotlib.
        value.savefig(data, format="png")
    else:
        return None
    return Image(data.getvalue())


def _bytes_as_text(data: bytes) -> str:
    """UTF-8 text, such as a program's output, as itself. Anything else in base64."""
    try:
        if not _CONTROL.search(text := data.decode()):
            return text
    except UnicodeDecodeError:
        pass
    return base64.urlsafe_b64encode(data).decode()


def _own_text(value: object) -> str:
    """The text that the value's class gives it, unless that only names or abbreviates it."""
    text = str(value)
    abbreviated = not _has_str(value) and (text.startswith("<") or "..." in text)
    if abbreviated or _ADDRESS.search(text):
        raise ToolError(
            f"a value of type {type(value).__name__} has no form as text or JSON. The function "
            "should return its data as a string, a list, a dict or a dataclass."
        )
    return text

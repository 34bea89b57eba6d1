"""Typed Python functions as tools."""

import functools
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints, overload

import docstring_parser
import pydantic
from docstring_parser.attrdoc import add_attribute_docstrings
from pydantic.json_schema import GenerateJsonSchema

from agent_runtime.errors import ToolDefinitionError, ToolError
from agent_runtime.messages import Schema
from agent_runtime.run_context import current_run
from agent_runtime.tools.docstrings import join_descriptions, split_docstring
from agent_runtime.tools.schema import inline_references
from agent_runtime.tools.source import ToolSource
from agent_runtime.tools.tool import DEFAULT_TIMEOUT, Tool

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class _FromCaller:
    """Marks the parameter that takes a run's `context`."""


Context: TypeAlias = Annotated[T, _FromCaller]
"""A parameter typed `Context` or `Context[User]` gets the run's `context`, unseen by the model."""

_OPTIONS = "__agent_runtime_tool__"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    timeout: float | None = ...,
    sequential: bool = ...,
    needs_approval: bool = ...,
    pinned: bool = ...,
    read_only: bool = ...,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    sequential: bool = False,
    needs_approval: bool = False,
    pinned: bool = False,
    read_only: bool = False,
) -> F | Callable[[F], F]:
    """Set the options of the `Tool` that a function or method becomes."""
    options = {
        "name": name,
        "timeout": timeout,
        "sequential": sequential,
        "needs_approval": needs_approval,
        "pinned": pinned,
        "read_only": read_only,
    }

    def mark(target: F) -> F:
        # A wrapper, so that one function can serve as several tools with different options.
        marked = _wrap(target, target)
        setattr(marked, _OPTIONS, options)
        return functools.wraps(target, updated=())(marked)  # type: ignore[return-value]

    return mark if function is None else mark(function)


def as_tool(function: Tool | Callable[..., Any]) -> Tool:
    """Describe `function` from its signature and docstring. A `Tool` is returned as it is."""
    if isinstance(function, Tool):
        return function
    if not callable(function):
        raise ToolDefinitionError(
            f"{function!r} is not a tool. Pass a typed function, a Tool, an MCP or a Sandbox."
        )
    if isinstance(function, type) and issubclass(function, ToolSource):
        raise ToolDefinitionError(f"Write {function.__name__}(...) in tools, not the class itself.")
    inner, bound, options = _unwrap(function)
    name = options.pop("name", None) or getattr(inner, "__name__", type(inner).__name__)
    try:
        signature = _Signature(function, inner, bound)
        description, texts = split_docstring(_docstring(inner), inspect.signature(inner).parameters)
    except (ValueError, TypeError, NameError, pydantic.PydanticUserError) as error:
        cause = str(error).split("\n")[0].split(". Set `arbitrary")[0]
        raise ToolDefinitionError(
            f"`{name}` cannot be a tool: {cause}. Give it named parameters with types that JSON "
            "can hold: str, int, float, bool, list, dict, Literal, an enum, a dataclass or a "
            "pydantic model."
        ) from None
    _describe_properties(signature.schema, texts)
    return Tool(name, description, signature.schema, _wrap(function, signature.call), **options)


def _docstring(function: Any) -> str:
    """A callable object is described by its class and by its `__call__`."""
    method = type(function).__call__
    own = inspect.cleandoc(method.__doc__ or "") if inspect.isfunction(method) else None
    return join_descriptions(inspect.getdoc(function), own)


def _describe_properties(schema: Schema, texts: dict[str, str]) -> None:
    for name, part in schema.get("properties", {}).items():
        if texts.get(name):
            part["description"] = join_descriptions(texts[name], part.get("description"))


def _unwrap(function: Any) -> tuple[Any, set[str], dict[str, Any]]:
    """The function inside any partials, the keywords that they bind, and its `@tool` options."""
    bound: set[str] = set()
    options = None
    while True:
        options = options or getattr(function, _OPTIONS, None)
        under = inspect.unwrap(function)
        if isinstance(under, functools.partial):
            bound |= under.keywords.keys()
            function = under.func
        else:
            options = options or getattr(type(under).__call__, _OPTIONS, {})
            return function if inspect.isroutine(under) else under, bound, dict(options)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def _wrap(like: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    """A new function that runs `call`, and is async if `like` is."""

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return asynchronous if is_async(like) else lambda *args, **kwargs: call(*args, **kwargs)


class _SchemaGenerator(GenerateJsonSchema):
    """Adds the docstrings of nested classes, and omits titles, which only repeat the names."""

    def model_schema(self, schema: Any) -> Schema:
        return self._documented(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._documented(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._documented(super().typed_dict_schema(schema), schema.get("cls"))

    def _documented(self, schema: Schema, cls: Any) -> Schema:
        if cls is None or cls.__module__ == __name__:  # The model that holds the arguments.
            return schema
        docstring = inspect.cleandoc(cls.__doc__ or "")
        if docstring.startswith(f"{cls.__name__}("):  # What `dataclass` writes itself.
            docstring = ""
        description, texts = split_docstring(docstring, schema.get("properties", ()))
        if schema.get("description", docstring) == docstring:
            schema.pop("description", None)
            if description:
                schema["description"] = description
        _describe_properties(schema, texts)
        below_fields = docstring_parser.Docstring()
        with suppress(OSError, TypeError, SyntaxError):  # The source may be out of reach.
            add_attribute_docstrings(cls, below_fields)
        _describe_properties(schema, {p.arg_name: p.description or "" for p in below_fields.params})
        return schema

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


class _Signature:
    """Turns JSON arguments into a call of a function."""

    def __init__(
        self, function: Callable[..., Any], inner: Callable[..., Any], bound: set[str]
    ) -> None:
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("it yields its result, and must return it")
        self._function = function
        # What a partial has bound is the caller's choice, and may be a secret.
        parameters = inspect.signature(function).parameters
        self._parameters = [p for p in parameters.values() if p.name not in bound]
        hints = _hints(inner, self._parameters)
        self._from_caller = {name for name, hint in hints.items() if _is_context(hint)}
        fields: dict[str, Any] = {}
        for position, parameter in enumerate(self._parameters):
            name = parameter.name
            if name not in self._from_caller:
                # Aliases free the names that pydantic keeps for itself, such as `json` and `copy`.
                field = pydantic.Field(alias=name)
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{position}"] = (Annotated[hints[name], field], default)
        self._model = pydantic.create_model("Arguments", **fields)
        schema = self._model.model_json_schema(schema_generator=_SchemaGenerator)
        for part in (schema, *schema.get("$defs", {}).values()):
            part.pop("title", None)
        self.schema = {"type": "object", **inline_references(schema)}

    def call(self, /, **arguments: Any) -> Any:
        try:
            values = self._model.model_validate_json(json.dumps(arguments))
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from None
        positional, named = [], {}
        for position, parameter in enumerate(self._parameters):
            if parameter.name in self._from_caller:
                run = current_run.get(None)
                value = run.context if run else None
            elif _has_plain_default(parameter) and parameter.name not in arguments:
                value = parameter.default  # The object itself: pydantic would hand over a copy.
            else:
                value = getattr(values, f"p{position}")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return self._function(*positional, **named)


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return default is not parameter.empty and not isinstance(default, pydantic.fields.FieldInfo)


def _hints(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """The types of `parameters` alone: an unresolvable return type does no harm."""
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"it takes `{str(parameter).split(':')[0]}`")
        if parameter.annotation is parameter.empty:
            raise TypeError(f"its parameter `{parameter.name}` has no type")
    holder = type("Hints", (), {"__annotations__": {p.name: p.annotation for p in parameters}})
    module = inspect.getmodule(function)
    names = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})
    return get_type_hints(holder, names, include_extras=True)


def _is_context(hint: Any) -> bool:
    return any(part is _FromCaller or _is_context(part) for part in get_args(hint))

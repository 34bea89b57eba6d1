"""Errors that say what happened and what to do next. The command prints them with no traceback."""

from collections.abc import Sequence
from typing import Any


class AgentRuntimeError(Exception):
    """The base of every error that this package raises on purpose."""


class ConfigError(AgentRuntimeError, ValueError):
    """An option or a configuration file cannot be used."""


class ModelError(AgentRuntimeError):
    """A model cannot be found, loaded or run."""

    calls: Sequence[Any] = ()
    """The calls that the run had made before the error, with their results."""


class ContextOverflow(ModelError):
    """A request cannot fit the model's context."""


class Overloaded(ModelError):
    """The model's queue is full. Try again later."""


class ToolDefinitionError(AgentRuntimeError, ValueError):
    """A function or a schema cannot become a tool."""


class ToolError(AgentRuntimeError):
    """Raise it in a tool to give the model this message, as it is, as the call's error."""


class Refusal(AgentRuntimeError):
    """Raise it in a hook to refuse a turn, a call or an answer. The message gives the reason."""


class MCPError(AgentRuntimeError):
    """An MCP server cannot be started or reached."""


class SandboxError(AgentRuntimeError):
    """A sandbox cannot be started or reached."""


class StoreError(AgentRuntimeError):
    """Stored conversations cannot be read or written."""


class ConversationBusy(AgentRuntimeError):
    """Another run is using the conversation."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message or "This conversation is in use by another run. Wait for it to end."
        )


def cause_of(error: BaseException) -> str:
    """The start of a library's message, on one line, to quote in one of ours."""
    return " ".join(str(error).split())[:200] or type(error).__name__

"""What a tool is, and what it can know about the call that it serves."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agent_runtime.messages import Image, ToolDefinition

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True, eq=False)
class Tool(ToolDefinition):
    """A function that the model may call.

    `parameters` is a JSON Schema of an object, and `function` takes its properties as keyword
    arguments, sync or async. A `sequential` tool runs its calls of one turn in order. One that
    `needs_approval` waits for the agent's `approve`; with `None`, it waits only if the agent has
    one. A `pinned` tool is always in the prompt. A `read_only` tool changes nothing.
    `timeout=None` leaves the time limit to the function.

    Tools that share state, such as one MCP server's, share a `lane`. Within a turn, a call starts
    only after the earlier calls of its lane have ended, except that `read_only` calls overlap one
    another.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    timeout: float | None = DEFAULT_TIMEOUT
    sequential: bool = False
    needs_approval: bool | None = False
    pinned: bool = False
    read_only: bool = False
    lane: Hashable | None = None

    # Tools compare by identity, since two with one definition can do different things.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


@dataclass(frozen=True)
class ToolOutput:
    """Return it from a tool to attach images, or to report an error along with output."""

    text: str
    images: tuple[Image, ...] = ()
    error: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not isinstance(self.error, str | None):
            raise TypeError("A ToolOutput's text and error must be strings.")

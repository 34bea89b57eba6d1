"""What a tool is, and what it can know about the call that it serves."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agent_runtime.messages import Image

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True, eq=False)
class Tool:
    """A function that the model may call.

    `parameters` is a JSON Schema of an object, and `function` takes its properties as keyword
    arguments, sync or async. A `sequential` tool runs its calls of one turn in order. One that
    `needs_approval` waits for the agent's `approve`. A `pinned` tool is always in the prompt.
    `timeout=None` leaves the time limit to the function.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    function: Callable[..., Any]
    _: KW_ONLY
    timeout: float | None = DEFAULT_TIMEOUT
    sequential: bool = False
    needs_approval: bool = False
    pinned: bool = False


@dataclass(frozen=True)
class ToolOutput:
    """Return it from a tool to attach images, or to report an error along with output."""

    text: str
    images: tuple[Image, ...] = ()
    error: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not isinstance(self.error, str | None):
            raise TypeError("A ToolOutput's text and error must be strings.")


@dataclass(frozen=True)
class CallScope:
    """Where a call belongs."""

    session: str
    """Shared by the runs of one conversation. A run without a conversation has its own."""
    turn: str
    """Shared by the calls of one model turn, which start in the order emitted."""
    context: object = None


current_call: ContextVar[CallScope] = ContextVar("current_call")

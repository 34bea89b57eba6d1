"""Tool-using agents on a model that you host."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_runtime.errors import AgentRuntimeError as AgentRuntimeError
else:
    # Names load on first use, so that importing the package costs milliseconds.
    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


_HOMES = {
    "AgentRuntimeError": "errors",
    "MCP": "tools.mcp",
    "Sandbox": "sandbox",
    "Tool": "tools.tool",
    "ToolIndex": "tools.index",
}
__all__ = sorted(_HOMES)

"""Tool-using agents on a model that you host."""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "agent": ("Agent",),
    "run.budget": ("Budget",),
    "conversation.conversation": ("Conversation",),
    "conversation.store": ("Conversations",),
    "errors": (
        "AgentRuntimeError",
        "ConfigError",
        "ContextOverflow",
        "ConversationBusy",
        "MCPError",
        "ModelError",
        "Overloaded",
        "Refusal",
        "SandboxError",
        "StoreError",
        "ToolDefinitionError",
        "ToolError",
    ),
    "events": ("Event",),
    "_utils.files": ("Files",),
    "messages": ("Call", "Image", "Result", "Usage"),
    "models.load": ("load_model",),
    "models.prices": ("Prices",),
    "models.profile": ("ModelProfile",),
    "models.router": ("Router",),
    "run.hooks": ("Hook",),
    "run_context": ("RunContext",),
    "serve": ("aserve_mcp", "serve_mcp"),
    "sandbox": ("Sandbox",),
    "tools.function": ("Context", "tool"),
    "tools.index": ("ToolIndex",),
    "tools.mcp": ("MCP",),
    "tools.tool": ("Tool", "ToolOutput"),
}

if TYPE_CHECKING:
    from agent_runtime._utils.files import Files
    from agent_runtime.agent import Agent
    from agent_runtime.conversation.conversation import Conversation
    from agent_runtime.conversation.store import Conversations
    from agent_runtime.errors import (
        AgentRuntimeError,
        ConfigError,
        ContextOverflow,
        ConversationBusy,
        MCPError,
        ModelError,
        Overloaded,
        Refusal,
        SandboxError,
        StoreError,
        ToolDefinitionError,
        ToolError,
    )
    from agent_runtime.events import Event
    from agent_runtime.messages import Call, Image, Result, Usage
    from agent_runtime.models.load import load_model
    from agent_runtime.models.prices import Prices
    from agent_runtime.models.profile import ModelProfile
    from agent_runtime.models.router import Router
    from agent_runtime.run.budget import Budget
    from agent_runtime.run.hooks import Hook
    from agent_runtime.run_context import RunContext
    from agent_runtime.sandbox import Sandbox
    from agent_runtime.serve import aserve_mcp, serve_mcp
    from agent_runtime.tools.function import Context, tool
    from agent_runtime.tools.index import ToolIndex
    from agent_runtime.tools.mcp import MCP
    from agent_runtime.tools.tool import Tool, ToolOutput
else:
    # Names load on first use, so that importing the package costs milliseconds.
    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "MCP",
    "Agent",
    "AgentRuntimeError",
    "Budget",
    "Call",
    "ConfigError",
    "Context",
    "ContextOverflow",
    "Conversation",
    "ConversationBusy",
    "Conversations",
    "Event",
    "Files",
    "Hook",
    "Image",
    "MCPError",
    "ModelError",
    "ModelProfile",
    "Overloaded",
    "Prices",
    "Refusal",
    "Result",
    "Router",
    "RunContext",
    "Sandbox",
    "SandboxError",
    "StoreError",
    "Tool",
    "ToolDefinitionError",
    "ToolError",
    "ToolIndex",
    "ToolOutput",
    "Usage",
    "aserve_mcp",
    "load_model",
    "serve_mcp",
    "tool",
]

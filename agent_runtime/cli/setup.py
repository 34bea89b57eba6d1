"""Turns the shared flags into tools, a model and an agent."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_runtime.agent import Agent
from agent_runtime.cli.tool_files import load_tools
from agent_runtime.models.load import is_url, load_model
from agent_runtime.run.budget import Budget
from agent_runtime.run.resources import ModelSource
from agent_runtime.run_context import Approver
from agent_runtime.tools.mcp import MCP
from agent_runtime.tools.registry import ToolLike

if TYPE_CHECKING:
    from agent_runtime.models.local.model import LocalModel
    from agent_runtime.models.remote.model import ServerModel

API_KEY = "AGENT_RUNTIME_API_KEY"


def agent_from(
    args: Namespace,
    ask: Approver | None = None,
    *,
    model: ModelSource = None,
    tools: "ToolLike | None" = None,
) -> Agent:
    """Its model loads when it opens. `model` and `tools` take the place of their flags."""
    return Agent(
        model or (lambda: model_from(args)),
        tools_from(args) if tools is None else tools,
        instructions=args.instructions,
        tool_choice=args.tool_choice,
        max_steps=args.max_steps,
        max_tools=args.max_tools,
        embedder=args.embedder,
        context_tokens=args.context_tokens,
        budget=Budget(tokens=args.budget_tokens, seconds=args.budget_seconds),
        approve=(lambda call: True) if args.yes else ask,
    )


def tools_from(args: Namespace) -> list[Any]:
    tools: list[Any] = [load_tools(Path(path)) for path in args.tools]
    tools += [MCP.from_config(path) for path in args.mcp]
    if args.sandbox:
        from agent_runtime.sandbox import Sandbox

        tools.append(Sandbox())
    return tools


def model_from(args: Namespace, key: str = API_KEY) -> "LocalModel | ServerModel":
    """`key` names the variable that holds a server's key."""
    return load_model(
        args.model,
        api_key=os.environ.get(key) if is_url(args.model) else None,
        served_name=args.served_name,
        context_limit=args.context_limit,
        takes=args.takes,
        device=args.device,
        quantize=None if args.quantize == "none" else args.quantize,
        dialect=args.dialect,
        temperature=args.temperature,
        seed=args.seed,
        think=args.think,
        drafts=not args.no_drafts,
        prefix_cache=not args.no_prefix_cache,
        draft_model=args.draft_model,
    )

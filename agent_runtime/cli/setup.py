"""Turns the shared flags into tools and a model."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_runtime.cli.tool_files import load_tools
from agent_runtime.models.load import load_model
from agent_runtime.tools.mcp import MCP

if TYPE_CHECKING:
    from agent_runtime.models.local import LocalModel


def tools_from(args: Namespace) -> list[Any]:
    tools: list[Any] = [load_tools(Path(path)) for path in args.tools]
    tools += [MCP.from_config(path) for path in args.mcp]
    if args.sandbox:
        from agent_runtime.sandbox import Sandbox

        tools.append(Sandbox())
    return tools


def model_from(args: Namespace) -> "LocalModel":
    return load_model(
        args.model,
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

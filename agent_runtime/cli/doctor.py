"""`agent-runtime doctor`."""

import asyncio
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent_runtime.cli.setup import model_from
from agent_runtime.cli.terminal import Terminal, counted
from agent_runtime.cli.tool_files import load_tools
from agent_runtime.errors import AgentRuntimeError, SandboxError
from agent_runtime.messages import Prompt, ToolDefinition, UserMessage
from agent_runtime.models.model import GenerationParams
from agent_runtime.models.remote.model import ServerModel
from agent_runtime.sandbox import Sandbox, diagnose
from agent_runtime.tools.mcp import MCP
from agent_runtime.tools.registry import ToolLike, ToolRegistry


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    message: str


def main(args: Namespace, terminal: Terminal) -> int:
    checks = [_check("sandbox", _sandbox)]
    for path in args.tools:
        checks.append(_check(path, lambda: _count(load_tools(Path(path)))))  # noqa: B023
    for path in args.mcp:
        try:
            servers = MCP.from_config(path, required=True)
        except AgentRuntimeError as error:
            checks.append(Check(path, False, str(error)))
        else:
            checks += [_check(f"MCP server {s.name}", partial(_count, s)) for s in servers]
    checks += _model(args)
    if terminal.as_json:
        terminal.json(checks)
    else:
        terminal.answer(
            "\n".join(f"{'ok  ' if c.ok else 'FAIL'} {c.name}: {c.message}" for c in checks)
        )
    return 0 if all(check.ok for check in checks) else 1


def _check(name: str, examine: Callable[[], str]) -> Check:
    try:
        return Check(name, True, examine())
    except AgentRuntimeError as error:
        return Check(name, False, str(error))


def _sandbox() -> str:
    with Sandbox() as box:
        if (ran := box.python("6 * 7")).text.strip() != "42":
            raise SandboxError(
                f"Python does not run in it: {ran.text[:200]} Use an image with Python."
            )
    return diagnose().message


def _count(tools: ToolLike) -> str:
    return counted(len(ToolRegistry(tools).snapshot()), "tool")


def _model(args: Namespace) -> list[Check]:
    try:
        model = model_from(args)
    except AgentRuntimeError as error:
        return [Check("model", False, str(error))]
    if isinstance(model, ServerModel):
        return [Check("model", True, _served(model)), _check("server", partial(_answers, model))]
    device = model.engine.runner.model.device
    kernel = f"{model.kernel} on {device}, which agrees with the stock model"
    if device.type == "cpu" and args.quantize != "none" and model.kernel not in ("int8", "int4"):
        kernel += ". It is not the fastest: int8 needs x86-64 with VNNI, and torch with oneDNN"
    described = f"{model.dialect.name} dialect, context of {model.context_limit:,} tokens"
    return [Check("model", True, described), Check("kernel", True, kernel)]


def _served(model: ServerModel) -> str:
    kind = "an OpenAI-compatible server" if model.server.kind == "other" else model.server.kind
    calls = f"{model.dialect.name} dialect" if model.dialect else "the server's own tool calls"
    reads = ", ".join(["text", *sorted(model.takes)])
    return f"{model.name} on {kind}, {calls}, context of {model.context_limit:,} tokens, {reads}"


def _answers(model: ServerModel) -> str:
    """A server may list its models with no key, or be started with no support for tools."""
    tools = (ToolDefinition("ping", "Check the line.", {"type": "object", "properties": {}}),)
    prompt = Prompt("", tools, (UserMessage("Hello."),))
    asyncio.run(model.generate(prompt, GenerationParams(tools, max_tokens=1), lambda _: None))
    return f"{model.url} answers a request with tools"

"""`agent-runtime doctor`."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import agent_runtime
from agent_runtime.cli import setup
from agent_runtime.cli.setup import MODEL, TOOLS, Args, command
from agent_runtime.cli.terminal import Terminal, counted
from agent_runtime.errors import AgentRuntimeError, SandboxError

if TYPE_CHECKING:
    from agent_runtime.models.remote.model import ServerModel
    from agent_runtime.tools.registry import ToolLike


@dataclass(frozen=True)
class Check:
    """The result of one check. A failure's message says how to mend it."""

    name: str
    ok: bool
    message: str


@command(TOOLS, MODEL)
def doctor(args: Args, terminal: Terminal) -> int:
    """Check the tool files, MCP servers, sandbox and model."""
    checks = []
    show = terminal.note if args.json else terminal.answer
    for check in _checks(args, terminal):
        checks.append(check)
        show(f"{'ok  ' if check.ok else 'FAIL'} {check.name}: {check.message}")
    if args.json:
        terminal.json(checks)
    return 0 if all(check.ok for check in checks) else 1


def _checks(args: Args, terminal: Terminal) -> Iterator[Check]:
    """Run the checks one by one, the quickest first."""
    for path in args.tools:
        yield _check(path, partial(_tool_file, path))
    for path in args.mcp:
        try:
            servers = agent_runtime.MCP.from_config(path, required=True)
        except AgentRuntimeError as error:
            yield Check(path, False, str(error))
        else:
            yield from (_check(f"MCP server {s.name}", partial(_count, s)) for s in servers)
    terminal.note("Starting a sandbox. The first start installs its packages, which takes minutes.")
    yield _check("sandbox", _sandbox)
    try:
        yield from _model(args)
    except AgentRuntimeError as error:
        yield Check("model", False, str(error))


def _check(name: str, examine: Callable[[], str]) -> Check:
    try:
        return Check(name, True, examine())
    except AgentRuntimeError as error:
        return Check(name, False, str(error))


def _tool_file(path: str) -> str:
    from agent_runtime.cli.tool_files import load_tools

    return _count(load_tools(Path(path)))


def _count(tools: "ToolLike") -> str:
    from agent_runtime.tools.registry import ToolRegistry

    return counted(len(ToolRegistry(tools).snapshot()), "tool")


def _sandbox() -> str:
    from agent_runtime.sandbox import Sandbox, diagnose

    # Hide the installer's progress. If it fails, the error quotes its last lines.
    with redirect_stderr(io.StringIO()), Sandbox() as box:
        if (ran := box.python("6 * 7")).text.strip() != "42":
            raise SandboxError(
                f"Python does not run in it: {ran.text[:200]} Use an image with Python."
            )
    return diagnose().message


def _model(args: Args) -> Iterator[Check]:
    from agent_runtime.models.remote.model import ServerModel

    model = setup.model_from(args)
    context = f"context of {model.context_limit:,} tokens"
    if isinstance(model, ServerModel):
        kind = model.server.kind
        calls = f"{model.dialect.name} dialect" if model.dialect else "the server's own tool calls"
        reads = ", ".join(["text", *sorted(model.takes)])
        yield Check("model", True, f"{model.name} on {kind}, {calls}, {context}, {reads}")
        yield _check("server", partial(_answers, model))
        return
    yield Check("model", True, f"{model.dialect.name} dialect, {context}")
    device = model.engine.runner.model.device
    kernel = f"{model.kernel} on {device}, which agrees with the stock model"
    if device.type == "cpu" and args.quantize != "none" and model.kernel not in ("int8", "int4"):
        kernel += ". It is not the fastest: int8 needs x86-64 with VNNI, and torch with oneDNN"
    yield Check("kernel", True, kernel)


def _answers(model: "ServerModel") -> str:
    """Send a real request, since a server that lists its models may still refuse a key or tools."""
    import asyncio

    from agent_runtime.messages import Prompt, ToolDefinition, UserMessage
    from agent_runtime.models.model import GenerationParams

    tools = (ToolDefinition("ping", "Check the line.", {"type": "object", "properties": {}}),)
    prompt = Prompt("", tools, (UserMessage("Hello."),))
    asyncio.run(model.generate(prompt, GenerationParams(tools, max_tokens=1), lambda _: None))
    return f"{model.url} answers a request with tools"

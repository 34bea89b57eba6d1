"""What the commands share: their base class, common flags, and the objects built from those."""

import atexit
import gc
import math
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click
from click import Choice, Option

from agent_runtime.cli.terminal import Terminal, escape_controls

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.messages import Prompt
    from agent_runtime.models.load import ModelSource
    from agent_runtime.models.local.model import LocalModel
    from agent_runtime.models.remote.model import ServerModel
    from agent_runtime.run_context import Approver, RunContext
    from agent_runtime.tools.registry import ToolLike

API_KEY = "AGENT_RUNTIME_API_KEY"
Args = SimpleNamespace
"""A command's arguments and flags, by name."""


class Command(click.Command):
    """A command whose function takes `(args, terminal)` and may return an exit status."""

    allow_extra_args = True  # So that `parse_args` can give better advice than click's.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A request such as "-5 plus 3" is text, though click would read it as flags.
        valued = {o for p in self.params if isinstance(p, Option) and not p.is_flag for o in p.opts}
        for n, word in enumerate(args):
            if (
                re.match(r"-[^=]*\s", word)
                and "--" not in args
                and valued.isdisjoint(args[n - 1 : n])
            ):
                args = [*args[:n], *args[n + 1 :], "--", word]
                break
        if extra := super().parse_args(ctx, args):
            ctx.fail(f"Extra arguments: {' '.join(extra)}. Put text of several words in quotes.")
        return extra

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        args = Args(**{k: list(v) if isinstance(v, tuple) else v for k, v in ctx.params.items()})
        if ctx.params.get("tools") == ():
            # Skip Python's last garbage collection, which takes over a second with torch loaded.
            # A user's tool file may need it to close its files, so only when there is none.
            atexit.register(gc.freeze)
            atexit.register(gc.collect)
        # Whatever tools print goes to stderr, so that stdout holds only the answer.
        with Terminal(sys.stdout, as_json=args.json) as terminal, redirect_stdout(sys.stderr):
            return self.callback(args, terminal)


def command(*shared: list[Option], name: str | None = None) -> Callable[[Any], Command]:
    """Make a `Command` that also takes `--json` and these groups of flags."""

    def decorate(function: Any) -> Command:
        made = click.command(name, cls=Command)(function)
        made.params += [option for group in shared for option in group]
        made.params.append(flag("--json", "Print JSON.", is_flag=True))
        return made

    return decorate


def flag(name: str, help: str, **settings: Any) -> Option:
    return Option(name.split(), help=help, **settings)


def positive(text: str | int) -> int:
    if not str(text).isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def number(text: str | float) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(f"{text!r} is not a number above 0")
    return float(text)


MODEL = [
    flag(
        "--model",
        "A Hugging Face id, a folder or a server's URL. "
        "[default: $AGENT_RUNTIME_MODEL, or Qwen/Qwen3.5-2B]",
    ),
    flag("--served-name", "The model's name on a server that has several."),
    flag("--context-limit", "A server's context, if it does not report it.", type=positive),
    flag("--takes", "Media that a server reads.", type=Choice(["image", "audio"]), multiple=True),
    flag("--embedder", "The embedding model that finds tools and passages."),
    flag("--device", "cpu, cuda, cuda:N or mps. [default: the best present]"),
    flag(
        "--quantize",
        "The weights' format.",
        type=Choice(["auto", "int8", "int4", "none"], case_sensitive=False),
        default="auto",
    ),
    flag("--dialect", "The call format. [default: read from the chat template]"),
    flag("--temperature", "0 always takes the likeliest token.", default=0.0),
    flag("--seed", "Makes sampling repeatable.", type=int),
    flag("--think", "Let a reasoning model think before each turn.", is_flag=True),
    flag("--draft-model", "A smaller model of the same family, for speculative decoding."),
    flag("--no-drafts", "Turn speculative decoding off.", is_flag=True),
    flag("--no-prefix-cache", "Prefill every prompt from its start.", is_flag=True),
]
TOOLS = [
    flag("--tools", "A file of functions, or a folder of them.", metavar="FILE.py", multiple=True),
    flag("--mcp", "An MCP client's configuration file.", metavar="CONFIG", multiple=True),
    flag("--sandbox", "Add bash and python, in a sandbox.", is_flag=True),
]
AGENT = [
    flag("--instructions", "The system prompt.", default="", show_default=False),
    flag(
        "--tool-choice",
        "With required, the first step must call a tool.",
        type=Choice(["auto", "required"]),
        default="auto",
    ),
    flag("--max-steps", "Model turns in a run.", type=positive, default=20),
    flag("--max-tools", "How many tools a prompt shows.", type=positive),
    flag("--context-tokens", "The prompt's budget.", type=positive),
    flag("--budget-tokens", "Stop a run before it passes this many tokens.", type=positive),
    flag("--budget-seconds", "Stop a run after this long.", type=float),
    flag("--show-prompt", "Print the exact prompt of each step on stderr.", is_flag=True),
    flag("--yes", "Approve every call that needs approval.", is_flag=True),
]


def agent_from(
    args: Args,
    ask: "Approver | None" = None,
    *,
    model: "ModelSource" = None,
    tools: "ToolLike | None" = None,
) -> "Agent":
    """Build the agent, whose model loads when it opens. `model` and `tools` override the flags."""
    from agent_runtime import Agent, Budget, Hook

    class ShowPrompt(Hook):
        def before_turn(self, run: "RunContext", prompt: "Prompt") -> None:
            print(f"--- prompt ---\n{escape_controls(run.render(prompt))}\n---", file=sys.stderr)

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
        hooks=[ShowPrompt()] if args.show_prompt else [],
    )


def tools_from(args: Args) -> list[Any]:
    from agent_runtime import MCP
    from agent_runtime.cli.tool_files import load_tools

    tools: list[Any] = [load_tools(Path(path)) for path in args.tools]
    tools += [MCP.from_config(path) for path in args.mcp]
    if args.sandbox:
        from agent_runtime import Sandbox

        tools.append(Sandbox())
    return tools


def model_from(args: Args, key: str = API_KEY) -> "LocalModel | ServerModel":
    """Load the model. `key` names the environment variable that holds a server's API key."""
    from agent_runtime.models.load import is_url, load_model

    return load_model(
        args.model,
        api_key=os.environ.get(key) if is_url(args.model) else None,
        served_name=args.served_name,
        context_limit=args.context_limit,
        takes=args.takes or None,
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

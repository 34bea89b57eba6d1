"""Flags that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError


def add_model(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        help="a Hugging Face id, a folder or a server's URL "
        "(default: $AGENT_RUNTIME_MODEL, or Qwen/Qwen3.5-2B)",
    )
    add("--served-name", help="the model's name on a server that has several")
    add("--context-limit", type=positive, help="a server's context, if it does not report it")
    add("--takes", action="append", choices=["image", "audio"], help="media that a server reads")
    add("--embedder", help="the embedding model that finds tools and passages")
    add("--device", help="cpu, cuda, cuda:N or mps (default: the best present)")
    add(
        "--quantize",
        choices=["auto", "int8", "int4", "none"],
        default="auto",
        type=str.lower,
        help="the weights' format (default: auto)",
    )
    add("--dialect", help="the call format (default: read from the chat template)")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--seed", type=int, help="makes sampling repeatable")
    add("--think", action="store_true", help="let a reasoning model think before each turn")
    add("--draft-model", help="a smaller model of the same family, to guess tokens")
    add("--no-drafts", action="store_true", help="decode one token a pass")
    add("--no-prefix-cache", action="store_true", help="read every prompt from its start")


def add_tools(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tools").add_argument
    add(
        "--tools",
        action="append",
        default=[],
        metavar="FILE.py",
        help="a file of functions, or a folder of such files",
    )
    add("--mcp", action="append", default=[], metavar="CONFIG.json", help="an mcpServers file")
    add("--sandbox", action="store_true", help="add bash and python, in a sandbox")


def add_agent(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("agent").add_argument
    add("--instructions", default="", help="the system prompt")
    add(
        "--tool-choice",
        choices=["auto", "required"],
        default="auto",
        help="with required, the first step must call",
    )
    add("--max-steps", type=positive, default=20, help="model turns in a run (default: 20)")
    add("--max-tools", type=positive, help="how many tools a prompt shows")
    add("--context-tokens", type=positive, help="the prompt's budget")
    add("--budget-tokens", type=positive, help="stop a run before it passes this many tokens")
    add("--budget-seconds", type=float, help="start no model call after this long")
    add("--yes", action="store_true", help="approve every call that needs approval")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)

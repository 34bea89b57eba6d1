"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser, ArgumentTypeError


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="agent-runtime", description="Run tool-using agents on a model that you host."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print JSON")
        added.add_argument("--embedder", help="the embedding model that finds tools")
        _add_model(added)
        return added

    run = command("run", "Give the agent a task, and print its answer.")
    run.add_argument("prompt", help="the task, or - to read it from stdin")
    _add_tools(run)
    _add_agent(run)

    tools = command("tools", "List or search the tools, with the prompt tokens that each costs.")
    tools.add_argument("query", nargs="?", help="show the best tools for this request")
    tools.add_argument("-k", type=_positive, default=10, help="how many to show for a query")
    _add_tools(tools)

    score = command("eval", "Score the model or tool retrieval on a public data set.")
    score.add_argument("suite", choices=["bfcl", "retrieval"])
    score.add_argument("path", help="the data set's folder")
    score.add_argument("--limit", type=_positive, help="bfcl: at most this many cases a category")

    _add_tools(command("doctor", "Check the model, kernel, sandbox and MCP servers."))
    return parser


def _add_model(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        help="a Hugging Face id or a folder (default: $AGENT_RUNTIME_MODEL, or Qwen/Qwen3.5-2B)",
    )
    add("--device", help="cpu, cuda, cuda:N or mps (default: the best present)")
    add("--quantize", choices=["auto", "int8", "int4", "none"], default="auto", type=str.lower)
    add("--dialect", help="the call format (default: read from the chat template)")
    add("--temperature", type=float, default=0.0)
    add("--seed", type=int)
    add("--think", action="store_true", help="let a reasoning model think before each turn")
    add("--draft-model", help="a smaller model of the same family, to guess tokens")
    add("--no-drafts", action="store_true")
    add("--no-prefix-cache", action="store_true")


def _add_tools(parser: ArgumentParser) -> None:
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


def _add_agent(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("agent").add_argument
    add("--instructions", default="")
    add("--tool-choice", choices=["auto", "required"], default="auto")
    add("--max-steps", type=_positive, default=20)
    add("--max-tools", type=_positive)
    add("--context-tokens", type=_positive)
    add("--yes", action="store_true", help="approve every call that needs approval")
    add("--save-files", metavar="FOLDER", help="save the files and images that the run made")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)

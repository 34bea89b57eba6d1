"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from typing import Any

from agent_runtime.cli.flags import eval_mcp, eval_terminal, serve
from agent_runtime.cli.flags.shared import add_agent, add_model, add_tools, positive


def parse(words: list[str]) -> Namespace:
    parser = build_parser()
    if not words:
        parser.exit(2, parser.format_help())
    args, extra = parser.parse_known_args(words)
    if extra:
        unquoted = args.module in ("run", "tools") and not extra[0].startswith("-")
        advice = "Put a request of several words in quotes." if unquoted else "See --help."
        parser.error(f"unrecognized arguments: {' '.join(extra)}. {advice}")
    return args


class _Version(Action):
    """argparse's own action wants the version beforehand, and reading it is slow."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("agent-runtime"))
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="agent-runtime", description="Run tool-using agents on a model that you host."
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=SUPPRESS, help="the release")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = _command(commands, "run", "Give the agent a task, and print its answer.")
    run.add_argument("prompt", help="the task, or - to read it from stdin")
    _add_talk(run)
    chat = _command(commands, "chat", "Talk with the agent, in a stored conversation.")
    _add_talk(chat).add_argument("--resume", action="store_true", help="the latest conversation")
    _add_conversations(commands)
    serve.add(_command(commands, "serve", "Serve the agent and its tools as an MCP server."))

    tools = _command(commands, "tools", "List or search the tools, with their prompt tokens.")
    tools.add_argument("query", nargs="?", help="show the best tools for this request")
    tools.add_argument("-k", type=positive, default=10, help="how many to show for a query")
    add_tools(tools)

    _add_suites(commands.add_parser("eval", help="Score the model, the agent or retrieval."))
    add_tools(_command(commands, "doctor", "Check the model, kernel, sandbox and MCP servers."))
    return parser


def _add_talk(parser: ArgumentParser) -> Any:
    """Returns the group of flags that choose the conversation."""
    add = parser.add_argument
    add("--attach", action="append", default=[], metavar="PATH", help="a file or a folder")
    add("--save-files", metavar="FOLDER", help="save the files and images that a run makes")
    add_tools(parser)
    add_agent(parser)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--conversation", metavar="ID", help="start or continue a stored one")
    return choice


def _add_conversations(commands: Any) -> None:
    summary = "List stored conversations, export one as JSON, view it as HTML, or delete it."
    parser = commands.add_parser("conversations", help=summary, description=summary)
    parser.set_defaults(module="conversations")
    actions = ["list", "export", "view", "delete"]
    parser.add_argument("action", nargs="?", choices=actions, default="list")
    parser.add_argument("id", nargs="?", help="for export, view and delete")
    parser.add_argument("--store", metavar="FILE", help="another file of conversations")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_suites(parser: ArgumentParser) -> None:
    suites = parser.add_subparsers(dest="suite", required=True, metavar="SUITE")
    bfcl = _command(suites, "bfcl", "Score first turns by BFCL's rules.", "eval")
    bfcl.add_argument("path", help="the data set's folder")
    bfcl.add_argument("--limit", type=positive, help="at most this many cases a category")
    retrieval = _command(suites, "retrieval", "Score tool retrieval on BFCL or ToolE.", "eval")
    retrieval.add_argument("path", help="the data set's folder")
    needle = _command(suites, "needle", "Find facts in a long attachment.", "eval_needle")
    needle.add_argument("path", nargs="?", help="the filler (default: Python's reference manual)")
    needle.add_argument("--tokens", type=positive, default=2_000_000, help="its length")
    needle.add_argument("--needles", type=positive, default=50)
    needle.add_argument("--context-tokens", type=positive, default=4096)
    eval_terminal.add(_command(suites, "terminal", "Run Terminal-Bench tasks.", "eval_terminal"))
    eval_mcp.add(_command(suites, "mcp", "Run tasks in MCP Atlas's shape.", "eval_mcp"))


def _command(group: Any, name: str, summary: str, module: str | None = None) -> ArgumentParser:
    """A command that `main` in `cli/<module>.py` carries out."""
    added: ArgumentParser = group.add_parser(name, help=summary, description=summary)
    added.set_defaults(module=module or name)
    added.add_argument("--json", action="store_true", help="print JSON")
    add_model(added)
    return added

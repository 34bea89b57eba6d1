"""The flags of `agent-runtime serve`."""

from argparse import ArgumentParser

from agent_runtime.cli.flags.shared import add_agent, add_tools


def add(parser: ArgumentParser) -> None:
    flag = parser.add_argument_group("HTTP").add_argument
    flag("--http", action="store_true", help="serve Streamable HTTP on 127.0.0.1, not stdio")
    flag("--port", type=int, help="0 for any free one (default: 8765)")
    flag(
        "--token-file",
        action="append",
        default=[],
        metavar="FILE",
        help="bearer tokens, one a line, each a client of its own "
        "(default: $AGENT_RUNTIME_TOKENS, or else one is made and kept)",
    )
    flag(
        "--token",
        action="append",
        default=[],
        help="a bearer token. Other users of the machine can read it in the list of processes",
    )
    add_tools(parser)
    add_agent(parser)

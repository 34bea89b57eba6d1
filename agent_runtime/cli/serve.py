"""`agent-runtime serve`."""

import os
import sys
import threading
from pathlib import Path

from agent_runtime.cli.setup import AGENT, MODEL, TOOLS, Args, agent_from, command, flag
from agent_runtime.cli.terminal import Terminal

_HTTP = [
    flag("--http", "Serve HTTP on 127.0.0.1, not stdio.", is_flag=True),
    flag("--port", "0 for any free one. [default: 8765]", type=int),
    flag(
        "--token-file",
        "Bearer tokens, one a line, each a client of its own. "
        "[default: $AGENT_RUNTIME_TOKENS, or else one is made and kept]",
        metavar="FILE",
        multiple=True,
    ),
    flag("--token", "A bearer token, which other users can see with ps.", multiple=True),
]


@command(_HTTP, TOOLS, AGENT, MODEL)
def serve(args: Args, terminal: Terminal) -> None:
    """Serve the agent and its tools as an MCP server."""
    from agent_runtime.serve import serve_mcp
    from agent_runtime.serve.tokens import read_tokens, token_file

    # Removed from the environment, so that no tool's process inherits them.
    inherited = os.environ.pop("AGENT_RUNTIME_TOKENS", "").replace(",", " ").split()
    in_files = [token for file in args.token_file for token in read_tokens(Path(file))]
    tokens = [*args.token, *in_files] or (inherited if args.http else None) or None

    def announce(url: str) -> None:
        terminal.json({"url": url, "token_file": None if tokens else str(token_file())})

    serve_mcp(
        lambda: agent_from(args),
        http=args.http,
        port=args.port,
        tokens=tokens,
        on_ready=announce if args.http and terminal.as_json else None,
    )
    if any(thread.name == "agent-runtime-worker" for thread in threading.enumerate()):
        # A thread is still loading the model, and a normal exit would abort.
        sys.stderr.flush()
        os._exit(0)

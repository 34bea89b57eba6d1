"""`agent-runtime serve`."""

import os
import sys
import threading
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_runtime.cli.terminal import Terminal
from agent_runtime.serve import serve_mcp
from agent_runtime.serve.tokens import read_tokens, token_file

if TYPE_CHECKING:
    from agent_runtime.agent import Agent


def main(args: Namespace, terminal: Terminal) -> int:
    tokens = _tokens(args)

    def announce(url: str) -> None:
        terminal.json({"url": url, "token_file": None if tokens else str(token_file())})

    serve_mcp(
        lambda: _agent(args),
        http=args.http,
        port=args.port,
        tokens=tokens,
        on_ready=announce if args.http and terminal.as_json else None,
    )
    if any(thread.name == "agent-runtime-worker" for thread in threading.enumerate()):
        # All is closed, but a model may still be loading, and Python aborts if it exits under one.
        sys.stderr.flush()
        os._exit(0)
    return 0


def _agent(args: Namespace) -> "Agent":
    from agent_runtime.cli.setup import agent_from  # The handshake does not wait for this import.

    return agent_from(args)


def _tokens(args: Namespace) -> list[str] | None:
    # Taken out of the environment, so that no tool's process inherits them.
    inherited = os.environ.pop("AGENT_RUNTIME_TOKENS", "").replace(",", " ").split()
    in_files = [token for file in args.token_file for token in read_tokens(Path(file))]
    return [*args.token, *in_files] or (inherited if args.http else None) or None

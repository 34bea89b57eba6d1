"""The `agent-runtime` command. The answer or the JSON goes to stdout, and all else to stderr."""

import gc
import os
import signal
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module

from agent_runtime.cli.flags import parse
from agent_runtime.errors import AgentRuntimeError, SandboxError

NO_ANSWER, NO_SANDBOX, INTERRUPTED = 3, 4, 130


def main() -> None:
    args = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, _terminate)
    if args.module in ("run", "tools"):  # They end soon, and their imports make little garbage.
        gc.set_threshold(50_000)
    try:
        from agent_runtime.cli.terminal import Terminal

        terminal = Terminal(sys.stdout, as_json=args.json)
        command = import_module(f"agent_runtime.cli.{args.module}")
        with terminal, redirect_stdout(sys.stderr):  # A tool that prints must not spoil the output.
            status = command.main(args, terminal)
    except AgentRuntimeError as error:
        terminal.note(f"Error: {error}", "red")
        status = NO_SANDBOX if isinstance(error, SandboxError) else 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr, flush=True)
        # All is closed, but a model may still be loading, and Python aborts if it exits under one.
        os._exit(INTERRUPTED)
    except BrokenPipeError:
        with suppress(OSError):
            sys.stdout.close()
        status = 1
    if getattr(args, "tools", None) == []:
        # Taking torch's modules apart costs over a second. A tool file may count on that
        # last collection to close what it has left open, so it is spared only without one.
        gc.collect()
        gc.freeze()
    sys.exit(status)


def _terminate(number: int, _: object) -> None:
    """As Ctrl-C, but with an argument, by which `chat` knows to leave and not only to stop."""
    raise KeyboardInterrupt(number)

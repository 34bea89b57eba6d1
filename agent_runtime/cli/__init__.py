"""The `agent-runtime` command. The answer or the JSON goes to stdout, and all else to stderr.

Each command's module holds its flags and its code. All of them are imported for `--help`,
so they import the rest of the package inside their functions.
"""

import os
import signal
import sys
from contextlib import suppress

import click

from agent_runtime.cli import chat, conversations, doctor, eval, run, serve, tools
from agent_runtime.cli.terminal import Terminal
from agent_runtime.errors import AgentRuntimeError, SandboxError

NO_SANDBOX, INTERRUPTED = 4, 130


@click.group(
    commands=[
        run.run,
        chat.chat,
        conversations.conversations,
        serve.serve,
        tools.tools,
        eval.suites,
        doctor.doctor,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(package_name="agent-runtime", message="%(prog)s %(version)s")
def commands() -> None:
    """Run tool-using agents on a model that you host."""


def invoke(words: list[str]) -> int:
    """Run one command line, and return its exit status. Errors are left to the caller."""
    with commands.make_context("agent-runtime", words) as context:
        status: int = commands.invoke(context) or 0
    return status


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = invoke(sys.argv[1:])
    except click.exceptions.Exit as stop:  # After --help or --version.
        status = stop.exit_code
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except AgentRuntimeError as error:
        Terminal(sys.stdout).note(f"Error: {error}", "red")
        status = NO_SANDBOX if isinstance(error, SandboxError) else 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr, flush=True)
        # A thread may still be loading the model, and a normal exit would then abort.
        os._exit(INTERRUPTED)
    except BrokenPipeError:
        with suppress(OSError):
            sys.stdout.close()
        status = 1
    sys.exit(status)


def _terminate(number: int, _: object) -> None:
    """Treat SIGTERM as Ctrl-C. The argument tells `chat` to exit, not just to stop the answer."""
    raise KeyboardInterrupt(number)

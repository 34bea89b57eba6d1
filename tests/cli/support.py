import io
from contextlib import redirect_stdout

from agent_runtime import cli


def run_command(*words):
    """Runs a command line in this process, and returns its exit status and stdout."""
    with redirect_stdout(io.StringIO()) as out:
        return cli.invoke([*map(str, words)]), out.getvalue()

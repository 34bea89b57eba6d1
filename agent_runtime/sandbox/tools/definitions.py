"""What each tool does, and what the model reads about it. Every word costs prompt time."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agent_runtime.sandbox.output import Execution
from agent_runtime.sandbox.pool import SandboxState
from agent_runtime.sandbox.tools.files import resolve
from agent_runtime.sandbox.tools.shell import ShellState


@dataclass(frozen=True)
class CallContext:
    """Where a call runs: its container, the shell state it starts from, its order and timeout."""

    box: SandboxState
    start: ShellState
    number: int
    seconds: float

    def path(self, path: str) -> str:
        return resolve(self.start.directory, path)


@dataclass(frozen=True)
class SandboxTool:
    """One tool. An `exclusive` one does not overlap with the other sandbox calls of its turn."""

    description: str
    parameters: tuple[str, ...]
    run: Callable[..., Awaitable[Execution]]
    exclusive: bool = False


def sandbox_tools(stateful: bool) -> dict[str, SandboxTool]:
    python = SandboxTool(
        "Run Python code. Variables persist.",
        ("code",),
        lambda call, code: call.box.python.run(code, call.start.directory, call.seconds),
        exclusive=True,
    )
    python_alone = SandboxTool(
        "Run Python code.",
        ("code",),
        lambda call, code: call.box.python.run_alone(code, call.start.directory, call.seconds),
    )
    return {
        "bash": SandboxTool(
            "Run a shell command.",
            ("command",),
            lambda call, command: call.box.shell.run(
                command, call.start, call.number, call.seconds
            ),
        ),
        "python": python if stateful else python_alone,
        "read_file": SandboxTool(
            "Read a file.", ("path",), lambda call, path: call.box.files.read(call.path(path))
        ),
        "write_file": SandboxTool(
            "Write a file.",
            ("path", "content"),
            lambda call, path, content: call.box.files.write(call.path(path), content),
            exclusive=True,
        ),
        "edit_file": SandboxTool(
            "Replace exact text in a file.",
            ("path", "old", "new"),
            lambda call, path, old, new: call.box.files.edit(call.path(path), old, new),
            exclusive=True,
        ),
        "terminal": SandboxTool(
            "Type a line, or ^C, into an interactive terminal.",
            ("text",),
            lambda call, text: call.box.terminal.type(text, call.start, call.seconds),
            exclusive=True,
        ),
    }


ALL_TOOLS = tuple(sandbox_tools(stateful=True))

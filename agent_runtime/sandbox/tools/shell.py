"""The `bash` tool: a new shell for each call, which inherits a directory and variables."""

import re
import shlex
from dataclasses import dataclass, field

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.backends.container import Container
from agent_runtime.sandbox.output import Execution

# Linux takes 128 KiB in one argument.
MAX_COMMAND = 120_000
# One entry of `export -p`. Its value stays quoted, as only the shell that wrote it reads it again.
_EXPORT = re.compile(
    r"""^(?:export|declare[ ]-\w+)[ ](\w+)
    (=(?:\$'(?:\\.|[^'\\])*+'|'[^']*+'|"(?:\\.|[^"\\])*+"|\\.|[^\s'"\\()])*+)$""",
    re.MULTILINE | re.DOTALL | re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class ShellState:
    """The directory and exported variables that carry over from one command to the next."""

    home: str
    directory: str
    variables: dict[str, str] = field(default_factory=dict)
    """The command that sets or unsets each variable that calls have changed."""

    def restore(self) -> str:
        gone = shlex.quote(f"[{self.directory} is gone. Now in {self.home}.]")
        enter = f"cd -- {shlex.quote(self.directory)} 2>/dev/null || echo {gone}"
        return "; ".join([enter, *self.variables.values()])


class Shell:
    """Runs commands, and merges the changes that concurrent ones make to the shell's state."""

    def __init__(self, container: Container) -> None:
        self.state = ShellState(container.launch.directory, container.launch.directory)
        self._container = container
        self._set_by: dict[str, int] = {}

    async def run(self, command: str, start: ShellState, number: int, seconds: float) -> Execution:
        """Run from `start`. Where calls change the same thing, the highest `number` wins."""
        check_argument("The command", command)
        shell = self._container.shell
        # Out of the way of the command's own descriptors. A POSIX shell has only ten.
        fd = 199 if shell.endswith("bash") else 7
        script = (
            f"exec {fd}>&2 2>&1 </dev/null; "
            'eval "$2"; '
            f"""_save() {{ printf '%s\\0' "$PWD"; export -p; printf '\\0'; }} >&{fd}; """
            "_save; trap '{ _save; } 2>/dev/null' EXIT; "
            'eval "shift 2; $1"; '
            # Again, in case the command set a trap of its own.
            '{ set +x -- "$?"; _save; } 2>/dev/null; exit "$1"'
        )
        name, arguments = shell.rpartition("/")[2], [command, start.restore()]
        if name == "bash" and self._container.can_prestart:
            # Starting bash is most of a call's cost. One that reads its arguments can start early.
            argv = [shell, "-c", f". /dev/stdin; SECONDS=0; {script}", name]
            process = self._container.spawn(argv, prestart=True)
            process.write(f"set -- {shlex.join(arguments)}".encode(errors="surrogateescape"))
        else:
            process = self._container.spawn([shell, "-c", script, name, *arguments])
        code = await process.finish(seconds)
        saved = process.reply.decode(errors="surrogateescape").split("\0")
        if len(saved) >= 5 and not self._merge(start, saved[1], saved[-3], saved[-2], number):
            process.remarks.append("The exported variables are too large, and were not kept.")
        return process.take(code)

    def _merge(self, start: ShellState, before: str, cwd: str, after: str, number: int) -> bool:
        if max(len(before), len(after)) > 2 * MAX_COMMAND:
            return False
        old, new = dict(_EXPORT.findall(before)), dict(_EXPORT.findall(after))
        changes = {name: f"unset {name}" for name in old.keys() - new.keys()}
        changes |= {name: f"export {name}{value}" for name, value in new.items() - old.items()}
        changes.pop("PWD", None)
        if cwd != start.directory:
            changes["PWD"] = cwd
        changes = {name: to for name, to in changes.items() if self._set_by.get(name, 0) < number}
        stamps = dict.fromkeys(changes, number)
        directory = changes.pop("PWD", self.state.directory)
        merged = ShellState(start.home, directory, self.state.variables | changes)
        if len(merged.restore().encode(errors="surrogateescape")) > MAX_COMMAND:
            return False
        self.state = merged
        self._set_by |= stamps
        return True


def check_argument(what: str, text: str) -> None:
    if "\0" in text:
        raise SandboxError(f"{what} holds a NUL character. Remove it.")
    if len(encode(what, text)) > MAX_COMMAND:
        raise SandboxError(f"{what} is over {MAX_COMMAND:,} bytes. Split it.")


def encode(what: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise SandboxError(f"{what} is not valid Unicode: {error.reason}.") from None

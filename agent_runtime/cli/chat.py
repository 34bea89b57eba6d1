"""`agent-runtime chat`."""

import shlex
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING

import click

from agent_runtime._utils.text import decode_text
from agent_runtime.cli.run import RUN, check_save_folder, follow, report
from agent_runtime.cli.setup import AGENT, MODEL, TOOLS, Args, agent_from, command
from agent_runtime.cli.terminal import Terminal, counted, escape_controls
from agent_runtime.errors import AgentRuntimeError, ConfigError

if TYPE_CHECKING:
    from agent_runtime import Agent, Conversation
    from agent_runtime.messages import Message

_HELP = """\
/attach PATH...  Attach files or folders to the next message
/context         Show what fills the prompt
/history         Show the whole conversation
/resume          Go on with a run that was interrupted or waits for approval
/new             Start a new conversation
/quit            Leave, as does Ctrl-D. Ctrl-C stops an answer"""
_RECAP = 6


@command(RUN, TOOLS, AGENT, MODEL)
@click.option("--resume", is_flag=True, help="Continue the latest conversation.")
def chat(args: Args, terminal: Terminal) -> None:
    """Talk with the agent, in a stored conversation."""
    from agent_runtime import Conversations

    if args.resume and args.conversation:
        raise click.UsageError("Give --resume or --conversation, not both.")
    check_save_folder(args)
    store, interactive = Conversations(), sys.stdin.isatty()
    if args.resume and not (listed := store.list()):
        raise ConfigError("There is no conversation to resume.")
    conversation = store.open(listed[0].id if args.resume else args.conversation or _new_id())
    agent = agent_from(args, terminal.confirm if interactive else None)
    repl = _Repl(agent, conversation, terminal, args)  # Checks --attach before the model loads.
    with agent:
        repl.greet()
        for line in _typed_lines() if interactive else _piped_lines():
            if line in ("/quit", "/exit"):
                break
            try:
                repl.handle(line)
            except AgentRuntimeError as error:
                if not interactive:
                    raise
                terminal.note(f"Error: {error}", "red")
            except KeyboardInterrupt as interrupt:
                if interrupt.args or not interactive:
                    raise
                terminal.note("Stopped.", "yellow")
    if repl.conversation.messages:
        name = shlex.quote(repl.conversation.id)
        terminal.note(f"To go on, chat with the same model and tools, and --conversation {name}")


class _Repl:
    """Handles each line of input: a slash command, or a message for the agent."""

    def __init__(
        self, agent: "Agent", conversation: "Conversation", terminal: Terminal, args: Args
    ) -> None:
        self.conversation = conversation
        self._agent, self._terminal, self._args = agent, terminal, args
        self._attachments: list[str] = _checked(args.attach)

    def greet(self) -> None:
        from agent_runtime.messages import UserMessage

        messages = self.conversation.messages
        self._terminal.note(f"Conversation {self.conversation.id}. Type /help for the commands.")
        for message in messages[-_RECAP:]:
            self._terminal.note(_format_message(message))
        if self.conversation.unfinished:
            self._terminal.note("Its last run is unfinished. Type /resume to go on.", "yellow")
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline

                # Without this, each line of a pasted text would be a message of its own.
                readline.parse_and_bind("set enable-bracketed-paste on")
                for message in messages:
                    if isinstance(message, UserMessage) and not message.from_runtime:
                        readline.add_history(escape_controls(message.text[:1000]))

    def handle(self, line: str) -> None:
        from agent_runtime import Conversations

        word, _, rest = line.partition(" ")
        terminal = self._terminal
        if word == "/attach":
            self._attachments += _checked(_paths(rest))
            terminal.note(f"The next message has {counted(len(self._attachments), 'attachment')}.")
        elif line == "/context":
            self._show_context()
        elif line == "/history":
            terminal.answer("\n".join(map(_format_message, self.conversation.messages)))
        elif line == "/resume":
            self._resume()
        elif line == "/new":
            self.conversation = Conversations().open(_new_id())
            self.greet()
        elif word.startswith("/") and word[1:].isalpha():
            terminal.note(_HELP)
        elif line:
            attached, self._attachments = self._attachments, []
            events = self._agent.stream(line, conversation=self.conversation, attachments=attached)
            report(*follow(events, terminal), self._args, terminal)

    def _resume(self) -> None:
        approve, pending = self._agent.approve, self.conversation.pending
        if pending and not approve:
            raise ConfigError("Its calls need approval. Run in a terminal, or add --yes.")
        decisions = {call.id: approve(call) is True for call in pending if approve}
        started = time.monotonic()
        with self._terminal.showing():
            result = self._agent.resume(self.conversation, decisions, on_event=self._terminal.show)
        report(result, time.monotonic() - started, self._args, self._terminal)

    def _show_context(self) -> None:
        parts = self._agent.context_use(self.conversation)
        most = max(1, sum(parts.values()))
        rows = [(name, f"{n:,}", "#" * round(30 * n / most)) for name, n in parts.items()]
        self._terminal.report(parts, [("Part", "Tokens", ""), *rows])


def _piped_lines() -> Iterator[str]:
    # A file is decoded whole. A pipe goes line by line, as its writer may wait for each answer.
    stream = sys.stdin.buffer
    for chunk in [stream.read()] if stream.seekable() else stream:
        yield from map(str.strip, decode_text(chunk, "stdin").split("\n"))


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            # Line editing needs the real stdout, which the command otherwise keeps for answers.
            with redirect_stdout(sys.__stdout__):
                line = input("> " if sys.stdout and sys.stdout.isatty() else "")
            yield line.strip()
        except EOFError:
            print(file=sys.stderr)
            return
        except UnicodeError as error:
            raise ConfigError(f"The input is not UTF-8: {error}") from None
        except KeyboardInterrupt as interrupt:
            if interrupt.args:
                raise
            print(file=sys.stderr)


def _paths(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"Cannot read those paths: {error}. Put each in quotes.") from None


def _checked(paths: list[str]) -> list[str]:
    """Refuse a mistyped path now, before the user types the message that goes with it."""
    from agent_runtime.run.request import checked_request

    checked_request("Any prompt.", attachments=paths)
    return list(paths)


def _format_message(message: "Message") -> str:
    from agent_runtime.messages import AssistantMessage, ToolResultsMessage

    if isinstance(message, ToolResultsMessage):
        return "\n".join(f"  {c.signature[:100]}: {c.report[:200]}" for c in message.calls)
    if isinstance(message, AssistantMessage):
        return message.text or f"({counted(len(message.calls), 'call')})"
    return f"> {message.text}"


def _new_id() -> str:
    return f"{time.strftime('%Y-%m-%d')}-{uuid.uuid4().hex[:6]}"

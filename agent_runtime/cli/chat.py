"""`agent-runtime chat`."""

import shlex
import sys
import time
import uuid
from argparse import Namespace
from contextlib import suppress

from agent_runtime.agent import Agent
from agent_runtime.cli.run import follow, report
from agent_runtime.cli.setup import agent_from
from agent_runtime.cli.terminal import Terminal, counted, harmless
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.conversation.store import Conversations
from agent_runtime.errors import AgentRuntimeError, ConfigError
from agent_runtime.messages import AssistantMessage, Message, ToolResultsMessage, UserMessage
from agent_runtime.run.request import checked_start

_HELP = """\
/attach PATH...  Attach files or folders to the next message
/context         Show what fills the prompt
/history         Show the whole conversation
/resume          Go on with a run that was interrupted or waits for approval
/new             Start a new conversation
/quit            Leave, as does Ctrl-D. Ctrl-C stops an answer"""
_RECAP = 6


def main(args: Namespace, terminal: Terminal) -> int:
    store, interactive = Conversations(), sys.stdin.isatty()
    if args.resume and not (listed := store.list()):
        raise ConfigError("There is no conversation to resume.")
    conversation = store.open(listed[0].id if args.resume else args.conversation or _new_id())
    agent = agent_from(args, terminal.confirm if interactive else None)
    chat = _Chat(agent, conversation, terminal, args)  # It checks --attach before the model loads.
    with agent:
        chat.greet()
        while (line := _read(interactive)) not in (None, "/quit", "/exit"):
            try:
                chat.take(line or "")
            except AgentRuntimeError as error:
                if not interactive:
                    raise
                terminal.note(f"Error: {error}", "red")
            except KeyboardInterrupt as interrupt:
                if interrupt.args or not interactive:
                    raise
                terminal.note("Stopped.", "yellow")
    if chat.conversation.messages:
        name = shlex.quote(chat.conversation.id)
        terminal.note(f"To go on, chat with the same model and tools, and --conversation {name}")
    return 0


class _Chat:
    def __init__(
        self, agent: Agent, conversation: Conversation, terminal: Terminal, args: Namespace
    ) -> None:
        self.conversation = conversation
        self._agent, self._terminal, self._args = agent, terminal, args
        self._attachments: list[str] = _checked(args.attach)

    def greet(self) -> None:
        messages = self.conversation.messages
        self._terminal.note(f"Conversation {self.conversation.id}. Type /help for the commands.")
        for message in messages[-_RECAP:]:
            self._terminal.note(_said(message))
        if self.conversation.unfinished:
            self._terminal.note("Its last run is unfinished. Type /resume to go on.", "yellow")
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline

                # Python turns this off, which makes a message of each line of a pasted text.
                readline.parse_and_bind("set enable-bracketed-paste on")
                for message in messages:
                    if isinstance(message, UserMessage) and not message.from_runtime:
                        readline.add_history(harmless(message.text[:1000]))

    def take(self, line: str) -> None:
        command, _, rest = line.partition(" ")
        terminal = self._terminal
        if command == "/attach":
            self._attachments += _checked(_paths(rest))
            terminal.note(f"The next message has {counted(len(self._attachments), 'attachment')}.")
        elif line == "/context":
            self._show_context()
        elif line == "/history":
            terminal.answer("\n".join(map(_said, self.conversation.messages)))
        elif line == "/resume":
            self._resume()
        elif line == "/new":
            self.conversation = Conversations().open(_new_id())
            self.greet()
        elif command.startswith("/") and command[1:].isalpha():
            terminal.note(_HELP)
        elif line:
            attached, self._attachments = self._attachments, []
            events = self._agent.stream(line, conversation=self.conversation, attachments=attached)
            report(*follow(events, terminal), self._args.save_files, terminal)

    def _resume(self) -> None:
        approve, pending = self._agent.approve, self.conversation.pending
        if pending and not approve:
            raise ConfigError("Its calls need approval. Run in a terminal, or add --yes.")
        decisions = {call.id: approve(call) is True for call in pending if approve}
        started = time.monotonic()
        with self._terminal.showing():
            result = self._agent.resume(self.conversation, decisions, on_event=self._terminal.show)
        report(result, time.monotonic() - started, self._args.save_files, self._terminal)

    def _show_context(self) -> None:
        parts = self._agent.context_use(self.conversation)
        most = max(1, sum(parts.values()))
        rows = [(name, f"{n:,}", "#" * round(30 * n / most)) for name, n in parts.items()]
        self._terminal.report(parts, [("Part", "Tokens", ""), *rows])


def _read(interactive: bool) -> str | None:
    while True:
        try:
            if not interactive:
                line = sys.stdin.buffer.readline()
                return line.decode("utf-8-sig").strip() if line else None
            # Line editing needs the real stdout, which the command otherwise keeps for answers.
            redirected, sys.stdout = sys.stdout, sys.__stdout__
            try:
                return input("> " if sys.stdout and sys.stdout.isatty() else "").strip()
            finally:
                sys.stdout = redirected
        except EOFError:
            print(file=sys.stderr)
            return None
        except UnicodeError as error:
            raise ConfigError(f"The input is not UTF-8: {error}") from None
        except KeyboardInterrupt as interrupt:
            if interrupt.args or not interactive:
                raise
            print(file=sys.stderr)


def _paths(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"Cannot read those paths: {error}. Put each in quotes.") from None


def _checked(paths: list[str]) -> list[str]:
    """A mistyped path is refused now, and does not cost the message that it would go with."""
    checked_start("Any prompt.", attachments=paths)
    return list(paths)


def _said(message: Message) -> str:
    if isinstance(message, ToolResultsMessage):
        return "\n".join(f"  {c.signature[:100]}: {c.report[:200]}" for c in message.calls)
    if isinstance(message, AssistantMessage):
        return message.text or f"({counted(len(message.calls), 'call')})"
    return f"> {message.text}"


def _new_id() -> str:
    return f"{time.strftime('%Y-%m-%d')}-{uuid.uuid4().hex[:6]}"

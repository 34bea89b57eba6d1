"""`agent-runtime run`."""

import mimetypes
import sys
import time
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing

from agent_runtime._utils.files import Files
from agent_runtime.cli import NO_ANSWER
from agent_runtime.cli.setup import agent_from
from agent_runtime.cli.terminal import Terminal, counted
from agent_runtime.errors import ConfigError
from agent_runtime.events import Done, Event
from agent_runtime.messages import Result


def main(args: Namespace, terminal: Terminal) -> int:
    prompt = _read_stdin() if args.prompt == "-" else args.prompt
    ask = terminal.confirm if sys.stdin and sys.stdin.isatty() else None
    agent = agent_from(args, ask)
    # It checks the request before the model loads.
    events = agent.stream(prompt, attachments=args.attach, conversation=args.conversation)
    with agent:
        result, seconds = follow(events, terminal)
    return report(result, seconds, args.save_files, terminal)


def follow(events: Generator[Event], terminal: Terminal) -> tuple[Result, float]:
    """Show a run as it goes. Returns its result and its seconds."""
    started = time.monotonic()
    with closing(events), terminal.showing():
        for event in events:
            terminal.show(event)
    assert isinstance(event, Done)
    return event.result, time.monotonic() - started


def report(result: Result, seconds: float, folder: str | None, terminal: Terminal) -> int:
    usage = result.usage
    if terminal.as_json:
        terminal.json(result)
    elif result.output is not None:
        terminal.answer(result.output)
    terminal.note(
        f"{seconds:.1f} s, {counted(len(result.calls), 'call')}, {usage.input_tokens:,} tokens in "
        f"({usage.cached_tokens:,} cached), {usage.output_tokens:,} out, "
        f"{usage.forward_passes} passes"
    )
    _save_files(result, folder, terminal)
    for call in result.pending:
        terminal.note(
            f"{call.signature} needs approval. Run in a terminal, or add --yes.", "yellow"
        )
    if result.stop_reason != "answer":
        terminal.note(f"Stopped with no answer: {result.stop_reason}.", "yellow")
        return NO_ANSWER
    return 0


def _read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError as error:
        raise ConfigError(f"The prompt on stdin is not UTF-8: {error}") from None


def _save_files(result: Result, folder: str | None, terminal: Terminal) -> None:
    images = {
        f"{call.id}-{n}{mimetypes.guess_extension(image.media_type) or ''}": image.data
        for call in result.calls
        for n, image in enumerate(call.images, 1)
    }
    files = Files({**result.files, **images})
    if folder:
        for path in files.save(folder):
            terminal.note(f"Saved {path}")
    elif files:
        made = counted(len(files), "file")
        terminal.note(f"The run made {made}. To keep such files, add --save-files FOLDER.")
    for name in result.files.left_out:
        terminal.note(f"{name} is too large to copy out of the sandbox.", "yellow")

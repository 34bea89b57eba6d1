"""`agent-runtime run`."""

import gc
import sys
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agent_runtime._utils.text import decode_text
from agent_runtime.cli.setup import AGENT, MODEL, TOOLS, Args, agent_from, command, flag
from agent_runtime.cli.terminal import Terminal, counted
from agent_runtime.errors import ConfigError

if TYPE_CHECKING:
    from agent_runtime import Event, Result

NO_ANSWER = 3
RUN = [
    flag("--attach", "A file or a folder for the agent to read.", metavar="PATH", multiple=True),
    flag("--save-files", "Save the files and images that a run makes.", metavar="FOLDER"),
    flag("--overwrite", "Let --save-files replace files of the same name.", is_flag=True),
    flag("--conversation", "Start or continue a stored conversation.", metavar="ID"),
]


@command(RUN, TOOLS, AGENT, MODEL)
@click.argument("prompt")
def run(args: Args, terminal: Terminal) -> int:
    """Give the agent a task, and print its answer.

    A PROMPT of - is read from stdin.
    """
    gc.set_threshold(50_000)  # Fewer collections make the imports faster.
    prompt = decode_text(sys.stdin.buffer.read(), "stdin") if args.prompt == "-" else args.prompt
    ask = terminal.confirm if sys.stdin and sys.stdin.isatty() else None
    agent = agent_from(args, ask)
    check_save_folder(args)
    # Called before the agent opens, so that a bad request fails before the model loads.
    events = agent.stream(prompt, attachments=args.attach, conversation=args.conversation)
    with agent:
        result, seconds = follow(events, terminal)
    return report(result, seconds, args, terminal)


def check_save_folder(args: Args) -> None:
    """Create the folder for --save-files now, so that a bad one cannot cost a run's files."""
    import tempfile

    if not args.save_files:
        return
    try:
        Path(args.save_files).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=args.save_files).close()
    except OSError as error:
        raise ConfigError(f"Cannot save files in {args.save_files}: {error.strerror}.") from None


def follow(events: Generator["Event"], terminal: Terminal) -> tuple["Result", float]:
    """Show a run as it goes. Returns its result and its seconds."""
    started = time.monotonic()
    with closing(events), terminal.showing():
        for event in events:
            terminal.show(event)
    assert event.type == "result"
    return event.result, time.monotonic() - started


def report(result: "Result", seconds: float, args: Args, terminal: Terminal) -> int:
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
    _save_files(result, args, terminal)
    for call in result.pending:
        terminal.note(
            f"{call.signature} needs approval. Run in a terminal, or add --yes.", "yellow"
        )
    if result.stop_reason != "answer":
        terminal.note(f"Stopped with no answer: {result.stop_reason}.", "yellow")
        return NO_ANSWER
    return 0


def _save_files(result: "Result", args: Args, terminal: Terminal) -> None:
    import mimetypes

    from agent_runtime import Files

    images = {
        f"{call.id}-{n}{mimetypes.guess_extension(image.media_type) or ''}": image.data
        for call in result.calls
        for n, image in enumerate(call.images, 1)
    }
    files = Files({**result.files, **images})
    if args.save_files:
        for path in files.save(args.save_files, args.overwrite):
            terminal.note(f"Saved {path}")
    elif files:
        made = counted(len(files), "file")
        terminal.note(f"The run made {made}. To keep such files, add --save-files FOLDER.")
    for name in result.files.left_out:
        terminal.note(f"{name} is too large to copy out of the sandbox.", "yellow")

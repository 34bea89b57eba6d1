"""Everything that the command shows. Text from models and tools never controls the terminal."""

import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self, TextIO

if TYPE_CHECKING:
    from rich.live import Live

    from agent_runtime import Call, Event

Row = Sequence[object]
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Show control characters as escapes, so that text cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _brief(text: str, most: int = 100) -> str:
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else f"{line[: most - 3]}..."


class Terminal(logging.Handler):
    """Writes results to `out`, and a run's events and the package's log to stderr."""

    def __init__(self, out: TextIO, *, as_json: bool = False) -> None:
        from rich.console import Console

        super().__init__()
        self._out, self.as_json = out, as_json
        self._console = Console(
            file=sys.stderr, soft_wrap=True, highlight=False, markup=False, emoji=False
        )
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._running: dict[str, tuple[Call, float]] = {}
        self._prefill = ""
        self._thinking = False  # A thought has been shown, and its line is still open.
        self._streamed: list[str] = []  # The model's text since anything else was shown.

    def __enter__(self) -> Self:
        log = logging.getLogger("agent_runtime")
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        self._clear_progress()
        self._end_line()
        log = logging.getLogger("agent_runtime")
        log.removeHandler(self)
        log.setLevel(logging.NOTSET)
        log.propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage(), "yellow" if record.levelno > logging.INFO else "dim")

    def note(self, text: str, style: str = "dim") -> None:
        with self._lock:
            self._end_line()
            self._console.print(escape_controls(text), style=style)

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Wrap one run, so that its progress display is cleared however it ends."""
        try:
            yield
        finally:
            with self._lock:
                self._clear_progress()
                self._running.clear()

    def show(self, event: "Event") -> None:
        from agent_runtime import events

        with self._lock:
            match event:
                case events.Text(text):
                    self._clear_progress()
                    if self._thinking:
                        self._end_line()
                    self._streamed.append(text)
                    print(escape_controls(text), end="", file=sys.stderr, flush=True)
                case events.Thought(text):
                    self._clear_progress()
                    if not self._thinking:
                        self._end_line()
                    self._thinking = True
                    self._console.print(escape_controls(text), style="dim", end="")
                case events.Prefill(done, total):
                    self._prefill = f"Reading the prompt: {done:,} of {total:,} tokens"
                    self._progress(self._prefill)
                case events.CallStart(call):
                    self._running[call.id], self._prefill = (call, time.monotonic()), ""
                    self._progress(f"start  {_brief(call.signature)}")
                case events.CallEnd(call):
                    del self._running[call.id]
                    state, style = ("done  ", "green") if call.error is None else ("failed", "red")
                    if call.status in ("skipped", "waiting", "held"):
                        state, style = call.status.ljust(6), "yellow"
                    outcome = (
                        f"{_brief(call.signature)} in {call.seconds:.2f} s: {_brief(call.report)}"
                    )
                    self.note(f"{state} {outcome}", style)
                case events.Notice(text):
                    self.note(text, "yellow")

    def confirm(self, call: "Call") -> bool:
        """Ask about one call, showing all of it. Other calls go on, and are shown afterwards."""
        with self._lock:
            self._clear_progress()
            self._end_line()
            print(
                f"Run {escape_controls(call.signature)}? [y/N] ",
                end="",
                file=sys.stderr,
                flush=True,
            )
            return os.read(0, 4096).strip().lower() in (b"y", b"yes")

    def answer(self, text: str) -> None:
        """Write to stdout, unless the text has just streamed to the same terminal or file."""
        self._clear_progress()
        shown, streamed = False, "".join(self._streamed)
        with suppress(OSError):
            shown = streamed == text and os.path.sameopenfile(self._out.fileno(), 2)
        self._end_line()
        if not shown:
            print(escape_controls(text) if self._out.isatty() else text, file=self._out, flush=True)

    def json(self, value: object) -> None:
        from agent_runtime.events import to_jsonable

        self.answer(json.dumps(to_jsonable(value), indent=2))

    def report(self, value: object, rows: Iterable[Row]) -> None:
        """`value` with --json, or else a table of `rows`."""
        if self.as_json:
            self.json(value)
        else:
            self.table(rows)

    def table(self, rows: Iterable[Row]) -> None:
        cells = [[_brief(escape_controls(str(cell))) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        self.answer("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))

    def _progress(self, line: str) -> None:
        if not self._console.is_terminal:
            self.note(line)
        elif self._live is None:
            from rich.live import Live

            self._end_line()
            self._live = Live(console=self._console, get_renderable=self._status, transient=True)
            self._live.start(refresh=True)

    def _status(self) -> str:
        now = time.monotonic()
        running = list(self._running.values())
        lines = [
            f"running {now - since:.1f} s  {_brief(call.signature)}" for call, since in running
        ]
        return escape_controls("\n".join(lines) or self._prefill)

    def _clear_progress(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _end_line(self) -> None:
        if self._thinking or any(self._streamed):
            print(file=sys.stderr, flush=True)
            self._thinking = False
            self._streamed.clear()

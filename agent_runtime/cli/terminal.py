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
from typing import Self, TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text as Styled

from agent_runtime import events
from agent_runtime.messages import Call

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _brief(text: str, most: int = 100) -> str:
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else f"{line[: most - 3]}..."


class Terminal(logging.Handler):
    def __init__(self, out: TextIO, *, as_json: bool) -> None:
        super().__init__()
        self._out, self.as_json = out, as_json
        self._console = Console(file=sys.stderr, soft_wrap=True, highlight=False)
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._running: dict[str, tuple[Call, float]] = {}
        self._reading = ""
        self._streamed: list[str] = []  # The model's text since anything else was shown.

    def __enter__(self) -> Self:
        log = logging.getLogger("agent_runtime")
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        self._still()

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage(), "yellow" if record.levelno > logging.INFO else "dim")

    def note(self, text: str, style: str = "dim") -> None:
        with self._lock:
            self._end_line()
            self._console.print(Styled(harmless(text), style))

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Around one run's events, however it ends."""
        try:
            yield
        finally:
            with self._lock:
                self._still()
                self._running.clear()

    def show(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.Text(text):
                    self._still()
                    self._streamed.append(text)
                    print(harmless(text), end="", file=sys.stderr, flush=True)
                case events.Prefill(done, total):
                    self._reading = f"Reading the prompt: {done:,} of {total:,} tokens"
                    self._progress(self._reading)
                case events.CallStart(call):
                    self._running[call.id], self._reading = (call, time.monotonic()), ""
                    self._progress(f"start  {_brief(call.signature)}")
                case events.CallEnd(call):
                    del self._running[call.id]
                    state, style = ("done  ", "green") if call.error is None else ("failed", "red")
                    outcome = (
                        f"{_brief(call.signature)} in {call.seconds:.2f} s: {_brief(call.report)}"
                    )
                    self.note(f"{state} {outcome}", style)
                case events.Notice(text):
                    self.note(text, "yellow")

    def confirm(self, call: Call) -> bool:
        """Ask about one call, showing all of it. Other calls go on, and are shown afterwards."""
        with self._lock:
            self._still()
            self._end_line()
            print(f"Run {harmless(call.signature)}? [y/N] ", end="", file=sys.stderr, flush=True)
            return os.read(0, 4096).strip().lower() in (b"y", b"yes")

    def answer(self, text: str) -> None:
        """Write to stdout, unless the text has just streamed to the very same place."""
        self._still()
        shown, streamed = False, "".join(self._streamed)
        with suppress(OSError):
            shown = streamed == text and os.path.sameopenfile(self._out.fileno(), 2)
        self._end_line()
        if not shown:
            print(harmless(text) if self._out.isatty() else text, file=self._out, flush=True)

    def json(self, value: object) -> None:
        self.answer(json.dumps(events.to_jsonable(value), indent=2))

    def report(self, value: object, rows: Iterable[Sequence[object]]) -> None:
        """`value` with --json, or else a table of `rows`."""
        if self.as_json:
            self.json(value)
        else:
            self.table(rows)

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        cells = [[_brief(harmless(str(cell))) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        self.answer("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))

    def _progress(self, line: str) -> None:
        if not self._console.is_terminal:
            self.note(line)
        elif self._live is None:
            self._end_line()
            self._live = Live(console=self._console, get_renderable=self._status, transient=True)
            self._live.start(refresh=True)

    def _status(self) -> Styled:
        now = time.monotonic()
        running = list(self._running.values())
        lines = [
            f"running {now - since:.1f} s  {_brief(call.signature)}" for call, since in running
        ]
        return Styled(harmless("\n".join(lines) or self._reading), "dim")

    def _still(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _end_line(self) -> None:
        if any(self._streamed):
            print(file=sys.stderr, flush=True)
            self._streamed.clear()

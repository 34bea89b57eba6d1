"""What the task suites share: a trial's record, the loop over trials and the results folder."""

import asyncio
import fcntl
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from agent_runtime._utils.home import replacing
from agent_runtime.errors import ConfigError
from agent_runtime.evals.report import Section, render_report
from agent_runtime.events import to_jsonable

J = TypeVar("J")
R = TypeVar("R")
CONFIGURATION, RESULTS, REPORT, _LOCK = "configuration.json", "results.json", "report.html", ".lock"


@dataclass(frozen=True)
class Trial:
    """The record of one attempt at one task. Each suite adds its own scores."""

    task: str
    error: str | None = field(default=None, kw_only=True)
    """Why the task could not be run or graded."""
    stop_reason: str | None = field(default=None, kw_only=True)


async def run_all(
    work: Sequence[J], slots: Sequence[Callable[[J], Awaitable[R]]], ended: Callable[[R], object]
) -> None:
    """Give each item of `work` to the next free slot. The first error cancels the rest."""
    waiting = iter(work)

    async def fill(slot: Callable[[J], Awaitable[R]]) -> None:
        for item in waiting:
            ended(await slot(item))

    try:
        async with asyncio.TaskGroup() as group:
            for slot in slots[: len(work)]:
                group.create_task(fill(slot))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


@dataclass(frozen=True)
class ResultsFolder:
    """Where an evaluation writes. It takes only an empty folder or an earlier run's."""

    path: Path

    @contextmanager
    def locked(self, *, resumable: bool = False) -> Iterator[None]:
        """Create the folder and keep other runs out. With `resumable`, it may hold a run."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                files = (f for f in self.path.rglob("*") if f.is_symlink() or not f.is_dir())
                if not (resumable and self.configuration()) and any(f.name != _LOCK for f in files):
                    raise ConfigError(
                        f"{self.path} holds other files. Give --output an empty folder."
                    )
                lock = stack.enter_context((self.path / _LOCK).open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(f"Another run is writing to {self.path}.") from None
            except OSError as error:
                raise ConfigError(f"Cannot write to {self.path}: {error.strerror}.") from None
            yield

    def configuration(self) -> dict[str, Any] | None:
        """The settings of the run saved here. Another program's file of that name gives None."""
        saved = self.read(CONFIGURATION)
        if isinstance(saved, dict) and {"version", "agent", "command_timeout"} <= saved.keys():
            return saved
        return None

    def read(self, name: str) -> Any:
        """The value in a JSON file, or None if it is missing or damaged."""
        with suppress(OSError, ValueError):
            return json.loads((self.path / name).read_bytes())
        return None

    def write(self, name: str, value: object) -> None:
        """Write a string as it is, or any other value as JSON, atomically."""
        file = self.path / name
        text = value if isinstance(value, str) else json.dumps(to_jsonable(value), indent=2) + "\n"
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as temporary:
                temporary.write_text(text, encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None

    def finish(
        self, title: str, facts: dict[str, Any], trials: object, sections: Sequence[Section]
    ) -> dict[str, Any]:
        """Write the HTML report and the results, and return the results."""
        self.write(REPORT, render_report(title, facts, sections))
        results = facts | {"folder": str(self.path), "trials": trials}
        self.write(RESULTS, results)
        return results

"""A run's folder. Each trial is saved as it ends, so that an interrupted run resumes."""

import fcntl
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_runtime._utils.files import Files
from agent_runtime._utils.home import replacing, state_dir
from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.evals.report import Section, render_report
from agent_runtime.evals.terminal.scores import summarise
from agent_runtime.evals.terminal.suite import Entry
from agent_runtime.evals.terminal.trial import TRAJECTORY, Outcome, Trial
from agent_runtime.events import to_jsonable
from agent_runtime.sandbox.host import digest, log

_TRIAL = TypeAdapter(Trial)
CONFIGURATION, RESULTS, REPORT = "configuration.json", "results.json", "report.html"


def default_folder(path: Path, configuration: Mapping[str, Any], *, reopen: bool) -> Path:
    """That of the same run if it was interrupted, or with `reopen` ended. Otherwise a new one."""
    stem = f"{path.name}-{digest(str(path), json.dumps(configuration, sort_keys=True))[:8]}"
    folders = (state_dir("terminal") / f"{stem}-{number}" for number in itertools.count(1))
    last, fresh = next(pair for pair in itertools.pairwise(folders) if not pair[1].exists())
    return fresh if (last / RESULTS).exists() and not reopen else last


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def claimed(self, configuration: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for a run, which must be configured as its earlier trials were."""
        file = self.folder / CONFIGURATION
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not file.exists() and any(f.name != ".lock" for f in self.folder.iterdir()):
                raise ConfigError(
                    f"{self.folder} holds other files. Give --output an empty folder."
                )
            lock = (self.folder / ".lock").open("w")
        except OSError as error:
            raise ConfigError(f"Cannot write to {self.folder}: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(f"Another run is writing to {self.folder}.") from None
            if any(self.folder.glob("trials/*")):
                _check_same(file, configuration)
            _write(file, configuration)
            (self.folder / RESULTS).unlink(missing_ok=True)
            yield

    def find(self, entry: Entry, attempt: int) -> Trial | None:
        """The saved trial, unless its task has changed since."""
        with suppress(OSError, ValueError):
            file = self._place(entry.name, attempt) / "result.json"
            if (trial := _TRIAL.validate_json(file.read_bytes())).digest == entry.digest:
                return trial
        return None

    def save(self, outcome: Outcome) -> None:
        trial, files = outcome
        place = self._place(trial.task, trial.attempt)
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True, exist_ok=True)
        try:
            Files(files).save(place)
        except SandboxError as error:  # The names are the agent's, and may not suit this disk.
            log.warning("Some logs of %s were not kept. %s", trial.task, error)
        _write(place / "result.json", trial)

    def finish(self, trials: Sequence[Trial], configuration: Mapping[str, Any]) -> dict[str, Any]:
        facts = summarise(trials) | {"configuration": configuration}
        page = render_report("Terminal-Bench run", facts, [self._section(t) for t in trials])
        with replacing(self.folder / REPORT) as temporary:
            temporary.write_text(page, encoding="utf-8")
        results = facts | {"folder": str(self.folder), "trials": trials}
        _write(self.folder / RESULTS, results)
        return results

    def _place(self, task: str, attempt: int) -> Path:
        return self.folder / "trials" / task / str(attempt)

    def _section(self, trial: Trial) -> Section:
        trajectory = None
        with suppress(OSError, ValueError):
            file = self._place(trial.task, trial.attempt) / TRAJECTORY
            trajectory = json.loads(file.read_bytes())
        facts = {
            "status": trial.status,
            "reward": trial.reward,
            "stop reason": trial.stop_reason,
            "seconds": trial.seconds.get("total"),
            "error": trial.error,
        }
        name = trial.task if trial.attempt == 1 else f"{trial.task}, attempt {trial.attempt}"
        return Section(name, {k: v for k, v in facts.items() if v is not None}, trajectory)


def _check_same(file: Path, now: Mapping[str, Any]) -> None:
    try:
        before = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise ConfigError(f"{file} is damaged. Give --output a new folder.") from None
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key):
            raise ConfigError(
                f"The run in {file.parent} has {key} = {before.get(key)!r}, not {now.get(key)!r}. "
                "Repeat its options, or give --output a new folder."
            )


def _write(file: Path, value: object) -> None:
    with replacing(file) as temporary:
        temporary.write_text(json.dumps(to_jsonable(value), indent=2) + "\n")

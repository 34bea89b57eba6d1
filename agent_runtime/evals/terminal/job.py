"""Runs a set of trials. Each is saved as it ends, so that an interrupted job can resume."""

import itertools
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_runtime._utils.files import Files
from agent_runtime._utils.home import state_dir
from agent_runtime._utils.portal import Portal
from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.evals.report import Section
from agent_runtime.evals.runner import CONFIGURATION, RESULTS, ResultsFolder, run_all
from agent_runtime.evals.terminal.scores import summarise
from agent_runtime.evals.terminal.suite import TaskEntry
from agent_runtime.evals.terminal.trial import TRAJECTORY, Outcome, TerminalTrial
from agent_runtime.evals.terminal.workers import Attempt, WorkerConfig, worker_slots
from agent_runtime.sandbox.host import digest, log

_TRIAL = TypeAdapter(TerminalTrial)
# These choose which trials run and where. They change no result, so a resumed job may change them.
_FREE = {"path", "attempts", "concurrency", "ray", "workers", "task", "exclude", "tag", "limit"}


@dataclass(frozen=True)
class Job:
    """The trials to run, and where to run them."""

    entries: Sequence[TaskEntry]
    worker: WorkerConfig
    configuration: Mapping[str, Any]
    """The settings as they appear in the results."""
    attempts: int = 1
    concurrency: int = 1
    ray: str | None = None
    workers: int | None = None
    retry_errors: bool = False

    @property
    def binding(self) -> dict[str, Any]:
        """The settings that all trials in one folder must share."""
        binding = {key: value for key, value in self.configuration.items() if key not in _FREE}
        if variables := self.worker.options.variables:  # Not in the results, which people share.
            binding["env_digest"] = digest(repr(sorted(variables.items())))
        return binding

    def default_folder(self, tasks: Path) -> Path:
        """The same job's folder if it was interrupted or errors are retried, or else a new one."""

        def stem(binding: Mapping[str, Any]) -> str:
            return f"{tasks.name}-{digest(str(tasks), json.dumps(binding, sort_keys=True))[:8]}"

        home = state_dir("terminal")
        for path in sorted(home.iterdir(), key=lambda path: path.lstat().st_mtime, reverse=True):
            saved = ResultsFolder(path).configuration()
            if saved and path.name.startswith(stem(saved)) and not _changed(saved, self.binding):
                if self.retry_errors or not (path / RESULTS).exists():
                    return path
                break
        numbered = (home / f"{stem(self.binding)}-{n}" for n in itertools.count(1))
        return next(path for path in numbered if not path.exists())

    def run(self, path: Path, note: Callable[[str, str], None]) -> dict[str, Any]:
        """Run the trials that `path` lacks, and return the results of all.

        `note` gets each line of progress, and a style for it.
        """
        if any(path.is_relative_to(entry.folder) for entry in self.entries):
            raise ConfigError("--output is inside a task, and would change it. Choose another.")
        folder = ResultsFolder(path)
        with folder.locked(resumable=True):
            self._bind(folder)
            wanted = [(entry, n) for n in range(1, self.attempts + 1) for entry in self.entries]
            done = {
                (trial.task, trial.attempt): trial
                for trial in (_load(folder, *attempt) for attempt in wanted)
                if trial and not (self.retry_errors and trial.status == "error")
            }
            left = [(entry, n) for entry, n in wanted if (entry.name, n) not in done]
            note(f"{len(left)} trial(s) to run, and {len(done)} saved, in {path}", "dim")

            def ended(outcome: Outcome) -> None:
                _save(folder, *outcome)
                trial = done[outcome[0].task, outcome[0].attempt] = outcome[0]
                line = f"[{len(done)}/{len(wanted)}] {trial.task}: {trial.status}."
                style = {"passed": "green", "failed": "dim"}.get(trial.status, "red")
                note(f"{line} {trial.error or ''}".strip(), style)

            if left:
                Portal("agent-runtime-trials").run(self._run(left, ended))
            trials = [done[key] for key in sorted(done)]
            facts = summarise(trials) | {"configuration": self.configuration}
            sections = [_section(folder, trial) for trial in trials]
            return folder.finish("Terminal-Bench run", facts, trials, sections)

    def _bind(self, folder: ResultsFolder) -> None:
        """Record the settings, or check them against those of the folder's earlier trials."""
        saved, now = folder.configuration(), self.binding
        if not saved or not any(folder.path.glob("trials/*")):
            folder.write(CONFIGURATION, now)
        elif key := _changed(saved, now):
            raise ConfigError(
                f"The run in {folder.path} has {key} = {saved.get(key)!r}, not {now.get(key)!r}. "
                "Repeat its options, or give --output a new folder."
            )
        elif saved["version"] != now["version"]:
            log.warning("This run began under release %s. Its trials are kept.", saved["version"])
        (folder.path / RESULTS).unlink(missing_ok=True)

    async def _run(self, attempts: list[Attempt], ended: Callable[[Outcome], None]) -> None:
        async with worker_slots(self.worker, self.ray, self.workers) as slots:
            await run_all(attempts, slots * min(self.concurrency, len(attempts)), ended)


def _changed(saved: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first setting that differs. A flag newer than the saved run counts only if it is set."""
    keys = saved.keys() | {key for key, value in now.items() if value is not False}
    return min((key for key in keys - {"version"} if saved.get(key) != now.get(key)), default=None)


def _place(task: str, attempt: int) -> str:
    return f"trials/{task}/{attempt}"


def _load(folder: ResultsFolder, entry: TaskEntry, attempt: int) -> TerminalTrial | None:
    """The saved trial, unless its task has changed since."""
    with suppress(ValueError):
        trial = _TRIAL.validate_python(folder.read(f"{_place(entry.name, attempt)}/result.json"))
        if trial.digest == entry.digest:
            return trial
    return None


def _save(folder: ResultsFolder, trial: TerminalTrial, files: dict[str, bytes]) -> None:
    place = _place(trial.task, trial.attempt)
    shutil.rmtree(folder.path / place, ignore_errors=True)
    try:
        Files(files).save(folder.path / place)
    except SandboxError as error:  # The agent chose the names, and this disk may refuse them.
        log.warning("Some logs of %s were not kept. %s", trial.task, error)
    folder.write(f"{place}/result.json", trial)


def _section(folder: ResultsFolder, trial: TerminalTrial) -> Section:
    facts = {
        "status": trial.status,
        "reward": trial.reward,
        "stop reason": trial.stop_reason,
        "seconds": trial.seconds.get("total"),
        "error": trial.error,
    }
    name = trial.task if trial.attempt == 1 else f"{trial.task}, attempt {trial.attempt}"
    trajectory = folder.read(f"{_place(trial.task, trial.attempt)}/{TRAJECTORY}")
    return Section(name, {k: v for k, v in facts.items() if v is not None}, trajectory)

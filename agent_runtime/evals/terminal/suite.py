"""Finds the tasks of a run, and reads one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from agent_runtime.errors import AgentRuntimeError, ConfigError
from agent_runtime.evals.terminal import harbor_format, v1_format
from agent_runtime.evals.terminal.task import Task, TaskError, TaskOptions, find, refuse

_FORMATS = {"task.toml": harbor_format.read_task, "task.yaml": v1_format.read_task}
MAX_DEPTH = 4


@dataclass(frozen=True)
class TaskEntry:
    """A task that was found on disk and has not been read yet."""

    name: str
    folder: Path
    digest: str
    """A hash of its files, so that a changed task is built and run again."""


def load_task(folder: Path, options: TaskOptions) -> Task:
    if not (file := _task_file(folder)):
        raise TaskError(f"{folder} has no {' or '.join(_FORMATS)}.")
    task = _FORMATS[file.name.lower()](file, options)
    if not all(step.instruction for step in task.steps):
        raise TaskError(f"The instruction in {folder} is empty.")
    refuse({f"the link {path}, which leads out of the task": True for path in _outside(task)})
    return task


def _task_file(folder: Path) -> Path | None:
    return next(filter(None, (find(folder, name) for name in _FORMATS)), None)


def _outside(task: Task) -> list[Path]:
    """Links that the host would follow. One inside a copied folder stays a link."""
    read = [*task.folder.glob("instruction.md"), *task.folder.glob("steps/*/instruction.md")]
    read += [path for s in task.steps for path in (*s.tests, s.solution, s.files) if path]
    root = task.folder.resolve()
    return [p.relative_to(task.folder) for p in read if not p.resolve().is_relative_to(root)]


def find_tasks(
    path: Path,
    options: TaskOptions,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    tags: Sequence[str] = (),
    limit: int | None = None,
) -> list[TaskEntry]:
    """The task at `path`, or those under it, in the order of their names."""
    root = path.resolve()
    try:
        found = {
            folder.relative_to(root).as_posix() if folder != root else root.name: folder
            for folder in _folders(root, MAX_DEPTH)
        }
        if not found:
            raise ConfigError(f"{path} holds no task: a folder with a task.toml or a task.yaml.")
        for pattern in include:
            if not any(fnmatchcase(name, pattern) for name in found):
                raise ConfigError(f"No task matches {pattern!r}. The first is {min(found)!r}.")
        names = [
            name
            for name in found
            if _matches(name, include or ["*"])
            and not _matches(name, exclude)
            and (not tags or _has_tag(found[name], options, tags))
        ]
        if not names:
            raise ConfigError(f"The filters leave none of the {len(found)} tasks.")
        return [TaskEntry(name, found[name], _digest(found[name])) for name in names[:limit]]
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _folders(folder: Path, depth: int) -> list[Path]:
    if _task_file(folder):
        return [folder]
    inner = sorted(f for f in folder.iterdir() if f.is_dir() and f.name[0] != ".") if depth else []
    return [task for child in inner for task in _folders(child, depth - 1)]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _has_tag(folder: Path, options: TaskOptions, tags: Sequence[str]) -> bool:
    try:
        own = load_task(folder, options).tags
    except AgentRuntimeError:
        return True  # Its tags are unknown, and leaving it out would inflate the score.
    return bool({*map(str.lower, own)} & {*map(str.lower, tags)})


def _digest(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        total.update(repr((str(path.relative_to(folder)), path.lstat().st_mode & 0o100)).encode())
        if path.is_symlink():
            total.update(bytes(path.readlink()))
        elif path.is_file():
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]

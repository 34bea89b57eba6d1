"""Decides which files of a folder may be shown."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from agent_runtime._utils.text import read_text
from agent_runtime.attachments.attachment import printable
from agent_runtime.errors import ConfigError

MAX_FILES = 100_000

_LINK = "links not followed"

# Pairs of a folder's path, ending in a slash, and its ignore patterns. The nearest comes first.
_Rules = tuple[tuple[str, GitIgnoreSpec], ...]


def folder_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files under `path` that are neither hidden nor ignored, binaries included."""
    return [Path(path, file) for file, reason in scan_folder(Path(path)).items() if reason is None]


def scan_folder(folder: Path) -> dict[str, str | None]:
    """Relative paths in a stable order, each with the reason to leave it out, or None."""
    root = folder.resolve()
    found: dict[str, str | None] = {}
    kept = 0
    try:
        for path, reason in _walk(root):
            found[path] = reason
            if (kept := kept + (reason is None)) > MAX_FILES:
                raise ConfigError(
                    f"{printable(folder)} has over {MAX_FILES:,} files. Attach a part of it, "
                    "or list what is not needed in its .gitignore."
                )
    except OSError as error:
        raise ConfigError(
            f"Cannot read {printable(error.filename or folder)}: {error.strerror}. "
            "Attach a folder that you can read."
        ) from None
    # Keep a link only if its target is kept too, so that no link can reveal a secret.
    for link in [path for path, reason in found.items() if reason == _LINK]:
        if found.get(os.path.realpath(link), _LINK) is None:
            found[link] = None
    start = len(_prefix(root))
    return {path[start:]: found[path] for path in sorted(found, key=lambda p: p.split("/"))}


def _walk(root: Path) -> Iterator[tuple[str, str | None]]:
    waiting = [(root, _inherited_rules(root))]
    while waiting:
        folder, rules = waiting.pop()
        rules = _rules_of(folder) + rules
        with os.scandir(folder) as entries:
            for entry in entries:
                reason = _reason_to_skip(entry, rules)
                if reason is None and entry.is_dir():
                    waiting.append((Path(entry), rules))
                else:
                    yield entry.path, reason


def _reason_to_skip(entry: os.DirEntry[str], rules: _Rules) -> str | None:
    is_folder = entry.is_dir(follow_symlinks=False)
    if entry.name.startswith("."):
        return "hidden"
    if _is_ignored(f"{entry.path}/" if is_folder else entry.path, rules):
        return "ignored by git"
    if entry.is_symlink():
        return _LINK
    if not is_folder and not entry.is_file():
        return "devices or pipes"
    if not os.access(entry, os.R_OK | os.X_OK if is_folder else os.R_OK):
        return "without permission to read"
    if is_folder and (
        entry.name in ("node_modules", "__pycache__")
        or any(Path(entry, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
    ):
        return "installed packages or caches"
    return None


def _is_ignored(path: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(path.removeprefix(base)).include for base, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _inherited_rules(root: Path) -> _Rules:
    """The ignore rules of the repository around `root`."""
    rules: _Rules = ()
    for folder in (root, *root.parents):
        if folder != root:
            rules += _rules_of(folder)
        if (folder / ".git").exists():
            return tuple(
                (at, _except_folder(_prefix(root).removeprefix(at), spec)) for at, spec in rules
            )
    return ()


def _except_folder(folder: str, spec: GitIgnoreSpec) -> GitIgnoreSpec:
    """Without the patterns that ignore all of `folder`, as the user asked for it by name."""
    if not spec.match_file(folder):
        return spec
    return GitIgnoreSpec([pattern for pattern in spec.patterns if not pattern.match_file(folder)])


def _rules_of(folder: Path) -> _Rules:
    files = (folder / ".gitignore", folder / ".git/info/exclude")
    return tuple((_prefix(folder), _patterns(file)) for file in files if file.is_file())


def _patterns(file: Path) -> GitIgnoreSpec:
    text = read_text(file)
    patterns: list[GitIgnoreSpecPattern] = []
    for line in text.split("\n"):
        with suppress(ValueError, re.error):  # For git, a malformed line matches nothing.
            patterns.append(GitIgnoreSpecPattern(line))
    return GitIgnoreSpec(patterns)


def _prefix(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"

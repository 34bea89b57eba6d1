"""Text files."""

import codecs
from pathlib import Path

from agent_runtime.errors import ConfigError

MAX_BYTES = 1_000_000_000

_ALWAYS_TEXT = {".txt", ".md", ".csv", ".tsv", ".log", ".json", ".jsonl", ".xml", ".html"}


def read_text(path: Path, name: str) -> str | None:
    """The file's text, with "\\n" for every kind of line end, or None if it is binary."""
    if _is_binary(path):
        return None
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{name} is over the limit of {MAX_BYTES:,} bytes. Attach a part of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{name} is not UTF-8 text: it holds NUL bytes. Save it as UTF-8.")
    return text


def _is_binary(path: Path) -> bool:
    """An early NUL, as git judges it. UTF-16 has them too, but its owner expects it to be read."""
    with path.open("rb") as file:
        start = file.read(8000)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return b"\0" in start and not wide and path.suffix.lower() not in _ALWAYS_TEXT

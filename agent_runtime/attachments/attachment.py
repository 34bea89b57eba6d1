"""What every reader returns, and the words that they share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Media


@dataclass(frozen=True)
class Attachment:
    name: str
    documents: tuple[Document, ...] = ()
    media: tuple[Media, ...] = ()
    audio_seconds: float = 0.0
    remarks: tuple[str, ...] = ()
    """What was left out and why, for the user and the model."""


def printable(name: str | os.PathLike[str]) -> str:
    """A file's name may hold line breaks, terminal escapes, or bytes that are not text."""
    text = os.fspath(name)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def some_of(items: Sequence[object], most: int = 3) -> str:
    more = len(items) - most
    return ", ".join(map(str, items[:most])) + f" and {more:,} more" * (more > 0)


class MissingExtra(ConfigError):
    command = ""


def require(module: str, extra: str, name: str) -> None:
    try:
        import_module(module)
    except ImportError:
        command = f'pip install "PATH_TO_AGENT_RUNTIME[{extra}]"'
        error = MissingExtra(f"Reading {name} needs the {extra} extra. Run: {command}")
        error.command = command
        raise error from None


def cannot_see(what: str) -> ConfigError:
    return ConfigError(
        f"{what}, and this model cannot see. Use a model that takes images, such as Qwen3.5 or "
        "a vision model on a server, or attach a description as text."
    )

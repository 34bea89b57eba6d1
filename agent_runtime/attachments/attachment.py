"""The `Attachment` that every reader returns, and the readers' shared messages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Media


@dataclass(frozen=True)
class Attachment:
    """The text and media that were read from one attached file or folder."""

    name: str
    documents: tuple[Document, ...] = ()
    media: tuple[Media, ...] = ()
    audio_seconds: float = 0.0
    remarks: tuple[str, ...] = ()
    """What was left out and why, for the user and the model."""


def printable(name: str | os.PathLike[str]) -> str:
    """The name with "?" for line breaks, terminal escapes and bytes that are not text."""
    text = os.fspath(name)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def some_of(items: Sequence[object], most: int = 3) -> str:
    more = len(items) - most
    return ", ".join(map(str, items[:most])) + (f" and {more:,} more" if more > 0 else "")


class MissingExtra(ConfigError):
    """A reader's library is not installed. `command` installs it."""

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

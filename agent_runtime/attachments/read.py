"""Chooses the reader for a path."""

import os
import re
import stat
from pathlib import Path

from agent_runtime.attachments.attachment import Attachment, printable, require
from agent_runtime.attachments.folders import read_folder
from agent_runtime.attachments.pdf import read_pdf
from agent_runtime.attachments.text import read_text
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Modality

_IMAGE = re.compile(r"\.(png|jpe?g|jfif|gif|webp|bmp|tiff?|avif|hei[cf])")
_SOUND = re.compile(r"\.(wav|mp3|m4[ab]|aac|flac|og[ga]|opus|wma|aiff?|amr|caf|mka)")
# Not .ts or .mts, which are far more often TypeScript.
_VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|wmv|flv|mpe?g|ogv|3gp|m2ts)")


def read_attachment(path: str | os.PathLike[str], takes: frozenset[Modality]) -> Attachment:
    """The file or folder at `path`, for a model that `takes` these kinds besides text. Blocks."""
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise ConfigError(f"Cannot attach {path!r}. Give the path of a file or a folder.")
    try:
        # Not resolved: a link keeps the name and the suffix that the user gave.
        found = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (never raises)
        name = printable((found.resolve() if found.name == ".." else found).name)
        mode = found.stat().st_mode
        if stat.S_ISDIR(mode):
            return read_folder(found, name)
        if stat.S_ISREG(mode):
            return _read_file(found, name, takes)
        problem = "it is a device, a pipe or a socket"
    except OSError as error:
        problem = error.strerror or str(error)
    raise ConfigError(
        f"Cannot attach {printable(path)}: {problem}. "
        "Give the path of a file or a folder that you can read."
    )


def _read_file(path: Path, name: str, takes: frozenset[Modality]) -> Attachment:
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        return read_pdf(path, name, "image" in takes)
    if _IMAGE.fullmatch(suffix):
        from agent_runtime.attachments.images import read_image

        return read_image(path, name, "image" in takes)
    if (video := bool(_VIDEO.fullmatch(suffix))) or _SOUND.fullmatch(suffix):
        require("av", "media", name)
        from agent_runtime.attachments.recordings import read_recording

        return read_recording(path, name, takes, video=video)
    if (text := read_text(path, name)) is None:
        size = path.stat().st_size
        return Attachment(
            name, remarks=(f"{name} is a binary file of {size:,} bytes, and was not read as text.",)
        )
    return Attachment(name, (Document(name, text),), remarks=(f"{name} is empty.",) * (not text))

"""Reads an attached file or folder, with the reader that each file's suffix picks."""

import codecs
import os
import re
import stat
from collections import defaultdict
from pathlib import Path

from agent_runtime._utils.text import decode_text
from agent_runtime.attachments.attachment import (
    Attachment,
    MissingExtra,
    printable,
    require,
    some_of,
)
from agent_runtime.attachments.documents import (
    MAX_MARKUP_BYTES,
    OFFICE_READERS,
    read_html,
    read_office,
)
from agent_runtime.attachments.pdf import read_pdf
from agent_runtime.attachments.walk import scan_folder
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Modality

MAX_BYTES = 1_000_000_000

_HTML = {".html", ".htm", ".xhtml"}
_ALWAYS_TEXT = {".txt", ".md", ".csv", ".tsv", ".log", ".json", ".jsonl", ".xml", *_HTML}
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
            return _read_folder(found, name)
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
    if _IMAGE.fullmatch(suffix):
        from agent_runtime.attachments.images import read_image

        return read_image(path, name, "image" in takes)
    if (video := bool(_VIDEO.fullmatch(suffix))) or _SOUND.fullmatch(suffix):
        require("av", "media", name)
        from agent_runtime.attachments.recordings import read_recording

        return read_recording(path, name, takes, video=video)
    if found := _read_document(path, name, "image" in takes):
        return found
    remark = f"{name} is a binary file of {path.stat().st_size:,} bytes, and was not read as text."
    return Attachment(name, remarks=(remark,))


def _read_document(path: Path, name: str, sees: bool) -> Attachment | None:
    """A file that holds text in any form, or None if it is binary."""
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        return read_pdf(path, name, sees)
    if suffix in OFFICE_READERS:
        return read_office(path, name)
    if suffix not in _ALWAYS_TEXT and _is_binary(path):
        return None
    limit = MAX_MARKUP_BYTES if suffix in _HTML else MAX_BYTES
    if path.stat().st_size > limit:
        raise ConfigError(f"{name} is over the limit of {limit:,} bytes. Attach a part of it.")
    text = decode_text(path.read_bytes(), name)
    if suffix in _HTML and (page := read_html(text, name)):
        return page
    return Attachment(name, (Document(name, text),), remarks=() if text else (f"{name} is empty.",))


def _is_binary(path: Path) -> bool:
    """Whether there is an early NUL, as git judges it, and no mark of UTF-16 or UTF-32."""
    with path.open("rb") as file:
        start = file.read(8000)
    marks = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
    return b"\0" in start and not start.startswith(marks)


def _read_folder(folder: Path, name: str) -> Attachment:
    documents: list[Document] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    size = 0
    for file, reason in scan_folder(folder).items():
        if reason is None:
            found, reason = _read_member(folder / file, printable(f"{name}/{file}"))
            documents += found
            if (size := size + sum(len(document.text) for document in found)) > MAX_BYTES:
                raise ConfigError(
                    f"{name} has over {MAX_BYTES:,} characters of text. Attach a part of it."
                )
        if reason is not None:
            left_out[reason].append(printable(file))
    remarks = [] if documents else [f"{name} has no text to read."]
    if left_out:
        groups = "; ".join(f"{reason} ({some_of(files)})" for reason, files in left_out.items())
        remarks.append(f"Left out of {name}: {groups}.")
    return Attachment(name, tuple(documents), remarks=(" ".join(remarks),) if remarks else ())


def _read_member(path: Path, name: str) -> tuple[tuple[Document, ...], str | None]:
    """A file's text, and why any of it is missing. One bad file does not fail its folder."""
    try:
        found = _read_document(path, name, sees=False)
    except MissingExtra as error:
        return (), f"in need of `{error.command}`"
    except (ConfigError, OSError):
        return (), "broken, encrypted or too large"
    if found is None:
        return (), "binary"
    partial = found.remarks and path.stat().st_size
    return found.documents, "pictures, scripts or pages with no text" if partial else None

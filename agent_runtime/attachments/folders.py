"""Folders of code and documents."""

from collections import defaultdict
from pathlib import Path

from agent_runtime.attachments.attachment import (
    Attachment,
    MissingExtra,
    printable,
    some_of,
)
from agent_runtime.attachments.pdf import read_pdf
from agent_runtime.attachments.text import MAX_BYTES, read_text
from agent_runtime.attachments.walk import survey
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document


def read_folder(folder: Path, name: str) -> Attachment:
    documents: list[Document] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    size = 0
    for file, reason in survey(folder).items():
        if reason is None:
            found, reason = _read(folder / file, printable(f"{name}/{file}"))
            documents += found
            if (size := size + sum(len(document.text) for document in found)) > MAX_BYTES:
                raise ConfigError(
                    f"{name} has over {MAX_BYTES:,} characters of text. Attach a part of it."
                )
        if reason is not None:
            left_out[reason].append(printable(file))
    groups = "; ".join(f"{reason} ({some_of(files)})" for reason, files in left_out.items())
    remark = [f"{name} has no text to read."] * (not documents)
    remark += [f"Left out of {name}: {groups}."] * bool(groups)
    return Attachment(name, tuple(documents), remarks=(" ".join(remark),) * bool(remark))


def _read(path: Path, name: str) -> tuple[tuple[Document, ...], str | None]:
    """A file's text, and why any of it is missing. One bad file does not fail its folder."""
    try:
        if path.suffix.lower() == ".pdf":
            pdf = read_pdf(path, name, sees=False)
            return pdf.documents, "PDF pages with no text" if pdf.remarks else None
        text = read_text(path, name)
    except MissingExtra as error:
        return (), f"in need of `{error.command}`"
    except (ConfigError, OSError):
        return (), "broken, encrypted, too large or not UTF-8"
    return ((), "binary") if text is None else ((Document(name, text),), None)

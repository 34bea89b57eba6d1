"""PDFs: their text, and pictures of the pages that have none."""

import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from agent_runtime.attachments.attachment import Attachment, require, some_of
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Image

MAX_PICTURED_PAGES = 8

# PDFium is not thread-safe, even across documents. So every object is also closed under this
# lock, and none is left to the garbage collector.
_pdfium = threading.Lock()


def read_pdf(path: Path, name: str, sees: bool) -> Attachment:
    require("pypdfium2", "pdf", name)
    import pypdfium2

    try:
        with path.open("rb") as file, _pdfium, closing(pypdfium2.PdfDocument(file)) as pdf:
            numbers = range(1, len(pdf) + 1)
            illustrated = [number for number in numbers if _prepare(pdf, number)]
            texts = {number: _text(pdf, number) for number in numbers}
            bare = [number for number, text in texts.items() if not text]
            pictured = bare[:MAX_PICTURED_PAGES] if sees else []
            images = tuple(_picture(pdf, number) for number in pictured)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise ConfigError(f"{name} is encrypted. Attach a copy with no password.") from None
        raise ConfigError(f"{name} is damaged, or is not a PDF. Export it again.") from None
    text = "\n".join(f"[Page {number}]\n{text}\n" for number, text in texts.items() if text)
    remarks = _remarks(name, pictured, bare[len(pictured) :])
    if figures := [number for number in illustrated if texts[number]]:
        remarks += (
            f"The pictures on these pages of {name} were left out: {some_of(figures, 10)}.",
        )
    documents = (Document(name, text),) if text else ()
    return Attachment(name, documents, images, remarks=remarks)


def _prepare(pdf: Any, number: int) -> bool:
    """Make a form's filled fields part of the page's text, and say if the page has pictures."""
    from pypdfium2 import raw

    with closing(pdf[number - 1]) as page:
        if pdf.get_formtype():
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        return any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))


def _text(pdf: Any, number: int) -> str:
    with closing(pdf[number - 1]) as page, closing(page.get_textpage()) as layer:
        text: str = layer.get_text_bounded()
    # PDFium puts \x02 for a hyphen that ends a line, and joins the two lines.
    return text.replace("\r\n", "\n").replace("\x02", "-").strip()


def _picture(pdf: Any, number: int) -> Image:
    from agent_runtime.attachments.images import MAX_PIXELS, encode, scale_to_fit

    with closing(pdf[number - 1]) as page:
        scale = scale_to_fit(page.get_size(), MAX_PIXELS)
        with closing(page.render(scale=scale)) as bitmap:
            return encode(bitmap.to_pil(), "JPEG")


def _remarks(name: str, pictured: list[int], lost: list[int]) -> tuple[str, ...]:
    remarks = []
    if pictured:
        pages = some_of(pictured, MAX_PICTURED_PAGES)
        remarks.append(f"Pages of {name} with no text are attached as images, in order: {pages}.")
    if lost:
        why = f"the limit is {len(pictured)} images" if pictured else "this model cannot see"
        remarks.append(
            f"Pages of {name} with no text were left out, as {why}: {some_of(lost, 10)}. "
            "If they are scans, run OCR on the file first."
        )
    return tuple(remarks)

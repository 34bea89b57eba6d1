"""Reads web pages, Word documents and slides as Markdown, and workbooks as CSV."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

from agent_runtime.attachments.attachment import Attachment, printable
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document

MAX_MARKUP_BYTES = 30_000_000
"""For a page, a document or slides, whose parsers take many times as much memory."""
MAX_TAGS = 1_000_000
MAX_WORKBOOK_BYTES = 200_000_000
MAX_UNPACKED_BYTES = 500_000_000
"""With the pictures and other parts that are not XML."""
MAX_CELLS = 10_000_000

_PICTURES = re.compile(r"(word|xl|ppt)/(media|diagrams|embeddings)/|(word|xl)/charts/")
_COMMENTS = re.compile(r"(xl|ppt)/(comments|threadedComments)")
_BODY = re.compile(r"word/document\d*\.xml|ppt/slides/slide")
_UNREAD = re.compile(rb"<m:oMath\b|<w:altChunk\b")
_WORD_MARGINS = re.compile(r"word/(header|footer)\d*\.xml")


def read_html(source: str, name: str) -> Attachment | None:
    """None if the page shows no text, so that its source is all there is to read."""
    if source.count("<") > MAX_TAGS:
        raise ConfigError(f"{name} has over {MAX_TAGS:,} tags. Attach a part of it.")
    try:
        text = _markdown(source)
    except RecursionError:  # Hundreds of tags that never close.
        return None
    remark = f"The scripts and styles of {name} were left out."
    remarks = (remark,) if re.search(r"<(script|style)\b", source, re.I) else ()
    return Attachment(name, (Document(name, text),), remarks=remarks) if text else None


def read_office(path: Path, name: str) -> Attachment:
    reader = OFFICE_READERS[path.suffix.lower()]
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            parts = archive.infolist()
            _check_size(
                parts, name, MAX_WORKBOOK_BYTES if reader is _read_xlsx else MAX_MARKUP_BYTES
            )
            documents = tuple(d for d in reader(file, name) if d.text)
            partial = any(_PICTURES.match(part.filename) for part in parts) or any(
                _UNREAD.search(archive.read(part)) for part in parts if _BODY.match(part.filename)
            )
        except ConfigError:
            raise
        except Exception as error:  # Each library has its own types for a damaged file.
            raise ConfigError(
                f"{name} is damaged, has a password, or is not a {path.suffix} file. "
                "Save it again, with no password."
            ) from error
    remarks = [] if documents else [f"{name} has no text."]
    if partial:
        remarks.append(f"The pictures, equations and embedded objects of {name} were left out.")
    if any(_COMMENTS.match(part.filename) for part in parts):
        remarks.append(f"The comments in {name} were left out.")
    return Attachment(name, documents, remarks=tuple(remarks))


def _check_size(parts: list[zipfile.ZipInfo], name: str, max_markup: int) -> None:
    """Refuses a zip bomb unread. `zipfile` never unpacks more than a part's stated size."""
    unpacked = sum(part.file_size for part in parts)
    markup = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
    for size, limit in [(unpacked, MAX_UNPACKED_BYTES), (markup, max_markup)]:
        if size > limit:
            raise ConfigError(f"{name} unpacks to over {limit:,} bytes. Attach a part of it.")


def _markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from bs4.element import NavigableString
    from markdownify import MarkdownConverter

    # The tag in front stops Beautiful Soup's warnings about text that looks like XML or a URL.
    page = BeautifulSoup(f"<html>{html}", "lxml")
    for tag in page(["script", "style", "template"]):
        tag.decompose()
    for tag in page("img"):
        tag.replace_with(f"[Image: {tag['alt']}]" if tag.get("alt") else "")
    for tag in page("input"):
        kind = str(tag.get("type", "")).lower()
        if kind in ("checkbox", "radio"):
            tag.replace_with("[x] " if tag.has_attr("checked") else "[ ] ")
        elif tag.get("value") and kind not in ("hidden", "password"):
            tag.replace_with(f" {tag['value']} ")
    for tag in page(["title", "option", "button", "label", "textarea"]):
        tag.append("\n")
    for piece in page(string=re.compile(r"\|")):  # A bare one would start another column.
        if type(piece) is NavigableString and piece.find_parent(["td", "th"]):
            piece.replace_with(piece.replace("|", r"\|"))
    for table in page("table"):
        _fill_row_spans(table, page)
    converter = MarkdownConverter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="<sup>",  # Or else 10 to the power 3 would read as 103.
    )
    text = re.sub(r"\n{3,}", "\n\n", converter.convert_soup(page)).strip()
    return f"{text}\n" if text else ""


def _fill_row_spans(table: Any, page: Any) -> None:
    """Repeat a cell in each row that it spans, so that the cells beside it keep their columns."""
    if not table.find(rowspan=True):
        return
    rows = [row for row in table("tr") if row.find_parent("table") is table]
    spare = 20 * len(table(["td", "th"]))  # A small page must not grow without bound.
    for row, below in pairwise(rows):
        column = 0
        for cell in row(["td", "th"], recursive=False):
            if (span := _span(cell, "rowspan")) > 1 and (spare := spare - 1) > 0:
                copy = page.new_tag("td", rowspan=str(span - 1), colspan=cell.get("colspan", "1"))
                copy.string = cell.get_text(" ")[:200]
                others, passed = below(["td", "th"], recursive=False), 0
                while others and passed < column:
                    passed += _span(others.pop(0), "colspan")
                below.insert(below.index(others[0]) if others else len(below), copy)
            column += _span(cell, "colspan")


def _span(cell: Any, attribute: str) -> int:
    value = cell.get(attribute, "")
    return int(value) if value.isdecimal() else 1


def _read_docx(file: IO[bytes], name: str) -> Iterator[Document]:
    import mammoth
    from bs4 import BeautifulSoup

    html = mammoth.convert_to_html(
        file,
        convert_image=mammoth.images.img_element(lambda _: {}),
        style_map="comment-reference => sup\np.Title => h1:fresh",
        external_file_access=False,
    ).value
    text = _markdown(html)
    archive = zipfile.ZipFile(file)  # mammoth skips the pages' headers and footers.
    for part in filter(None, map(_WORD_MARGINS.fullmatch, archive.namelist())):
        paragraphs = BeautifulSoup(archive.read(part[0]), "xml")("w:p")
        lines = ("".join(run.text or " " for run in p(["w:t", "w:tab"])) for p in paragraphs)
        if words := " ".join(" ".join(lines).split()):
            text += f"\n[Page {part[1]}: {words}]\n"
    yield Document(name, text)


def _read_pptx(file: IO[bytes], name: str) -> Iterator[Document]:
    from pptx import Presentation

    blocks = []
    for number, slide in enumerate(Presentation(file).slides, 1):
        title = slide.shapes.title
        heading = " ".join(title.text.split()) if title else ""
        blocks.append(f"# Slide {number}: {heading}".removesuffix(": "))
        blocks += _shape_texts(shape for shape in slide.shapes if shape != title)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and notes.text:
            blocks.append(f"Notes: {notes.text}")
    text = "\n\n".join(filter(None, blocks)).replace("\v", "\n")
    yield Document(name, f"{text}\n" if text else "")


def _shape_texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):  # A group.
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text.strip()
        elif getattr(shape, "has_table", False):
            yield _markdown_table([cell.text for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart_texts(shape.chart)


def _chart_texts(chart: Any) -> Iterator[str]:
    yield f"Chart: {chart.chart_title.text_frame.text}" if chart.has_title else "Chart:"
    try:
        for plot in chart.plots:
            rows = [[series.name, *series.values] for series in plot.series]
            yield _markdown_table([["", *plot.categories], *rows])
    except (ValueError, NotImplementedError):  # python-pptx lacks some kinds, such as 3-D pies.
        yield "[Its data could not be read.]"


def _markdown_table(rows: Iterable[list[Any]]) -> str:
    cells = ([" ".join(_plain(cell).split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _read_xlsx(file: IO[bytes], name: str) -> Iterator[Document]:
    import openpyxl

    def load(values: bool) -> Any:
        return closing(openpyxl.load_workbook(file, read_only=True, data_only=values))

    # openpyxl warns of the styles and extensions that it would lose if it saved the file.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    cells = 0
    with load(values=False) as formulas, load(values=True) as values:
        for sheet in formulas.worksheets:
            writer = csv.writer(text := io.StringIO(), lineterminator="\n")
            for row in _sheet_rows(sheet, values[sheet.title]):
                if (cells := cells + max(1, len(row))) > MAX_CELLS:
                    raise ConfigError(f"{name} has over {MAX_CELLS:,} cells. Attach a part of it.")
                if any(row):
                    writer.writerow(row)
            yield Document(f"{name} (sheet {printable(sheet.title)})", text.getvalue())


def _sheet_rows(formulas: Any, values: Any) -> Iterator[list[str]]:
    """Each cell's value. A formula that no spreadsheet program has computed is given as written."""
    for sheet in (formulas, values):
        sheet.reset_dimensions()  # Some programs state too small a size, which would cut rows.
    computed, position = values.iter_rows(), 0  # Read only as far as the last formula.
    for number, row in enumerate(formulas.iter_rows(), 1):
        if any(cell.data_type == "f" for cell in row):
            saved, position = next(islice(computed, number - position - 1, None)), number
            pairs = zip(row, saved, strict=True)
            row = [a if b.value is None and b.data_type == "n" else b for a, b in pairs]
        yield [_cell_text(cell) for cell in row]


def _cell_text(cell: Any) -> str:
    value = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if type(value) in (int, float):
        style = cell.number_format or ""
        if re.search(r"[0#] ?%", style):
            return f"{value * 100:.15g}%"
        if re.fullmatch("00+", style) and isinstance(value, int):  # As for a postal code.
            return str(value).zfill(len(style))
    return _plain(value)


def _plain(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # The precision that Excel keeps.
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


OFFICE_READERS: dict[str, Callable[[IO[bytes], str], Iterator[Document]]] = {
    ".docx": _read_docx,
    ".pptx": _read_pptx,
    ".xlsx": _read_xlsx,
    ".xlsm": _read_xlsx,
}

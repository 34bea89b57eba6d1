"""Finds the header of a CSV file and counts its rows of data, for an outline."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from statistics import median_high

_SAMPLE_ROWS = 50
_TOTAL = re.compile(
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|gesamt|average|合计|合計|итого)"
    r"(?: for .*| \(.*\))? ?:?",
    re.I,
)
_GROUP_TOTAL = re.compile(r".+ (?:sub)?total|(?:sub)?total .+", re.I)
_NOTE = re.compile(r"^[#*(`]|: |^\S+ \S+ ")


@dataclass(frozen=True)
class TableShape:
    """A table's header, and how many rows of data and of totals lie under it."""

    header: list[str]
    rows: int
    totals: int


def measure_table(text: str) -> TableShape | None:
    """Titles, footnotes, empty rows and repeated headers are not data. None if it is no table."""
    try:
        rows = _rows(text, max(",;\t|", key=lambda mark: _agreement(text, mark)))
        if not (top := list(islice(rows, _SAMPLE_ROWS))):
            return None
        # A title is narrower than the rows under it, and a header is not.
        width = median_high(map(len, top))
        start = next(index for index, row in enumerate(top) if len(row) >= width)
        header, *body = top[start:]
        if len(body) > 1 and _names_groups(header, body[0], body[1]):
            header, *body = body
        if len(body) > 1 and _is_units(body[0], body[1]):
            del body[0]
        return _count_rows(header, chain(body, rows), width)
    except csv.Error:  # A quote that never closes, or a huge field.
        return None


def _has_digits(cells: list[str]) -> bool:
    return any(map(str.isdigit, "".join(cells)))


def _names_groups(row: list[str], second: list[str], third: list[str]) -> bool:
    """Whether `row` has gaps that a real header fills, with the first numbers under that."""
    return row.count("") > second.count("") and not _has_digits(second) and _has_digits(third)


def _is_units(row: list[str], below: list[str]) -> bool:
    """Whether `row` holds only short words, such as "kg" or "$", each above a number."""
    filled = [pair for pair in zip_longest(row, below, fillvalue="") if pair[0]]
    return not _has_digits(row) and all(len(a) < 10 and _has_digits([b]) for a, b in filled)


def _count_rows(header: list[str], rows: Iterator[list[str]], width: int) -> TableShape:
    data = totals = notes = unlabelled = 0
    last = header
    for row in rows:
        if row == header:
            continue
        label = next(filter(None, row))
        # "North Total" with every cell filled is more likely to be a name.
        has_gaps = len(row) < width or "" in row
        if _TOTAL.fullmatch(label) or (has_gaps and _GROUP_TOTAL.fullmatch(label)):
            totals += 1
        elif len(row) == 1 < width and _NOTE.search(label):
            notes += 1  # Footnotes, unless more data follows.
        else:
            data, notes, last = data + notes + 1, 0, row
            unlabelled += not row[0]
    # A last row of numbers alone, in a table whose other rows all have a first cell.
    if data > 2 and unlabelled == 1 and not last[0] and not any(map(str.isalpha, "".join(last))):
        data, totals = data - 1, totals + 1
    return TableShape(header, data, totals)


def _agreement(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows `delimiter` splits into one number of cells, and that number."""
    widths = [len(row) for row in islice(_rows(text[:20_000], delimiter), _SAMPLE_ROWS)]
    return max(((widths.count(width), width) for width in widths if width > 1), default=(0, 0))


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """The rows that have any text, without their trailing empty cells."""
    lines = io.StringIO(text, newline=None)
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield cells

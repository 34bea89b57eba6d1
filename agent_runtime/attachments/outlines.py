"""An outline of documents that are too long to show, made with no language model."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from agent_runtime.attachments.landmarks import landmarks, suffix_of
from agent_runtime.messages import Document

_WIDTH = 100
_SHORT_LINE = 16
_WORD = re.compile(r"\S")


def outline(documents: Sequence[Document], characters: int) -> str:
    """Numbered lines from each document, or a tree if they are too many. Within `characters`."""
    titles = [_title(document) for document in documents]
    spare = characters - len("\n".join(titles))
    if spare < 0:
        return _tree(documents, characters)
    bodies = [""] * len(documents)
    # The shortest go first, and what they do not use passes to the rest.
    order = sorted(range(len(documents)), key=lambda index: len(documents[index].text))
    for done, index in enumerate(order):
        bodies[index] = _body(documents[index], spare // (len(order) - done))
        spare -= len(bodies[index])
    return "\n".join(title + body for title, body in zip(titles, bodies, strict=True))


def _title(document: Document) -> str:
    text = document.text
    lines = text.count("\n") + (text[-1:] not in ("", "\n"))
    return f"{document.name} ({_count(lines, 'line')})"


def _body(document: Document, room: int) -> str:
    text = document.text
    if room < 2 * _SHORT_LINE:
        return ""
    if suffix_of(document) in (".csv", ".tsv") and (table := _table(text, room)):
        return table
    most = room // _SHORT_LINE
    starts = landmarks(document, most // 2) or _spaced_lines(text, most)
    count = min(len(starts), most)
    while count:
        body = _quote(text, [starts[i * len(starts) // count] for i in range(count)], room)
        if len(body) <= room:
            return body
        count = min(count - 1, count * room // len(body))
    return ""


def _spaced_lines(text: str, count: int) -> list[int]:
    """The first line with words in each of `count` equal stretches."""
    starts = []
    for index in range(count):
        begin, end = index * len(text) // count, (index + 1) * len(text) // count
        if begin:
            begin = text.find("\n", begin - 1, end) + 1 or end
        if word := _WORD.search(text, begin, end):
            starts.append(word.start())
    return starts


def _quote(text: str, starts: list[int], room: int) -> str:
    width = min(_WIDTH, room - _SHORT_LINE)
    quoted, number, counted = [], 1, 0
    for start in starts:
        number, counted = number + text.count("\n", counted, start), start
        line = text[start : start + width + 1].partition("\n")[0].rstrip()
        quoted.append(f"\n  {number}: {_cut(line, width)}")
    return "".join(quoted)


def _table(text: str, room: int) -> str:
    delimiter = max(",;\t|", key=text[:2000].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
    rows = (row for row in reader if "".join(row).strip())
    try:
        if not (top := list(islice(rows, 10))):
            return ""
        # A title above the header fills only the first column.
        at = next((index for index, row in enumerate(top) if any(row[1:])), 0)
        count = len(top) - at - 1 + sum(1 for _ in rows)
    except csv.Error:  # A quote that never closes, or a huge field.
        return ""
    header = " ".join(", ".join(top[at]).split())
    return _cut(f"\n  {_count(count, 'row')} under: {header}", room)


def _tree(documents: Sequence[Document], room: int) -> str:
    """Shallow before deep, and large folders before small ones and files, while there is room."""
    paths = [tuple(document.name.split("/")) for document in documents]
    folders = Counter(path[:depth] for path in paths for depth in range(1, len(path)))
    title = f"{_count(len(paths), 'file')}, among them:"
    room -= len(title)
    shown: dict[tuple[str, ...], str] = {}
    for path in sorted([*folders, *paths], key=lambda path: (len(path), -folders[path])):
        size = f"/ ({_count(folders[path], 'file')})" if path in folders else ""
        line = f"\n{'  ' * (len(path) - 1)}{path[-1]}{size}"
        if len(line) <= room and (len(path) == 1 or path[:-1] in shown):
            shown[path] = line
            room -= len(line)
    return "" if room < 0 else title + "".join(shown[path] for path in sorted(shown))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"

"""An outline of documents that are too long to show, made with no language model."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from agent_runtime.attachments.tables import measure_table
from agent_runtime.messages import Document

_WIDTH = 100
_SHORT_LINE = 16
_WORD = re.compile(r"\S")
_TABLE = re.compile(r"(?i:\.[ct]sv| \(sheet .*\))(?: \(\d+\))?$")
_AS_MARKDOWN = (".md", ".markdown", ".mdx", ".html", ".htm", ".xhtml", ".docx", ".pptx")

# Each pattern starts at a line break, which is found far faster than `^`, and looks a bounded
# way ahead.
_MARKDOWN = re.compile(r"\n(?=(```|~~~)|(#{1,6}) |\w[^\n]{0,99}+\n(=|-)\3\3++ *+\n)")
_PROSE = re.compile(
    r"\n(?=#{1,6} |(?i:chapter|part|section|appendix|article) [\dIVXA-Z]+\b"
    r"|\d{1,2}(?:\.\d{1,2}){0,3}\.? [A-Z][^\n.]{2,70}+\n|[A-Z][A-Z ,'-]{5,70}+\n"
    r"|\w[^\n]{0,99}+\n[=~^*-]{3,200}+ *+\n)"
)
_DEFINITION = re.compile(
    r"\n(?=(?:def|class|async|function|export|func|fn|pub|impl|trait|struct|enum|interface|type"
    r"|module|public|internal|abstract|final|typedef|object|fun|data|sub|(?i:create))[ (<]"
    r"|[A-Za-z_][\w:<>*&, ]{0,99}+\([^\n;]{0,200}(?:\{\n|\)\n\{))"  # As in C and the shell.
)
_CODE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|go|rs|java|kt|scala|cs|swift|[ch](pp)?|cc|cu|rb|php|pl|lua|sh|sql|dart)"
)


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
    if _TABLE.search(document.name) and (table := _table(text, room)):
        return table
    most = room // _SHORT_LINE
    starts = _heading_starts(document, most // 2) or _spaced_lines(text, most)
    count = min(len(starts), most)
    while count:
        body = _quote(text, [starts[i * len(starts) // count] for i in range(count)], room)
        if len(body) <= room:
            return body
        count = min(count - 1, count * room // len(body))
    return ""


def _heading_starts(document: Document, most: int) -> list[int]:
    """Offsets of the headings or top-level definitions. Minor headings give way past `most`."""
    text, suffix = f"\n{document.text}\n", PurePosixPath(document.name).suffix.lower()
    if suffix in _AS_MARKDOWN:
        return _markdown_headings(text, most)
    if _CODE.fullmatch(suffix):
        return [match.start() for match in _DEFINITION.finditer(text)]
    if suffix in ("", ".txt", ".rst", ".pdf"):
        found = [match.start() for match in _PROSE.finditer(text)]
        return found if len(found) > 2 else []  # One or two are likely to be chance.
    return []


def _markdown_headings(text: str, most: int) -> list[int]:
    levels: list[list[int]] = [[] for _ in range(6)]
    fence = None
    for match in _MARKDOWN.finditer(text):
        mark, hashes, underline = match.groups()
        if mark and fence in (None, mark):
            fence = None if fence else mark
        elif not fence:
            levels[len(hashes) - 1 if hashes else "=-".index(underline)].append(match.start())
    found: list[int] = []
    for level in levels:
        if len(found) > most // 4 and len(found) + len(level) > most:
            break
        found += level
    return sorted(found)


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
    if not (table := measure_table(text)):
        return ""
    totals = f", besides {_count(table.totals, 'row')} of totals," if table.totals else ""
    header = " ".join(", ".join(table.header).split()).lstrip(", ")
    return _cut(f"\n  {_count(table.rows, 'row')}{totals} under: {header}", room)


def _tree(documents: Sequence[Document], room: int) -> str:
    """A tree of the paths that fit, preferring shallow ones, and then large folders."""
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
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"

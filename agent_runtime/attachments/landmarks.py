"""Finds the lines that say most about a document's shape."""

import re
from pathlib import PurePosixPath

from agent_runtime.messages import Document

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


def suffix_of(document: Document) -> str:
    return PurePosixPath(document.name).suffix.lower()


def landmarks(document: Document, most: int) -> list[int]:
    """Where its headings or top-level definitions start. Minor headings go first, past `most`."""
    text, suffix = f"\n{document.text}\n", suffix_of(document)
    if suffix in (".md", ".markdown", ".mdx"):
        return _headings(text, most)
    if _CODE.fullmatch(suffix):
        return [match.start() for match in _DEFINITION.finditer(text)]
    if suffix in ("", ".txt", ".rst", ".pdf"):
        found = [match.start() for match in _PROSE.finditer(text)]
        return found if len(found) > 2 else []  # One or two are likely to be chance.
    return []


def _headings(text: str, most: int) -> list[int]:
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

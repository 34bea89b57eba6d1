"""Divides a docstring between a schema's description and its properties.

The description is the author's own text with the parameters' entries cut out. Rebuilding it from
a parser's sections would drop whatever that parser does not know.
"""

import inspect
import re
from collections.abc import Collection

_TITLE = r"(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params|Attributes|Fields)"
_TEXT = r"(?P<text>.*(?:\n+(?P=indent) +\S.*)*)\n?"  # With the lines that are indented under it.
_NAMES = r"^(?P<indent> *)(?:[-*] )?`?(?P<names>\w+(?:, \w+)*)`?"

_NEXT_TITLE = r"(?=^(?P=margin)[A-Z][\w ]*(?::$|\n *---)|\Z)"
_SECTION = re.compile(
    rf"^(?P<margin> *){_TITLE}(?::|\n *(?P<dashes>-{{3,}}))\n(?P<body>(?s:.*?)){_NEXT_TITLE}", re.M
)
_GOOGLE = re.compile(rf"{_NAMES}(?: ?\(.*?\))?:{_TEXT}", re.M)
_NUMPY = re.compile(rf"{_NAMES}(?: ?:.*)?${_TEXT}", re.M)
_SPHINX = re.compile(
    r"^(?P<indent> *)[:@](?:param|parameter|arg|argument|key|keyword|ivar|(?P<type>type|vartype))"
    rf" (?:[^:\n]* )?(?P<names>\w+):{_TEXT}",
    re.M,
)


def split_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and the text of each of `names`. Google, NumPy and Sphinx styles."""
    texts: dict[str, str] = {}

    def cut_entry(entry: re.Match[str]) -> str:
        listed = entry["names"].split(", ")
        if not all(name in names for name in listed):
            return entry[0]
        if not entry.groupdict().get("type"):
            for name in listed:
                texts[name] = join_descriptions(texts.get(name), inspect.cleandoc(entry["text"]))
        return ""

    def cut_section(section: re.Match[str]) -> str:
        rest = (_NUMPY if section["dashes"] else _GOOGLE).sub(cut_entry, section["body"])
        return section[0] if rest == section["body"] else rest

    text = re.sub(r" +$", "", docstring, flags=re.M)
    text = _SPHINX.sub(cut_entry, _SECTION.sub(cut_section, text))
    return re.sub(r"\n{3,}", "\n\n", text).strip(), texts


def join_descriptions(*texts: str | None) -> str:
    """Each text once, for a value that is described in several places."""
    return "\n".join(dict.fromkeys(filter(None, texts)))

"""The texts that retrieval compares: what a tool says of itself, and the parts of a request."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice

from agent_runtime.messages import encodable
from agent_runtime.retrieval.bm25 import STOP, split_identifiers, terms
from agent_runtime.tools.tool import Tool

MAX_SUMMARY = 1000
MAX_DETAILS = 2000
MAX_EMBEDDED = 700
MAX_SCHEMA_NODES = 500
MAX_PARTS = 32

_BREAK = re.compile(
    r"(?<=[.?!;])\s+|[\n\u3002\uff01\uff0c\uff1b\uff1f]"
    r"|\b(?:and|then|also|as well as|그리고)\s"
    r"|,\s+(?=[^\W\d]+ \w)",  # Before a phrase, but not within "Austin, TX." or "1, 2, 3".
    re.IGNORECASE,
)

# A request names a thing, such as "setup.py", where a description names its kind, "a file".
_KINDS = {
    r"(?:https?://|www\.)\S+": "URL web page {}",
    r"[\w.+-]+@[\w-]+\.[\w.]+": "email address {}",
    r"[A-Za-z_][\w.]*\(\)": "function in source code",
    r"[\w./~-]*[A-Za-z_]{2}\.(?!(?:com|org|net|io|edu|gov)\b)[a-z][a-z0-9]{0,4}\b(?![./]\w)"
    r"|(?:README|LICEN[SC]E|CHANGELOG|(?!Profile)[A-Z][a-z]+file)\b": "file {}",
    r"(?:~|\.{0,2})/[\w./-]+": "directory path {}",
    r"[a-z][a-z0-9-]{2,}/[a-z][\w-]{2,}(?![\w/])": "",  # A proper name, such as "acme/shop".
    r"(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b": "SHA hash",
    r"[a-z]{2,}(?:_[a-z]+|[A-Z][a-z]+)+\b": "source code {}",
    r"\d{4}-\d\d-\d\d\b": "date {}",
}
_THING = re.compile(rf"(?<![\w/.~-])(?:{'|'.join(f'({pattern})' for pattern in _KINDS)})")
_ACRONYM = re.compile(r"\b([A-Z]{2,4}|[b-df-hj-np-tv-xz]{2,4}?)(s?)\b")
_ID = re.compile(r"(?:^|(.+) )(?:id|uuid)s?|(.+) (?:number|code|key|slug)s?")
_SUBJECT_END = re.compile(r" (?:by|with|for|from|to|details?|info|status)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\W*(?:what|which|who|where|when|why|how|is|are|do|does|did|has|have|any\w*|show)\b",
    re.IGNORECASE,
)
FINDING = frozenset(["list", "search", "find", "lookup", "look", "query", "resolv"])
_READING = FINDING | {"get", "read", "fetch", "show", "view", "describ", "retriev", "return"}


def title(tool: Tool) -> str:
    """The tool's name in words."""
    words = split_identifiers(tool.name[:MAX_SUMMARY]).replace(".", " ").replace("-", " ")
    return encodable(words)


def summary(tool: Tool) -> str:
    """The name in words, and the description or else the parameters."""
    return encodable(f"{title(tool)}: {tool.description or details(tool)}"[:MAX_SUMMARY])


def passage(tool: Tool) -> str:
    """The text that is embedded: the summary, then as much of the parameters as fits."""
    parameters = details(tool) if tool.description else ""
    start = summary(tool)[: max(300, MAX_EMBEDDED - len(parameters))]
    return f"{start} {parameters}"[:MAX_EMBEDDED].rstrip()


def details(tool: Tool) -> str:
    """The names, descriptions and choices of the parameters, outermost first."""
    return encodable(" ".join(_schema_words(tool.parameters))[:MAX_DETAILS])


def _schema_words(schema: object) -> Iterator[str]:
    """Visits a bounded number of nodes, so depth, width and cycles do no harm."""
    queue = deque([schema])
    for _ in range(MAX_SCHEMA_NODES):
        if not queue:
            return
        node = queue.popleft()
        if isinstance(node, str):
            yield node[:MAX_DETAILS]
        elif isinstance(node, list):
            queue.extend(node[:MAX_SCHEMA_NODES])
        elif isinstance(node, dict):
            for key in ("description", "enum", "const", "items", "anyOf", "oneOf", "allOf"):
                if key in node:
                    queue.append(node[key])
            for key in ("properties", "$defs", "definitions"):
                if isinstance(named := node.get(key), dict):
                    for pair in islice(named.items(), MAX_SCHEMA_NODES):
                        queue.extend(pair)


def parts(request: str) -> list[str]:
    """The sentences and clauses that may each need a tool of their own."""
    found = list(dict.fromkeys(part.strip() for part in _BREAK.split(request) if terms(part)))
    if len(found) > MAX_PARTS:
        del found[MAX_PARTS // 2 : -MAX_PARTS // 2]
    return found


def reads(tool: Tool) -> bool:
    """Whether the tool seems to look something up. This guess is used only for ranking."""
    verb = tool.description[:20].partition(" ")[0]
    return tool.read_only or not _READING.isdisjoint(terms(f"{title(tool)} {verb}"))


def is_question(text: str) -> bool:
    return bool(_QUESTION.match(text))


def required_ids(tool: Tool) -> list[str]:
    """The things whose ids the tool requires: "order" for `order_id`, or for `get_order(id)`."""
    required = tool.parameters.get("required") if isinstance(tool.parameters, dict) else None
    names = required[:MAX_SCHEMA_NODES] if isinstance(required, list) else []
    matches = (_ID.fullmatch(split_identifiers(str(name)).lower()) for name in names)
    phrases = (m[1] or m[2] or _SUBJECT_END.split(title(tool))[0] for m in matches if m)
    last_words = (word for phrase in phrases for word in phrase.lower().split()[-1:])
    return [word for word in dict.fromkeys(last_words) if terms(word)]


def acronyms(titles: Iterable[str]) -> dict[str, str]:
    """Maps initials to a phrase that several tool names share, if no other phrase rivals it."""
    phrases = defaultdict[str, Counter[str]](Counter)
    known = set[str]()  # A catalogue that says "PDF" itself needs no guess at its meaning.
    for words in map(str.split, map(str.lower, titles)):
        known.update(words)
        for size in (2, 3, 4):
            for start in range(len(words) - size + 1):
                phrase = words[start : start + size]
                if STOP.isdisjoint(phrase) and _READING.isdisjoint(phrase):
                    phrases["".join(word[0] for word in phrase)][" ".join(phrase)] += 1
    best = {initials: counts.most_common(1)[0] for initials, counts in phrases.items()}
    return {
        initials: phrase
        for initials, (phrase, count) in best.items()
        if initials not in known and count > max(1, phrases[initials].total() / 2)
    }


def reworded(request: str, expansions: dict[str, str]) -> str:
    """The request in a catalogue's words, with acronyms spelled out and things given their kind."""

    def kind(match: re.Match[str]) -> str:
        return list(_KINDS.values())[(match.lastindex or 1) - 1].format(match[0])

    def spelled_out(match: re.Match[str]) -> str:
        phrase = expansions.get(match[1].lower())
        return phrase + match[2] if phrase else match[0]

    return _ACRONYM.sub(spelled_out, _THING.sub(kind, request)).strip() or request

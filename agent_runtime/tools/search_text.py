"""The texts that retrieval compares: what a tool says of itself, and the parts of a request."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from agent_runtime.messages import encodable
from agent_runtime.retrieval.bm25 import split_identifiers, terms
from agent_runtime.tools.tool import Tool

MAX_SUMMARY = 1000
MAX_DETAILS = 2000
MAX_SCHEMA_NODES = 500
MAX_PARTS = 32

_BREAK = re.compile(
    r"(?<=[.?!;])\s+|[\n\u3002\uff01\uff0c\uff1b\uff1f]"
    r"|\b(?:and|then|also|as well as|그리고)\s"
    r"|,\s+(?=[^\W\d]+ \w)",  # Before a phrase, but not within "Austin, TX." or "1, 2, 3".
    re.IGNORECASE,
)


def summary(tool: Tool) -> str:
    """The name in words, and the description or else the parameters."""
    name = split_identifiers(tool.name).replace(".", " ").replace("-", " ")
    return encodable(f"{name}: {tool.description or details(tool)}"[:MAX_SUMMARY])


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

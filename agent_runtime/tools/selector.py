"""Chooses the tools that a prompt shows."""

import logging
import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from agent_runtime.messages import ToolDefinition
from agent_runtime.tools.schema import schema_fault, with_formats_stated
from agent_runtime.tools.tool import Tool

if TYPE_CHECKING:
    from agent_runtime.retrieval.embeddings import EmbedderSource
    from agent_runtime.tools.index import ToolIndex

log = logging.getLogger("agent_runtime")

_DESCRIPTION_LENGTHS = (600, 200, 80, 0)


class ToolSelector:
    """Shows all tools while they fit `share` tokens, and past that the best for a query."""

    def __init__(
        self,
        count: Callable[[ToolDefinition], int],
        share: int,
        most: int,
        *,
        strict: bool,
        min_odds: float = 0,
        embedder: "EmbedderSource",
    ) -> None:
        self._count, self.share, self._embedder = count, share, embedder
        self.most, self._strict = most, strict  # A strict `most` holds even where more would fit.
        self._least_odds = math.log(min_odds) if min_odds > 0 else -math.inf
        self._definitions = WeakKeyDictionary[Tool, tuple[ToolDefinition, int] | None]()
        self._index: tuple[Mapping[str, Tool], ToolIndex] | None = None
        self._lock = threading.Lock()

    def fits(self, tools: Iterable[Tool], share: int) -> bool:
        """Whether all of `tools` can be shown. Pinned tools and one other always can."""
        total, choices, told = 0, 0, set[str]()
        for tool in tools:
            if found := self.definition(tool):
                total += found[1] + self._guidance_tokens(tool, told)
                choices += not tool.pinned
                told.add(tool.instructions)
            if choices > 1 and (total > share or (self._strict and choices > self.most)):
                return False
        return True

    def search(
        self,
        registry: Mapping[str, Tool],
        allowed: Mapping[str, Tool],
        query: str,
        most: int,
        share: int,
    ) -> dict[Tool, float]:
        """The best that are not pinned, with their odds: one, and as many more as fit."""
        pinned = {name for name, tool in allowed.items() if tool.pinned}
        room = share - sum(found[1] for n in pinned if (found := self.definition(allowed[n])))
        allow = None if allowed is registry and not pinned else allowed.keys() - pinned
        chosen: dict[Tool, float] = {}
        for tool, odds in self._indexed(registry).weigh(query, most + 4, allow).items():
            found = self.definition(tool) if odds >= self._least_odds or not chosen else None
            if found and len(chosen) < most:
                tokens = found[1] + self._guidance_tokens(tool, {t.instructions for t in chosen})
                if tokens <= room or not chosen:
                    chosen[tool] = odds
                    room -= tokens
        return chosen

    def definition(self, tool: Tool) -> tuple[ToolDefinition, int] | None:
        """How a prompt shows `tool`, and the tokens that takes. None if it is broken."""
        if tool not in self._definitions:
            self._definitions[tool] = self._list(tool)
        return self._definitions[tool]

    def _list(self, tool: Tool) -> tuple[ToolDefinition, int] | None:
        if fault := _fault(tool):
            log.warning("The tool %r is left out: %s.", tool.name, fault)
            return None
        parameters = {key: value for key, value in tool.parameters.items() if key != "$schema"}
        guidance = _shorten(tool.instructions, self.share)  # About a quarter of the tokens.
        description, shown = tool.description, parameters
        for length in (None, *_DESCRIPTION_LENGTHS):
            if length is not None:
                description = _shorten(tool.description, max(2 * length, 160))
                shown = _shorten_descriptions(parameters, length)
            definition = ToolDefinition(
                tool.name, description, with_formats_stated(shown), instructions=guidance
            )
            if (tokens := self._count(definition)) <= self.share // 3:
                break
        return definition, tokens

    def _guidance_tokens(self, tool: Tool, told: set[str]) -> int:
        """About what the tool's shared instructions add, unless they are among those `told`."""
        is_new = tool.instructions not in told
        return min(len(tool.instructions), self.share) // 4 if is_new else 0

    def _indexed(self, registry: Mapping[str, Tool]) -> "ToolIndex":
        with self._lock:
            if self._index is None or self._index[0] is not registry:
                log.info("Indexing %d tools", len(registry))
                from agent_runtime.tools.index import ToolIndex

                self._index = registry, ToolIndex(registry.values(), self._embedder)
            return self._index[1]


def _fault(tool: Tool) -> str | None:
    if not (isinstance(tool.name, str) and re.fullmatch(r"[^<>\x00-\x1f]{1,256}", tool.name)):
        return "its name must be one short line, with no < or >"
    if not isinstance(tool.parameters, dict) or tool.parameters.get("type", "object") != "object":
        return 'its parameters must be a JSON Schema with "type": "object"'
    return schema_fault(tool.parameters)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length].rsplit(" ", 1)[0] + "..."


def _shorten_descriptions(node: Any, length: int) -> Any:
    if isinstance(node, list):
        return [_shorten_descriptions(item, length) for item in node]
    if not isinstance(node, dict):
        return node
    literal = ("enum", "const", "default")
    shortened = {
        k: v if k in literal else _shorten_descriptions(v, length) for k, v in node.items()
    }
    if isinstance(node.get("description"), str):
        shortened["description"] = _shorten(node["description"], length)
        if not length:
            del shortened["description"]
    return shortened

"""Chooses the tools that a prompt shows."""

import logging
import math
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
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
_RUNNERS_UP = 8
"""How many tools a request may get beyond `most`, if retrieval is unsure."""
_RUNNER_UP_ODDS = math.log(0.1)
_IN_FULL = 3
"""The best tools are never shown in brief."""
_SUPPLIED = 4
"""How many of the best tools bring the suppliers of their ids."""
_SUPPLIER_LAG = 2.5
"""A supplier of ids ranks this many places behind the tool that needs it."""


@dataclass(frozen=True)
class ToolChoice:
    """How a chosen tool is shown, and retrieval's log-odds that the query needs it."""

    odds: float
    brief: bool = False


class ToolSelector:
    """Chooses a prompt's tools: all while they fit `share` tokens, or else the best for a query."""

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
        self._definitions = WeakKeyDictionary[Tool, dict[bool, tuple[ToolDefinition, int] | None]]()
        self._index: tuple[Mapping[str, Tool], ToolIndex] | None = None
        self._lock = threading.Lock()

    def fits(self, tools: Iterable[Tool], share: int) -> bool:
        """Whether all of `tools` can be shown. Pinned tools and one other always fit."""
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
        widen: bool = False,
    ) -> dict[Tool, ToolChoice]:
        """The best tool that is not pinned, and as many more as fit, with the suppliers of ids.

        With `widen`, likely runners-up are added, and the lower ranks are shown in brief if that
        makes room for them.
        """
        pinned = {name for name, tool in allowed.items() if tool.pinned}
        room = share - sum(found[1] for n in pinned if (found := self.definition(allowed[n])))
        allow = None if allowed is registry and not pinned else allowed.keys() - pinned
        extra = _RUNNERS_UP if widen and not self._strict else 0
        chosen: dict[Tool, ToolChoice] = {}
        savings = {}
        for tool, odds in self._candidates(self._indexed(registry), query, most, extra, allow):
            if not (full := self.definition(tool)) or (self._strict and len(chosen) == most):
                continue
            brief = self.definition(tool, brief=widen and len(chosen) >= _IN_FULL) or full
            tokens = brief[1] + self._guidance_tokens(tool, {t.instructions for t in chosen})
            if tokens <= room or not chosen:
                chosen[tool], savings[tool] = ToolChoice(odds), full[1] - brief[1]
                room -= tokens
        for tool, saving in savings.items():  # What room is left restores full definitions.
            if saving > max(room, 0):
                chosen[tool] = replace(chosen[tool], brief=True)
            else:
                room -= saving
        return chosen

    def _candidates(
        self, index: "ToolIndex", query: str, most: int, extra: int, allow: Collection[str] | None
    ) -> list[tuple[Tool, float]]:
        """Usable tools with their odds, in the order in which they get room."""
        ranked: dict[Tool, tuple[float, float]] = {}
        for tool, odds in index.weigh(query, most + extra + 4, allow).items():
            least = max(self._least_odds, _RUNNER_UP_ODDS if len(ranked) >= most else -math.inf)
            is_likely = odds >= least or not ranked
            if is_likely and len(ranked) < most + extra and self.definition(tool):
                ranked[tool] = len(ranked), odds
        needy = list(ranked)[:_SUPPLIED]
        for _ in range(2):  # A supplier may need an id too.
            found = [
                (tool, supplier) for tool in needy for supplier in index.suppliers(tool, allow)
            ]
            for tool, supplier in found:
                place, odds = ranked[tool][0] + _SUPPLIER_LAG, ranked[tool][1] - 1
                own_place, own_odds = ranked.get(supplier, (place, odds))
                ranked[supplier] = min(place, own_place), max(odds, own_odds)
            needy = list(dict.fromkeys(supplier for _, supplier in found))
        return [(tool, ranked[tool][1]) for tool in sorted(ranked, key=ranked.__getitem__)]

    def definition(self, tool: Tool, *, brief: bool = False) -> tuple[ToolDefinition, int] | None:
        """How a prompt shows `tool`, and the tokens that takes. None if it is broken.

        A `brief` one has a short description, and its parameters have none.
        """
        known = self._definitions.setdefault(tool, {})
        if brief not in known:
            known[brief] = self._define(tool, brief)
        return known[brief]

    def _define(self, tool: Tool, brief: bool) -> tuple[ToolDefinition, int] | None:
        if brief and not self.definition(tool):
            return None
        if not brief and (fault := _fault(tool)):
            log.warning("The tool %r is left out: %s.", tool.name, fault)
            return None
        parameters = {key: value for key, value in tool.parameters.items() if key != "$schema"}
        guidance = _shorten(tool.instructions, self.share)  # About a quarter of the tokens.
        description, shown = tool.description, parameters
        for length in (0,) if brief else (None, *_DESCRIPTION_LENGTHS):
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
        """Estimate the tokens of the tool's shared instructions, or 0 if already `told`."""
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

"""Tracks which tools one run may call, and which its prompt shows."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from agent_runtime._utils.portal import in_thread
from agent_runtime.messages import Call, ToolDefinition
from agent_runtime.tools.registry import ToolRegistry
from agent_runtime.tools.selector import ToolChoice, ToolSelector
from agent_runtime.tools.tool import Tool

log = logging.getLogger("agent_runtime")

SEARCH = "search_tools"
RECALL_NAME = "recall"
"""The loop adds this tool later, so `allow` may name it before it exists."""
_FOUND_BY_SEARCH = 3
_FOUND_BY_STEP = 2
_LAST_RESORT = -4.4
"""The log-odds of the runtime's own tools."""


class RunToolset:
    """The tools that one run may call, and the choice of those that its prompt shows."""

    def __init__(
        self, registry: ToolRegistry, selector: ToolSelector, allow: Collection[str] | None
    ) -> None:
        self._registry, self._selector = registry, selector
        self._allow = None if allow is None else set(allow)
        self._share = selector.share
        self._found: list[Tool] = []
        self._odds: dict[str, float] = {}
        self._searched: dict[tuple[str, int, int, bool], dict[Tool, ToolChoice]] = {}
        self._brief: set[str] = set()
        self._builtin: dict[str, tuple[Tool, Tool]] = {}
        self._all: dict[str, Tool] | None = None
        self._refresh()
        if unknown := sorted(self._outside(self._allow or ()) - {RECALL_NAME}):
            log.warning("allow names tools that the agent does not have: %s.", ", ".join(unknown))

    @property
    def has_tools(self) -> bool:
        return bool(self._allowed)

    @property
    def selects(self) -> bool:
        """Whether tools are chosen for each request, since they do not all fit."""
        return not self._fits

    def add_builtin(self, definition: Tool, tool: Tool) -> None:
        """Add a tool of the runtime's own. Runs share its `definition`, so it is checked once."""
        if self._allow is None or tool.name in self._allow:
            self._builtin[tool.name] = definition, tool

    def get(self, name: str) -> Tool | None:
        found = self._find_tool(name)
        return found[1] if found and self._selector.definition(found[0]) else None

    def own(self, name: str) -> Tool | None:
        """One of the agent's tools, as opposed to the runtime's."""
        return self._allowed.get(name)

    def definition(self, name: str) -> ToolDefinition | None:
        found = self._find_tool(name)
        return next(iter(self._definitions(found[:1])), None) if found else None

    def is_current(self, shown: ToolDefinition) -> bool:
        """Whether `shown` defines a tool that this run may call, in full or in brief."""
        found = self._find_tool(shown.name)
        forms = (self._selector.definition(found[0], brief=b) for b in (False, True) if found)
        return any(form and form[0] == shown for form in forms)

    def unseen(
        self, names: Iterable[str], shown: Collection[ToolDefinition]
    ) -> list[ToolDefinition]:
        """The definitions that a prompt lacks. A brief one is not added beside its full one."""
        covered = {t.name for t in shown if t.name in self._brief and self.is_current(t)}
        wanted = (self.definition(name) for name in dict.fromkeys(names) if name not in covered)
        return [tool for tool in wanted if tool and tool not in shown]

    def callable(
        self, shown: Iterable[ToolDefinition], *, required: bool
    ) -> tuple[ToolDefinition, ...]:
        """The tools `shown` that may be called. A built-in one cannot be the `required` call."""
        builtin = self._outside(self._builtin) if required else ()
        return tuple(
            {t.name: t for t in shown if self.get(t.name) and t.name not in builtin}.values()
        )

    def limit(self, tokens: int) -> None:
        """Give the tools only `tokens`, when a long request leaves less than their usual share."""
        if tokens < self._share:
            self._share, self._all = tokens, None
            self._refresh()

    async def for_request(self, request: str) -> list[ToolDefinition]:
        if self._fits:
            return self._definitions(self._allowed.values())
        pinned = [tool for tool in self._allowed.values() if tool.pinned]
        # Tools that every run shows go first, so that runs share a prefix in the KV cache.
        fixed = [*pinned, *([] if SEARCH in self._allowed else [_SEARCH])]
        best = await self._best(request, self._selector.most, widen=True)
        self._odds = {tool.name: choice.odds for tool, choice in best.items()}
        self._brief = {tool.name for tool, choice in best.items() if choice.brief}
        return self._definitions([*fixed, *best])

    @property
    def odds(self) -> dict[str, float]:
        """Retrieval's log-odds that the request needs each tool."""
        own = self._outside([SEARCH, *self._builtin])
        return self._odds | dict.fromkeys(own, _LAST_RESORT)

    async def after_step(self, plan: str, calls: Sequence[Call]) -> list[ToolDefinition]:
        """The tools to add after a step, in full.

        They are those that the model searched for, that match its `plan`, that an error names, and
        those shown in brief whose call failed.
        """
        self._refresh()
        self._odds = {}  # The next step may want any of them.
        if self._fits:
            return self._definitions(self._allowed.values())
        found, self._found = self._found, []
        if plan.strip():
            found += await self._best(plan, _FOUND_BY_STEP)
        words = (w for c in calls for w in re.findall(r"\w+(?:[-._]\w+)+", (c.error or "")[:2000]))
        named = [self._allowed[word] for word in dict.fromkeys(words) if word in self._allowed]
        failed = (c.name for c in calls if c.error and c.name in self._brief)
        found += [*named[:_FOUND_BY_STEP], *filter(None, map(self._allowed.get, failed))]
        self._brief -= {tool.name for tool in found}
        return self._definitions(found)

    async def _find(self, query: str) -> str:
        found = await self._best(query, _FOUND_BY_SEARCH)
        self._found += found
        return f"Found {', '.join(tool.name for tool in found) or 'nothing'}."

    async def _best(self, query: str, most: int, *, widen: bool = False) -> dict[Tool, ToolChoice]:
        registry, allowed = self._all or {}, self._allowed
        key, searched = (query, most, self._share, widen), self._searched
        if key not in searched:
            searched[key] = await in_thread(lambda: self._selector.search(registry, allowed, *key))
        return searched[key]

    def _outside(self, names: Iterable[str]) -> set[str]:
        # Subtracting the keys would walk the whole registry.
        return {name for name in names if name not in self._allowed}

    def _find_tool(self, name: str) -> tuple[Tool, Tool] | None:
        if tool := self._allowed.get(name):
            return tool, tool
        if name == SEARCH and not self._fits:
            return _SEARCH, replace(_SEARCH, function=self._find)
        return self._builtin.get(name)

    def _definitions(self, tools: Iterable[Tool]) -> list[ToolDefinition]:
        define = self._selector.definition
        forms = (define(tool, brief=tool.name in self._brief) for tool in dict.fromkeys(tools))
        return [form[0] for form in forms if form]

    def _refresh(self) -> None:
        tools, allow = self._registry.tools(), self._allow
        if tools is not self._all:
            self._all, self._searched = tools, {}
            self._allowed = (
                tools if allow is None else {n: t for n, t in tools.items() if n in allow}
            )
            self._fits = self._selector.fits(self._allowed.values(), self._share)
            if self._fits:
                self._brief = set()


_SEARCH = Tool(
    SEARCH,
    "Find more tools, if none listed can do the job.",
    {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    RunToolset._find,
)

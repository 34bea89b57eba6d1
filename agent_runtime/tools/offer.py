"""The tools of one run."""

import logging
import re
from collections.abc import Collection, Iterable

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Call, Listing
from agent_runtime.portal import in_thread
from agent_runtime.tools.catalogue import Catalogue
from agent_runtime.tools.function import as_tool
from agent_runtime.tools.picker import Picker
from agent_runtime.tools.tool import Tool

log = logging.getLogger("agent_runtime")

SEARCH = "search_tools"
_FOUND_BY_SEARCH = 3
_FOUND_BY_STEP = 2


class Offer:
    """What a run may call, and which of that its prompt should show."""

    def __init__(self, catalogue: Catalogue, picker: Picker, allow: Collection[str] | None) -> None:
        if isinstance(allow, str):
            raise ConfigError(f"allow must be a list of tool names, such as [{allow!r}].")
        self._catalogue, self._picker = catalogue, picker
        self._allow = (
            None if allow is None else {a if isinstance(a, str) else as_tool(a).name for a in allow}
        )
        self._share = picker.share
        self._found: list[Tool] = []
        query = {
            "type": "object",
            "properties": {"query": {"type": "string"}},
            "required": ["query"],
        }
        self._search = Tool(
            SEARCH, "Find more tools, if none listed can do the job.", query, self._find
        )
        self._all: dict[str, Tool] | None = None
        self._refresh()
        if unknown := sorted(map(str, (self._allow or set()) - self._allowed.keys())):
            log.warning("allow names tools that the agent does not have: %s.", ", ".join(unknown))

    def get(self, name: str) -> Tool | None:
        tool = self._allowed.get(name, self._search if name == SEARCH and not self._fits else None)
        return tool if tool and self._picker.listing(tool) else None

    def listing(self, name: str) -> Listing | None:
        tool = self.get(name)
        return self._listings([tool])[0] if tool else None

    def limit(self, tokens: int) -> None:
        """A long request leaves the tools only `tokens`, so they may need ranking after all."""
        if tokens < self._share:
            self._share, self._all = tokens, None
            self._refresh()

    async def for_request(self, request: str) -> list[Listing]:
        if self._fits:
            return self._listings(self._allowed.values())
        pinned = [tool for tool in self._allowed.values() if tool.pinned]
        # What every run shows goes first, where the KV cache keeps it.
        fixed = [*pinned, *([] if SEARCH in self._allowed else [self._search])]
        return self._listings(fixed + await self._best(request, self._picker.most))

    async def after_step(self, plan: str, calls: Iterable[Call]) -> list[Listing]:
        """Tools that the model searched for, that its words call for, or that an error names."""
        self._refresh()
        if self._fits:
            return self._listings(self._allowed.values())
        found, self._found = self._found, []
        if plan.strip():
            found += await self._best(plan, _FOUND_BY_STEP)
        words = (w for c in calls for w in re.findall(r"\w+(?:[-._]\w+)+", (c.error or "")[:2000]))
        named = [self._allowed[word] for word in dict.fromkeys(words) if word in self._allowed]
        return self._listings(found + named[:_FOUND_BY_STEP])

    async def _find(self, query: str) -> str:
        found = await self._best(query, _FOUND_BY_SEARCH)
        self._found += found
        return f"Found {', '.join(tool.name for tool in found) or 'nothing'}."

    async def _best(self, query: str, most: int) -> list[Tool]:
        catalogue, allowed = self._all or {}, self._allowed
        return await in_thread(
            lambda: self._picker.search(catalogue, allowed, query, most, self._share)
        )

    def _listings(self, tools: Iterable[Tool]) -> list[Listing]:
        return [found[0] for tool in dict.fromkeys(tools) if (found := self._picker.listing(tool))]

    def _refresh(self) -> None:
        tools, allow = self._catalogue.tools(), self._allow
        if tools is not self._all:
            self._all = tools
            self._allowed = (
                tools if allow is None else {n: t for n, t in tools.items() if n in allow}
            )
            self._fits = self._picker.fits(self._allowed.values(), self._share)

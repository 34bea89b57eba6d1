"""What all clients share: one agent, which starts while the handshake is answered."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ConfigError
from agent_runtime.messages import ToolDefinition
from agent_runtime.tools.selector import ToolSelector
from agent_runtime.tools.tool import Tool

if TYPE_CHECKING:
    from agent_runtime.agent import Agent

AgentSource: TypeAlias = "Agent | Callable[[], Agent]"

SMALL_CATALOGUE = 20
FOUND = 8
_FOUND_CHARACTERS = 60_000
_HEAD_START_SECONDS = 0.25


class SharedAgent:
    """Starts the agent for the clients that `scopes` name. Await `ready` before any other use."""

    agent: "Agent"
    _selector: ToolSelector

    def __init__(self, source: AgentSource, scopes: Sequence[str]) -> None:
        self._source, self.scopes = source, scopes
        self._needed, self._started = asyncio.Event(), asyncio.Event()

    async def start(self) -> None:
        """Make the agent and open its tools. Its model loads at its first run."""
        source = self._source
        agent = await self._make(source) if callable(source) else source
        from agent_runtime.agent import Agent  # Not before the handshake, as it is slow to import.
        from agent_runtime.sandbox import Sandbox

        if not isinstance(agent, Agent):
            raise ConfigError(f"Give an Agent, or a function that makes one, not {agent!r:.80}.")
        self.agent = agent
        self._selector = ToolSelector(
            _characters, _FOUND_CHARACTERS, FOUND, strict=True, embedder=agent.embedder
        )
        await agent.registry.open()
        for sandbox in agent.registry.sources:
            if isinstance(sandbox, Sandbox):
                await sandbox.reserve(self.scopes)
        self._started.set()

    async def ready(self) -> None:
        self._needed.set()
        await self._started.wait()

    async def close(self) -> None:
        if self._started.is_set():
            try:
                await self.agent.aclose()
            finally:
                await self.agent.registry.close()

    def find(self, name: str) -> Tool | None:
        """As in a run, a tool with a broken definition is left out."""
        tool = self.agent.registry.tools().get(name)
        return tool if tool and self._selector.definition(tool) else None

    async def search(self, query: str) -> list[ToolDefinition]:
        tools = self.agent.registry.tools()
        return await in_thread(lambda: self._search(tools, query))

    async def _make(self, make: Callable[[], "Agent"]) -> "Agent":
        # The handshake gets a head start, as a heavy import holds the interpreter's lock.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._needed.wait(), _HEAD_START_SECONDS)
        return await in_thread(make)

    def _search(self, tools: dict[str, Tool], query: str) -> list[ToolDefinition]:
        if len(tools) <= SMALL_CATALOGUE:
            best = _by_words([t for t in tools.values() if self._selector.definition(t)], query)
        else:
            best = [*self._selector.search(tools, tools, query, FOUND, _FOUND_CHARACTERS)]
            best += [tool for tool in tools.values() if tool.pinned]
        return [found[0] for tool in best if (found := self._selector.definition(tool))]


def _by_words(tools: list[Tool], query: str) -> list[Tool]:
    """A few tools can all be shown, which spares the seconds that an embedder takes to load."""
    from agent_runtime.retrieval.bm25 import BM25Index
    from agent_runtime.retrieval.proximity import clip
    from agent_runtime.tools.search_text import details, summary

    if not tools:
        return []
    scores = BM25Index(f"{summary(t)} {details(t)}" for t in tools).scores(clip(query))
    return [tools[row] for row in (-scores).argsort(kind="stable")]


def _characters(tool: ToolDefinition) -> int:
    return len(json.dumps(vars(tool)))

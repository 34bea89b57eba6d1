"""A model that follows a script, for tests of agents and tools."""

import asyncio
import copy
import json
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from agent_runtime.errors import ModelError
from agent_runtime.events import Text
from agent_runtime.messages import (
    AssistantMessage,
    Message,
    Modality,
    Prompt,
    ToolCall,
    ToolDefinition,
    ToolResultsMessage,
    Usage,
)
from agent_runtime.models.model import GenerationParams, Listener, ModelResponse
from agent_runtime.models.prices import FREE, Prices
from agent_runtime.models.profile import NEUTRAL, ProfileOverride, overridden
from agent_runtime.run_context import NO_RUN, RunContext

ScriptedTurn = str | Sequence[tuple[str, dict[str, Any]]]


class ScriptedModel:
    """Each turn is an answer, or a list of calls as `(name, arguments)`.

    It counts four characters as a token, and writes summaries without using up a turn.
    """

    name, profile = "scripted", NEUTRAL

    def __init__(
        self,
        turns: Iterable[ScriptedTurn],
        *,
        context_limit: int = 32768,
        takes: Iterable[Modality] = (),
        prices: Prices = FREE,
    ) -> None:
        self._turns, self.takes, self.price = deque(turns), frozenset(takes), prices.cost
        self.context_limit, self.context_tokens = context_limit, 4096
        self.prompts: list[Prompt] = []
        """What the model was shown for each turn."""

    def with_profile(self, override: ProfileOverride) -> Self:
        other = copy.copy(self)
        other.profile = overridden(self.profile, override)
        return other

    def count(self, prompt: Prompt) -> int:
        texts = [prompt.instructions, *map(_text, prompt.messages)]
        return sum(map(_tokens, texts)) + sum(map(self.count_tool, prompt.all_tools))

    def count_tool(self, tool: ToolDefinition) -> int:
        return _tokens(json.dumps([tool.name, tool.description, tool.parameters]))

    def reading_seconds(self, tokens: int) -> None:
        return None

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        if params.summarising:
            starts = " ".join(_text(message)[:200] for message in prompt.messages[:-1])
            reply = AssistantMessage(starts[: 4 * (params.max_tokens or 100)])
        else:
            self.prompts.append(prompt)
            reply = await self._play(params, listen)
        size = self.count(prompt)
        usage = Usage(size, 0, _tokens(_text(reply)), size, 1)
        return ModelResponse(reply, replace(usage, cost=self.price(usage)))

    async def _play(self, params: GenerationParams, listen: Listener) -> AssistantMessage:
        if not self._turns:
            raise ModelError("The ScriptedModel has no turn left. Add one, or lower max_steps.")
        turn = self._turns.popleft()
        if isinstance(turn, str):
            listen(Text(turn))
            return AssistantMessage(turn)
        if len(turn) > params.max_calls:
            raise ModelError(
                f"A turn has at most {params.max_calls} calls, and the script has {len(turn)}."
            )
        calls = tuple(ToolCall(name, arguments) for name, arguments in turn)
        for call in calls:
            listen(call)
            await asyncio.sleep(0)
        return AssistantMessage("", calls)


def _text(message: Message) -> str:
    if isinstance(message, ToolResultsMessage):
        return "\n".join(call.report for call in message.calls)
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    return message.text + "".join(f"{call.name}({call.arguments})" for call in calls)


def _tokens(text: str) -> int:
    return len(text) // 4 + 1

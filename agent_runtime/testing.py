"""A model that follows a script, for tests of agents and tools."""

import asyncio
import copy
import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from agent_runtime.errors import ContextOverflow, ModelError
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

    It keeps to a turn's rules. A call of a tool that is not on offer gets an error and does not
    run, a reply past the token limit is cut off, and a turn that no model could write raises
    `ModelError`. It counts four characters as a token, and a summary uses up no turn.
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

    def render(self, prompt: Prompt) -> str:
        return "\n".join([prompt.instructions, *map(_text, prompt.messages)])

    def count_tool(self, tool: ToolDefinition) -> int:
        return _tokens(json.dumps([tool.name, tool.description, tool.parameters]))

    def reading_seconds(self, tokens: int) -> None:
        return None

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        if (size := self.count(prompt)) >= self.context_limit:
            raise ContextOverflow(f"The prompt has {size:,} tokens, past {self.context_limit:,}.")
        if params.summarising:
            starts = " ".join(_text(message)[:200] for message in prompt.messages[:-1])
            reply = AssistantMessage(starts[: 4 * (params.max_tokens or 100)])
        else:
            self.prompts.append(prompt)
            reply = await self._play(params, listen)
        usage = Usage(size, 0, _tokens(_text(reply)), size, 1)
        return ModelResponse(reply, replace(usage, cost=self.price(usage)), reply.cut_off)

    async def _play(self, params: GenerationParams, listen: Listener) -> AssistantMessage:
        if not self._turns:
            raise ModelError("The ScriptedModel has no turn left. Add one, or lower max_steps.")
        turn = self._turns.popleft()
        if fault := _fault(turn, params):
            raise ModelError(f"The ScriptedModel cannot play {turn!r:.80}: {fault}.")
        room = 4 * (params.max_tokens or self.context_limit) - 1
        if isinstance(turn, str):
            listen(Text(turn[:room]))
            return AssistantMessage(turn[:room], cut_off=len(turn) > room)
        offered, calls = {tool.name for tool in params.tools}, list[ToolCall]()
        for name, arguments in turn:
            if (room := room - len(f"{name}({arguments})")) < 0:
                break
            error = None if name in offered else f"There is no tool named {name!r}."
            calls.append(ToolCall(name, arguments, error))
            listen(calls[-1])
            await asyncio.sleep(0)
        return AssistantMessage("", tuple(calls), cut_off=room < 0)


def _fault(turn: ScriptedTurn, params: GenerationParams) -> str | None:
    if not isinstance(turn, str):
        return (
            None
            if 1 <= len(turn) <= params.max_calls
            else f"a turn has from 1 to at most {params.max_calls} calls"
        )
    if params.must_call:
        return "this turn must make a call"
    answer = params.answer
    if answer and answer.kind == "regex" and not re.fullmatch(answer.source, turn):
        return f"the answer must match {answer.source}"
    return None


def _text(message: Message) -> str:
    if isinstance(message, ToolResultsMessage):
        return "\n".join(call.report for call in message.calls)
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    return message.text + "".join(f"{call.name}({call.arguments})" for call in calls)


def _tokens(text: str) -> int:
    return len(text) // 4 + 1

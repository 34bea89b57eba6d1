"""Has the model summarise the start of a conversation, or a piece of an attachment."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from agent_runtime._utils.portal import in_thread
from agent_runtime.context.budget import PromptBudget
from agent_runtime.context.truncation import Truncator
from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.errors import ModelError
from agent_runtime.messages import Prompt, UserMessage
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.run_context import RunContext

Generate = Callable[[Prompt, int, GenerationParams], Awaitable[str]]
"""From a prompt, its count of tokens and the parameters, the model's text."""

_OF_TEXT = "Summarise the text above in a few sentences. Keep names and numbers exact."


class Summariser:
    """Writes summaries. One that fails is empty, since its source can still be recalled."""

    def __init__(self, generate: Generate, run: RunContext) -> None:
        self._generate, self._run = generate, run

    async def of_conversation(self, budget: PromptBudget, old: PromptView, max_tokens: int) -> str:
        """The question follows the prompt as it was, so the rest comes from the KV cache."""
        profile = budget.model.profile
        question = PromptEntry.note(profile.summary_prompt)

        def count(entries: tuple[PromptEntry, ...]) -> int:
            return budget.count(replace(old, entries=entries))

        def fitted() -> Prompt:
            entries = Truncator("").to_fit(
                [*old.entries, question], budget.tokens, count, [question]
            )
            while len(entries) > 2 and count(entries) > budget.tokens:
                later = (n for n, e in enumerate(entries) if n and isinstance(e.shown, UserMessage))
                entries = entries[next(later) :]
            return budget.prompt(replace(old, entries=entries))

        prompt = await in_thread(fitted)
        if len(prompt.messages) - bool(old.recap) < 2:  # Only the question is left.
            return ""
        opening = re.escape(profile.summary_opening).replace("\\ ", " ")
        answer = AnswerFormat("regex", f"{opening}(?s:.+)") if opening else None
        return await self._write(budget, prompt, max_tokens, answer)

    async def of_text(self, budget: PromptBudget, text: str, max_tokens: int) -> str:
        prompt = Prompt("", (), (UserMessage(text), UserMessage(_OF_TEXT)))
        return await self._write(budget, prompt, max_tokens, None)

    async def _write(
        self, budget: PromptBudget, prompt: Prompt, max_tokens: int, answer: AnswerFormat | None
    ) -> str:
        params = GenerationParams(max_tokens=max_tokens, answer=answer, summarising=True)
        try:
            size = await in_thread(lambda: budget.model.count(prompt))
            return await self._generate(prompt, size, params)
        except ModelError as error:
            self._run.notify(f"The summary failed, so the run goes on without it: {error}")
            return ""

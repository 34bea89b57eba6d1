"""How many tokens a prompt may have, and how its parts share them."""

from dataclasses import dataclass

from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.messages import Prompt, shared_instructions
from agent_runtime.models.model import Model


@dataclass(frozen=True)
class PromptShares:
    """The fraction of the budget that each part of a prompt may take."""

    tools: float = 0.4
    results: float = 0.45
    """One step's results."""
    results_with_images: float = 0.7
    reserve: float = 0.15
    """Kept for results and notes beside a long request."""
    passages: float = 0.15
    file_passages: float = 0.3
    recall_page: float = 0.3
    summary: float = 0.08
    whole_attachments: float = 0.5
    attachment_part: float = 0.75
    """One piece of an attachment that is being summarised."""
    attachment_summaries: float = 0.2
    outline: float = 0.25
    outline_with_passages: float = 0.04
    after_compaction: float = 0.5
    """Well under the budget, since each compaction makes the model read its prompt again."""
    after_summary: float = 0.3
    """Lower still once a summary must be written anyway, which puts off the next one."""
    after_recall: float = 0.8


SHARES = PromptShares()


@dataclass(frozen=True)
class PromptBudget:
    """Turns views into prompts, and counts them with the model's tokenizer."""

    model: Model
    instructions: str
    tokens: int
    private: bool = False

    def share(self, fraction: float) -> int:
        return int(self.tokens * fraction)

    def prompt(self, view: PromptView) -> Prompt:
        parts = [self.instructions, *shared_instructions(view.tools)]
        return Prompt("\n\n".join(filter(None, parts)), view.tools, view.messages, self.private)

    def count(self, view: PromptView) -> int:
        return self.model.count(self.prompt(view))

    def tokens_of(self, text: str) -> int:
        with_text, without = (PromptView((PromptEntry.note(one),)) for one in (text, "."))
        return self.count(with_text) - self.count(without)

    def wait_for(self, tokens: int) -> str:
        """A sentence for the user on how long that many tokens take to read."""
        seconds = self.model.reading_seconds(tokens)
        if seconds is None:
            return "It will be slower."
        return f"Reading it will take about {max(1, seconds):,.0f} s."

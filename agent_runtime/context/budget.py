"""What bounds a run's prompts, and how they are counted."""

from dataclasses import dataclass

from agent_runtime.context.view import PromptEntry, PromptView
from agent_runtime.errors import ContextOverflow
from agent_runtime.events import Emit, Notice
from agent_runtime.messages import Prompt
from agent_runtime.models.model import Model, max_prompt_tokens
from agent_runtime.run.budget import BudgetTracker
from agent_runtime.run_context import Priority


@dataclass
class PromptBudget:
    """Measures views against a budget of tokens."""

    model: Model
    instructions: str
    budget: int

    def share(self, part: float) -> int:
        return int(self.budget * part)

    def prompt(self, view: PromptView) -> Prompt:
        return Prompt(self.instructions, view.tools, view.messages)

    def count(self, view: PromptView) -> int:
        return self.model.count(self.prompt(view))

    def tokens_of(self, text: str) -> int:
        return self.count(PromptView((PromptEntry.note(text),))) - self.count(
            PromptView((PromptEntry.note("."),))
        )


@dataclass
class Frame(PromptBudget):
    """A run's ruler, with what it takes to pass the budget or have a summary written."""

    meter: BudgetTracker
    priority: Priority
    emit: Emit
    extended: bool = False

    def check_cap(self, size: int) -> None:
        if size > max_prompt_tokens(self.model):
            raise ContextOverflow(
                f"The request needs a prompt of {size:,} tokens, and this model takes at most "
                f"{max_prompt_tokens(self.model):,}. Give long texts as attachments, or use a "
                "model with a longer context."
            )

    def make_room(self, alone: int) -> None:
        """A request that passes the budget with its fewest tools extends it for this run."""
        if alone > self.budget and not self.extended:
            needs = f"The request needs {alone:,} tokens, past the budget of {self.budget:,}."
            self.emit(Notice(f"{needs} {self.wait(alone)}"))
            self.budget = min(alone + self.budget // 2, max_prompt_tokens(self.model))
            self.extended = True

    def wait(self, tokens: int) -> str:
        seconds = self.model.reading_seconds(tokens)
        if seconds is None:
            return "It will be slower."
        return f"Reading it will take about {max(1, seconds):,.0f} s."

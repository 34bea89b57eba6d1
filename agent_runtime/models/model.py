"""What the agent needs of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from agent_runtime.events import Prefill, Text, Thought
from agent_runtime.messages import (
    AssistantMessage,
    Modality,
    Prompt,
    ToolCall,
    ToolDefinition,
    Usage,
)
from agent_runtime.models.profile import ModelProfile, ProfileOverride
from agent_runtime.run_context import NO_RUN, RunContext

MAX_CALLS = 32
OUTPUT_TOKENS = 512
"""The context always has at least this much left for the model to write."""


@dataclass(frozen=True)
class AnswerFormat:
    """A constraint on the answer's text."""

    kind: Literal["json", "regex", "lark"]
    source: Any
    """A JSON Schema, or the text of a pattern or a grammar."""


@dataclass(frozen=True)
class GenerationParams:
    """What the model may write in one turn."""

    tools: tuple[ToolDefinition, ...] = ()
    must_call: bool = False
    max_calls: int = MAX_CALLS
    max_tokens: int | None = None
    answer: AnswerFormat | None = None
    odds: Mapping[str, float] = field(default_factory=dict)
    """For tools less likely to be wanted than another on offer, the logarithm of the ratio."""
    summarising: bool = False
    """The runtime asks for itself, as for a summary or a check, and wants no thought first."""
    opening_bias: Mapping[str, float] = field(default_factory=dict)
    """Added to the logits of these words as the first token. Only a local model uses it."""
    plan: bool = False
    """The turn starts with a line of plan. A local model sets it, if its profile asks."""
    struggling: bool = False
    """The run has repeated itself or given an invalid answer. A router then escalates."""


@dataclass(frozen=True)
class ModelResponse:
    """One turn that a model wrote, and what it used."""

    reply: AssistantMessage
    usage: Usage
    cut_off: bool = False
    declined: bool = False
    """The model said only that no tool fits. The loop then asks again without tools."""


Listener = Callable[[Prefill | Text | Thought | ToolCall], None]


@runtime_checkable
class Model(Protocol):
    """Counts prompts and generates turns: in this process, on a server, or from a script."""

    @property
    def name(self) -> str: ...

    @property
    def takes(self) -> frozenset[Modality]:
        """The media that it reads besides text. Its prompts hold no others."""

    @property
    def profile(self) -> ModelProfile:
        """What was tuned to this model."""

    def with_profile(self, override: ProfileOverride) -> "Model":
        """The same loaded model under another profile. This one is left as it is."""

    @property
    def context_limit(self) -> int:
        """The most tokens of prompt and output together."""

    @property
    def context_tokens(self) -> int:
        """The default budget for a prompt."""

    def count(self, prompt: Prompt) -> int:
        """The tokens of the rendered prompt. It may block, so keep it off the event loop."""

    def render(self, prompt: Prompt) -> str:
        """The prompt as the model reads it, or as its server is sent it."""

    def count_tool(self, tool: ToolDefinition) -> int:
        """About how many tokens a tool adds. It never waits."""

    def price(self, usage: Usage) -> float:
        """The most that one turn with this usage costs."""

    def reading_seconds(self, tokens: int) -> float | None:
        """About how long that many uncached tokens take, if known."""

    async def generate(
        self, prompt: Prompt, params: GenerationParams, listen: Listener, run: RunContext = NO_RUN
    ) -> ModelResponse:
        """Write one turn. Each call goes to `listen` as soon as it is whole."""


@runtime_checkable
class SupportsPinning(Protocol):
    """A model that can keep a prompt's KV cache on disk."""

    async def pin(self, prompt: Prompt, seconds: float) -> str: ...


def max_prompt_tokens(model: Model) -> int:
    return model.context_limit - min(OUTPUT_TOKENS, model.context_limit // 2)

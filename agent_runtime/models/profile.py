"""Model profiles: all the wording, biases and thresholds that were tuned to one model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from agent_runtime.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class ModelProfile:
    """Adapts the runtime to one model. The defaults are neutral, and suit a capable model."""

    # The prompt
    tools_prompt: str = ""
    """Replaces the chat template's tool section. It may hold {instructions}, {tools}, {example}."""
    tool_style: Literal["json_schema", "compact"] = "json_schema"
    """How the runtime lists tools. `compact` names parameters with Python's types."""
    after_results: str = ""
    """Follows a turn's results."""
    after_errors: str = ""
    """Follows instead when every call failed, or new tools came with the results."""
    repeat_warning: str = (
        "You have made these calls before, with the same results. "
        "Unless you are waiting for a change, do something else or give your answer."
    )
    summary_prompt: str = (
        "Summarise our conversation so far, including any earlier summary: what I told you, what "
        "you did, and every result. Keep names and numbers exact, and be brief."
    )
    summary_opening: str = ""
    """A summary is constrained to start with these words."""
    repeat_best_passage: bool = False
    """Recalled passages end with their best sentence again, for a model that overlooks it."""

    # Decoding
    max_turn_tokens: int = 16384
    """The most that one turn may write, thoughts included."""
    call_bias: float = 0.0
    """Added to the logit of starting a turn with a call."""
    described_call_bias: float | None = None
    """Replaces `call_bias` when every parameter on offer has a description."""
    retrieval_bias: float = 0.0
    """Multiplies retrieval's log-odds for each tool, which are added to its name's logits."""
    refusals: tuple[str, ...] = ()
    """Stock replies that mean only that no tool fits. The model is asked again without tools."""
    thought_gap: str | None = None
    """What the model writes after a thought's closing mark, if not its format's usual text."""
    draft_model: str | None = None
    """A smaller model with the same vocabulary, for speculative decoding on a CPU."""

    # Tools
    min_tool_odds: float = 0.0
    """A retrieved tool is left out if its odds against the best one are lower than this."""
    recall_alone: bool = True
    """Offer the `recall` tool even when the agent has no other."""


ProfileOverride: TypeAlias = ModelProfile | Mapping[str, Any]
"""A whole profile, or the fields to change in the model's own."""


def overridden(profile: ModelProfile, override: ProfileOverride) -> ModelProfile:
    """Apply a user's override, and check the result."""
    changes = vars(override) if isinstance(override, ModelProfile) else override
    if not isinstance(changes, Mapping):
        raise ConfigError(f"profile is a ModelProfile or a dict of its fields, not {override!r}.")
    names = [field.name for field in fields(ModelProfile)]
    if unknown := changes.keys() - set(names):
        raise ConfigError(f"A profile has no field {unknown.pop()!r}. It has {', '.join(names)}.")
    try:
        return TypeAdapter(ModelProfile).validate_python(vars(profile) | dict(changes))
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"The profile's {first['loc'][0]} is wrong: {first['msg']}.") from None


NEUTRAL = ModelProfile()

SMOLLM2 = ModelProfile(
    # The fixed wording comes before the tools, where the KV cache keeps it for every run.
    tools_prompt=(
        "You are an expert in composing function calls. You will get a question and some "
        "functions. Make one or more calls, as many as the question needs.\n"
        "If none of the functions can be used for it, point that out and refuse to answer.\n\n"
        "Write calls in exactly this format, with the right parameter types and no other text:\n"
        '<tool_call>[{"name": "first_function", "arguments": {"a": "value", "b": "value"}}, '
        "... (any further calls)]</tool_call>\n\n"
        "{instructions}These are the tools that you have access to:\n{tools}"
    ),
    tool_style="compact",
    # It does what the last line says. If told that it may call again, it always does.
    after_results="Now answer my question in plain words, using these results.",
    after_errors="Now make the call that my question needs, or say why it cannot be done.",
    repeat_warning=(
        "You have made these calls before, with the same results. "
        "Do something else, or answer my question now in plain words."
    ),
    summary_prompt=(
        "Write down everything that I have told you and every result, from the very beginning, "
        "with all that an earlier summary says. Keep names and numbers exact, and be brief."
    ),
    # Otherwise it describes the request for a summary, or starts from the end.
    summary_opening="The user first said",
    repeat_best_passage=True,
    max_turn_tokens=4096,
    # It calls even where no tool fits. Larger penalties make it refuse casual requests.
    call_bias=-2.8,
    described_call_bias=-3.7,
    retrieval_bias=3.0,
    refusals=(
        "The query cannot be answered",
        "The given question lacks the",
        "The question lacks the",
    ),
    min_tool_odds=0.15,
    recall_alone=False,
)

SMOLLM3 = ModelProfile(thought_gap="\n")


def profile_for(name: str, template: str = "") -> ModelProfile:
    """The built-in profile for a model, recognised by its name or its chat template."""
    if name == "HuggingFaceTB/SmolLM2-1.7B-Instruct":
        return replace(SMOLLM2, draft_model="HuggingFaceTB/SmolLM2-135M-Instruct")
    if "named SmolLM" in template:
        return SMOLLM3 if "tool" in template else SMOLLM2
    if template:
        return NEUTRAL
    known = {"smollm2": SMOLLM2, "smollm3": SMOLLM3}
    return next((known[family] for family in known if family in name.lower()), NEUTRAL)

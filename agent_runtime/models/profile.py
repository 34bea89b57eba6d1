"""Model profiles: all the wording, biases and thresholds that were tuned to one model."""

import json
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
    tool_style: Literal["json_schema", "compact", "signature"] = "json_schema"
    """How `tools_prompt` lists tools. The other two are shorter, and use Python's types."""
    label_results: bool = False
    """Give a turn's results in one message, each after its call, if the template drops names."""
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
    plan_characters: int = 0
    """A turn with tools starts with a "Thought:" line of at most this length. 0 for none."""
    plan_bias: float = 0.0
    """Added to the logit of a call when, after results, the plan says that more is to be done."""
    max_thought_characters: int | None = None
    """With `think=True`, a thought is closed at this length."""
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

    # Guards
    check_duplicates: bool = False
    """Drop a call that its turn has already made."""
    check_arguments: bool = False
    """Refuse a made-up id, and name the tool that gives the real one."""
    check_writes: bool = False
    """Hold a write back until the model has seen what it depends on."""
    write_check_bias: float = 0.0
    """Added to the logit of "Yes" when the model is asked whether the request calls for a write."""
    check_answers: bool = False
    """Refuse an answer that gives up early, or that claims work which was not done."""
    break_loops: bool = False
    """Withhold a repeated call's tool for a turn, and end a stuck or long run with a report."""
    suggest_tools: bool = False
    """After results, name a tool that gives a value which was not found, or that can tell more."""
    compute_totals: bool = False
    """After results, give the total or the extremes that the request asks for."""
    repeat_request: bool = False
    """After results, repeat the request if it is short."""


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
    retrieval_bias=1.7,
    refusals=(
        "The query cannot be answered",
        "The given question lacks the",
        "The question lacks the",
    ),
    min_tool_odds=0.15,
    recall_alone=False,
)

_GUIDE = """\
You carry out the user's request with tools, one step at a time.

Start each reply with one short line, "Thought: ...", on what is still missing. Then either call \
tools, or write "Answer: ..." once the request is done.
- Never guess an id or a value. Look it up, and wait for the result.
- Make calls that do not depend on each other together, in one reply.
- Change only what the user asked for. If it depends on a condition, check that first.
- Ask the user only for what no tool can tell you."""


def _call(name: str, **arguments: object) -> str:
    return f"\n<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


_EXAMPLE = (
    "Water the plants in the east bed that are under 30% moisture.",
    "Thought: I need the ids of the plants in the east bed." + _call("list_plants", bed="east"),
    'Tool results:\nlist_plants(bed="east"): '
    '[{"id": "p7", "name": "fern"}, {"id": "p9", "name": "mint"}]',
    "Thought: I need the moisture of both, p7 and p9."
    + _call("moisture", plant="p7")
    + _call("moisture", plant="p9"),
    'Tool results:\nmoisture(plant="p7"): 41\nmoisture(plant="p9"): 22',
    "Thought: 41 is not under 30. 22 is under 30, so only p9 needs water."
    + _call("water", plant="p9"),
    'Tool results:\nwater(plant="p9"): ok',
    "Thought: Nothing is left to do.\n"
    "Answer: I watered the mint (22%). The fern (41%) did not need it.",
)
_CHATML_HEADS = ("user\n", "assistant\n<think>\n\n</think>\n")
# The example is in real turns, which teach the model where to stop. It comes before anything that
# differs between agents, so that the KV cache keeps it.
_SMOLLM3_PROMPT = "<|im_end|>\n<|im_start|>".join(
    [
        _GUIDE,
        *(_CHATML_HEADS[n % 2] + text for n, text in enumerate(_EXAMPLE)),
        "system\nThat was an example. Now work in the same way, with the tools below. "
        "Write each call as JSON within <tool_call></tool_call> tags.\n\n"
        "{instructions}{tools}<|im_end|>\n",
    ]
)

SMOLLM3 = ModelProfile(
    tools_prompt=_SMOLLM3_PROMPT,
    tool_style="signature",
    label_results=True,
    max_turn_tokens=4096,
    plan_characters=300,
    plan_bias=4.0,
    summary_opening="The user",
    max_thought_characters=2000,
    thought_gap="\n",
    check_duplicates=True,
    check_arguments=True,
    check_writes=True,
    write_check_bias=2.0,
    check_answers=True,
    break_loops=True,
    suggest_tools=True,
    compute_totals=True,
    repeat_request=True,
)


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

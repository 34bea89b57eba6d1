"""E5's cosines all lie between 0.7 and 0.9, so a cut-off that assumes the default model fails."""

import math
import re

import pytest

from agent_runtime import Agent, Conversation, ToolIndex
from agent_runtime.context.view import texts
from agent_runtime.messages import Prompt
from agent_runtime.testing import ScriptedModel

E5 = "intfloat/e5-small-v2"
FILLER = "The quarterly meeting covered budgets, hiring and the new office. "


@pytest.mark.parametrize("embedder", [None, E5])
def test_a_clear_request_makes_only_its_tools_likely(tools, embedder):
    index = ToolIndex(tools, embedder)
    for request, wanted in {
        "Is it raining in Oslo?": {"get_weather"},
        "Put on a Beatles song, then wake me at seven with an alarm": {"play_music", "set_alarm"},
    }.items():
        odds = index.weigh(request, len(tools), None)
        likely = {tool.name for tool, value in odds.items() if value > math.log(0.15)}
        assert wanted <= likely and len(likely) <= len(wanted) + 2


class Forgetful(ScriptedModel):
    """Writes empty summaries, so that only recall can bring a fact back."""

    async def generate(self, prompt, params, *rest):
        return await super().generate(
            Prompt("", (), ()) if params.summarising else prompt, params, *rest
        )


@pytest.mark.parametrize(
    ("question", "back"),
    [
        ("What is the vault combination?", {"7319"}),
        ("What is the status of parcel 88?", {"held at customs"}),
        ("Which car do I drive?", {"Subaru"}),
        ("Who wrote Hamlet?", set()),
    ],
)
def test_recall_brings_back_only_what_matches(question, back):
    def track(parcel: int) -> str:
        return "held at customs" if parcel == 88 else "delivered"

    model = Forgetful([[("track", {"parcel": n}) for n in (87, 88)], *["Noted."] * 40])
    said = ["Track them.", "The vault combination is 7319.", "I own a green Subaru."]
    conversation = Conversation()
    with Agent(model, [track], context_tokens=800, embedder=E5) as agent:
        for text in [*said, *(f"{n}. {FILLER * 4}" for n in range(25)), question]:
            agent.run(text, conversation=conversation)
    seen = "\n".join(text for message in model.prompts[-1].messages for text in texts(message))
    assert set(re.findall("7319|held at customs|Subaru", seen)) == back

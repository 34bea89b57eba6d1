import pytest

from agent_runtime import Agent, ConfigError, ModelProfile
from agent_runtime.messages import Call, ToolDefinition
from agent_runtime.models.formats import DIALECTS, pick_dialect
from agent_runtime.models.profile import NEUTRAL, SMOLLM2
from agent_runtime.testing import ScriptedModel


def double(n: int) -> int:
    """Twice a number."""
    return 2 * n


@pytest.mark.parametrize("name", sorted(DIALECTS.keys() - {"smollm2"}))
def test_no_default_prompt_forbids_a_next_step(name):
    written = pick_dialect(name, "an unknown template")
    assert written.profile == NEUTRAL
    [message] = written.results([Call("double", {"n": 1}, "2")], [], last=True)
    assert message["content"] == "Tool results:\ndouble(1): 2"


def test_naming_smollm2_brings_its_tuning():
    assert pick_dialect("smollm2", "").profile == SMOLLM2


def test_a_profiles_prompt_cannot_lose_the_tools_or_the_instructions():
    written = pick_dialect(None, "").with_profile(ModelProfile(tools_prompt="Call {wisely}."))
    system, _ = written.preamble("Be {tools}.", [ToolDefinition("double", "", {})])
    assert system.startswith("Be {tools}.\n\n<tools>") and system.endswith("Call {wisely}.")


@pytest.mark.parametrize("form", [dict, ModelProfile])
def test_an_override_holds_for_one_agent_of_a_shared_model(form):
    model = ScriptedModel([[("double", {"n": 1})]] * 6)
    Agent(model, [double], profile=form(repeat_warning="Enough.")).run("Go.")
    Agent(model, [double]).run("Go.")
    warnings = [model.prompts[n].messages[-1].text for n in (2, 5)]
    assert warnings == ["Enough.", NEUTRAL.repeat_warning]


def test_an_override_reaches_a_real_models_prompt(small_model):
    def tokens(**options):
        agent = Agent(small_model, [double], max_steps=1, **options)
        return agent.run("Twice 4?").usage.peak_prompt_tokens

    assert tokens(profile={"tools_prompt": "{tools}", "max_turn_tokens": 1}) < tokens() - 80


def test_a_turn_has_a_cap_by_default():
    result = Agent(ScriptedModel(["word " * 20_000], context_limit=10**6)).run("Go.")
    assert (result.stop_reason, result.usage.output_tokens) == ("length", NEUTRAL.max_turn_tokens)


@pytest.mark.parametrize("profile", [{"call_bais": 1}, {"call_bias": "high"}, "smollm2"])
def test_a_bad_profile_is_named(profile):
    with pytest.raises(ConfigError, match=r"call_b|ModelProfile"):
        Agent(profile=profile)

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from agent_runtime import (
    Agent,
    Call,
    ConfigError,
    ContextOverflow,
    Image,
    ModelError,
    Overloaded,
    Tool,
)
from agent_runtime.events import Text
from agent_runtime.messages import UserMessage
from agent_runtime.models import router as routing
from agent_runtime.models.load import is_model
from agent_runtime.models.router import Router
from agent_runtime.testing import ScriptedModel
from tests.servers.support import WEATHER, Status, ask, says

EASY, HARD = "Weather in Oslo?", "Explain why Oslo is colder than Lima."


def answering(text, **options):
    return ScriptedModel([text] * 20, **options)


class Failing(ScriptedModel):
    def __init__(self, error, *updates):
        super().__init__([])
        self.error, self.updates, self.tries = error, updates, 0

    async def generate(self, prompt, rules, listen, run=None):
        self.tries += 1
        for update in self.updates:
            listen(update)
        raise self.error


def who(router, *messages, **rules):
    return ask(router, *messages, **rules).reply.text


def test_concurrent_runs_go_each_to_its_model_and_stay_there():
    asked = []

    def rule(request, rules):
        asked.append(request)
        return routing.signs_of_difficulty(request, rules)

    def ping() -> str:
        """Check the line."""
        return "pong"

    small, large = (ScriptedModel([[("ping", {})], name]) for name in ("small", "large"))
    with Agent(Router(small, large, rule=rule), [ping]) as agent, ThreadPoolExecutor(2) as pool:
        assert [r.output for r in pool.map(agent.run, [EASY, HARD])] == ["small", "large"]
    assert sorted(asked) == [HARD, EASY]


def test_a_run_stays_with_its_model_when_its_request_is_shown_anew(monkeypatch):
    monkeypatch.setattr(routing, "_MAX_ASSIGNMENTS", 2)
    router, request = Router(answering("small"), answering("large")), UserMessage(EASY, (WEATHER,))
    assert who(router, request, struggling=True) == "large"
    assert who(router, replace(request, tools=())) == "large"  # As compaction leaves it.
    assert [who(router, UserMessage(EASY)) for _ in range(3)] == ["small"] * 3
    assert len(router._assignments) == 2


def test_a_run_that_repeats_itself_reaches_the_largest_before_it_is_stuck():
    small = ScriptedModel([[("ping", {})]] * 9)
    with Agent(Router(small, answering("large")), [Tool("ping", "", {}, str)]) as agent:
        result = agent.run(EASY)
    assert (result.stop_reason, result.output, len(result.calls)) == ("answer", "large", 2)


def test_an_invalid_answer_is_given_again_by_the_largest():
    with Agent(
        Router(answering("maybe"), answering("1"), answering("2")), output_type=int
    ) as agent:
        assert agent.run(EASY).output == 2


def test_a_struggling_run_escalates_and_its_summary_follows_it():
    large, request = answering("large"), UserMessage(EASY)
    router = Router(Failing(ModelError("Broken.")), answering("middle"), large)
    assert who(router, request) == "middle"
    assert who(router, request, struggling=True) == "large"
    large.price = lambda usage: 7.0
    assert ask(router, request, UserMessage("Sum up."), summarising=True).usage.cost == 7
    assert who(router, request, UserMessage(EASY)) == "middle"


def test_the_model_must_take_the_prompts_media_and_length():
    small = answering("small", context_limit=1000, takes=["image"])
    router, photo = Router(small, answering("large", context_limit=3000)), (Image(b""),)
    assert (router.takes, router.context_limit) == ({"image"}, 3000)
    assert who(router, UserMessage(HARD, media=photo)) == "small"
    assert who(router, UserMessage("long " * 1000), UserMessage(EASY)) == "large"
    with pytest.raises(ContextOverflow, match="takes no image"):
        ask(router, UserMessage("long " * 1000, media=photo))


def test_a_model_that_is_down_is_passed_over_for_a_while(caplog):
    down, request = Failing(Overloaded("Down.")), UserMessage(EASY)
    router = Router(down, answering("large"))
    assert [who(router, request), who(router, UserMessage(EASY)), down.tries] == [
        "large",
        "large",
        1,
    ]
    assert [r.levelname for r in caplog.records if "Down." in r.message] == ["WARNING"]
    router._members[0].down_until = 0
    assert [who(router, request), down.tries] == ["large", 1]
    assert [who(router, UserMessage(EASY)), down.tries] == ["large", 2]
    assert who(Router(answering("small"), down), UserMessage(HARD)) == "small"
    with pytest.raises(Overloaded, match=r"Down\. Broken"):
        ask(Router(down, Failing(ModelError("Broken."))), UserMessage(EASY))


@pytest.mark.parametrize("update", [Text("Half"), Call("weather", {"city": "Oslo"})])
def test_a_turn_that_has_begun_goes_to_no_other_model(update):
    large, heard = answering("large"), []
    with pytest.raises(Overloaded):
        ask(Router(Failing(Overloaded("Down."), update), large), UserMessage(EASY), heard=heard)
    assert (heard, large.prompts) == ([update], [])


def test_names_load_off_the_event_loop_and_a_server_may_come_up_later(mock, monkeypatch):
    monkeypatch.setattr(routing, "DOWN_SECONDS", 0)
    small = mock("vLLM", says("small"))
    working, small.pages = small.pages, {"/v1/models": Status(503)}
    threads = []

    def large():
        threads.append(threading.current_thread().name)
        return answering("large")

    router = Router(small.url, large)
    agent = Agent(router)
    assert not threads and not small.requests
    with agent:
        assert agent.run(EASY).output == "large"
        small.pages = working
        assert agent.run(EASY).output == "small"
    assert threads == ["agent-runtime-worker"]


def test_checking_a_routers_type_loads_nothing():
    loaded = []

    def load():
        loaded.append(answering("small"))
        return loaded[-1]

    inner = Router(load)
    assert is_model(inner) and is_model(answering("a"))
    assert not any(map(is_model, (load, "name", None, WEATHER)))
    agent = Agent(Router(inner, answering("large")), context_tokens=2000)
    assert not loaded
    with agent:
        assert (agent.run(EASY).output, len(loaded)) == ("small", 1)


def test_mistakes_are_named():
    for models in ((), (None,), ("",), ([answering("a")],), (lambda city: city,)):
        with pytest.raises(ConfigError, match=r"Router\(small, large\)"):
            Router(*models)
    with pytest.raises(ConfigError, match="position"):
        ask(Router(answering("a"), rule=lambda *_: "large"))
    with pytest.raises(ModelError, match="no model folder"):
        ask(Router(answering("a"), "./missing"))

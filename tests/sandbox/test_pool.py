"""Which session gets a container, and who hears when one is lost."""

import asyncio
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from agent_runtime import Agent, Conversation
from agent_runtime.events import Done, Notice
from agent_runtime.sandbox import pool
from agent_runtime.sandbox.backends.container import Launch
from agent_runtime.sandbox.tools import files
from agent_runtime.testing import ScriptedModel


class FakeContainer:
    alive = started = True
    launch = Launch(None)

    async def close(self):
        self.alive = False


def pool_of(limit):
    settings = SimpleNamespace(max_containers=limit, idle_timeout=600, workspace=None)
    return pool.ContainerPool(SimpleNamespace(start=lambda *_: FakeContainer()), settings)


async def use(containers, session, scope=None):
    async with containers.lease(session, scope, shared=False) as box:
        await asyncio.sleep(0)
        return box


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


@pytest.mark.anyio
@pytest.mark.parametrize("scope_of", [lambda name: None, str], ids=["one scope", "a scope each"])
async def test_the_least_recently_used_idle_session_gives_way(scope_of):
    containers, names = pool_of(32), [str(number) for number in range(32)]
    for name in [*names, "0", "33rd"]:
        await use(containers, name, scope_of(name))
    assert [name for name in names if not containers.holds(name)] == ["1"]
    assert "files are gone" in (await use(containers, "1", scope_of("1"))).remarks[0]


@pytest.mark.anyio
async def test_a_session_between_two_calls_of_a_run_is_not_idle():
    containers = pool_of(1)
    with containers.busy("running"):
        await use(containers, "running")
        waiting = asyncio.create_task(use(containers, "next"))
        await settle()
        assert containers.holds("running") and not waiting.done()
    await waiting
    assert not containers.holds("running")


@pytest.mark.anyio
async def test_a_stalled_queue_evicts_an_idle_session(monkeypatch):
    monkeypatch.setattr(pool, "STALLED_SECONDS", 0.01)
    containers = pool_of(3)
    with containers.busy("a"), containers.busy("b"):
        for name in ("idle", "a", "b", "c"):
            await use(containers, name)
        assert [containers.holds(name) for name in ("idle", "a", "b")] == [False, True, True]


@pytest.mark.anyio
async def test_a_scope_that_holds_the_most_evicts_its_own():
    containers = pool_of(3)
    await use(containers, "modest", "a")
    for number in range(10):
        await use(containers, str(number), "b")
    assert containers.holds("modest")


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(10))
async def test_every_request_is_served_within_its_scopes_quota(seed):
    rng, containers = random.Random(seed), pool_of(6)
    containers.reserve("abc")
    sessions = [f"{scope}{number}" for scope in "ab" for number in range(6)]
    for name in ("c0", "c1"):
        await use(containers, name, "c")

    async def request(session):
        with containers.busy(session):
            first = await use(containers, session, session[0])
            for _ in range(rng.randrange(20)):
                await asyncio.sleep(0)
            assert await use(containers, session, session[0]) is first
            assert max(Counter(s[0] for s in sessions if containers.holds(s)).values()) <= 2

    await asyncio.gather(*(request(rng.choice(sessions)) for _ in range(60)))
    assert containers.holds("c0") and containers.holds("c1")


def bash(command):
    return [("bash", {"command": command})]


def run(agent, **options):
    events = list(agent.stream("Go.", **options))
    assert isinstance(events[-1], Done)
    return events[-1].result, " ".join(e.text for e in events if isinstance(e, Notice))


def test_an_evicted_conversation_tells_the_model_and_the_caller(build, kind):
    turns = [bash("touch mine"), "ok", bash("ls"), "ok", bash("ls"), "ok"]
    first, second = Conversation(), Conversation()
    with Agent(ScriptedModel(turns), [build(kind, max_containers=1)]) as agent:
        assert list(run(agent, conversation=first)[0].files) == ["mine"]
        result, notices = run(agent, conversation=second)
        assert (result.calls[0].error, notices) == (None, "")
        result, notices = run(agent, conversation=first)
    assert "files are gone" in result.calls[0].output and "files are gone" in notices


def test_a_container_that_closes_after_the_last_call_is_reported(build, kind):
    async def wait() -> None:
        await asyncio.sleep(0.3)

    turns = [bash("touch made"), [("wait", {})], "ok", bash("ls"), "ok"]
    talk = Conversation()
    with Agent(ScriptedModel(turns), [build(kind, idle_timeout=0.05), wait]) as agent:
        result, notices = run(agent, conversation=talk)
        assert not result.files and "made in the sandbox are lost" in notices
        assert "files are gone" in run(agent, conversation=talk)[0].calls[0].output


def test_output_images_and_files_that_are_left_out_are_reported(build, kind, monkeypatch):
    monkeypatch.setattr(files, "MAX_MADE_FILES", 1)
    large = "class Large:\n def _repr_png_(self): return bytes(3 << 20)\nLarge()"
    turns = [[*bash("touch a b; seq 100000"), ("python", {"code": large})], "ok", bash(":"), "ok"]
    talk = Conversation()
    with Agent(ScriptedModel(turns), [build(kind)]) as agent:
        result, notices = run(agent, conversation=talk)
        assert "bytes left out" in result.calls[0].output
        assert "326,751 of 588,895 bytes of output were left out" in notices
        assert "Images left out: 1" in result.calls[1].output and "Images left out: 1" in notices
        assert result.files.left_out == ("b",) and "the run's files: 'b'" in notices
        assert "the run's files: 'b'" in run(agent, conversation=talk)[0].calls[0].output

import multiprocessing
import sys

import pytest

from agent_runtime import MCP, Agent, ConfigError
from agent_runtime.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
NOW = [[("get_current_time", {"timezone": "Europe/Oslo"})], "Told."]
inherited = {}


def clock():
    return MCP([sys.executable, "-m", "mcp_server_time"])


def in_child(what):
    agent = Agent(ScriptedModel(NOW), [clock()]) if what == "new" else inherited[what]
    try:
        with agent:
            result = agent.run("What time is it?", conversation=what)
    except ConfigError as error:
        return str(error)
    return result.output, [call.status for call in result.calls]


def test_after_a_fork_a_new_agent_works_and_an_inherited_one_works_or_says_why_not(home):
    with Agent(ScriptedModel(NOW * 2), [clock()]) as served, Agent(ScriptedModel("ab")) as plain:
        inherited.update(served=served, plain=plain)
        for agent in (served, plain):
            agent.run("Go.", conversation="parent")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            new, functions, refused = pool.map_async(in_child, ["new", "plain", "served"]).get(120)
        assert (new, functions) == (("Told.", ["ok"]), ("b", []))
        assert "inside the child process" in refused
        assert served.run("Again.").calls[0].status == "ok"

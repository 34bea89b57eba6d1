import http.server
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agent_runtime import (
    MCP,
    Agent,
    Conversation,
    MCPError,
    Tool,
    ToolDefinitionError,
    ToolError,
    tool,
)
from agent_runtime.cli.tool_files import load_tools
from agent_runtime.testing import ScriptedModel

READY_MADE = load_tools(Path(__file__).parents[2] / "tools")
EMPTY = {"type": "object", "properties": {}}


def shown(prompt):
    return [listing.name for listing in prompt.all_tools]


def test_a_few_tools_load_no_embedder():
    code = (
        "import sys; from agent_runtime import Agent\n"
        "from agent_runtime.testing import ScriptedModel\n"
        "def f(x: int): ...\n"
        "Agent(ScriptedModel(['ok']), [f]).run('Go.')\n"
        "assert not {'torch', 'faiss', 'sentence_transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_many_tools_are_retrieved_within_their_share():
    @tool(pinned=True)
    def always() -> None: ...

    model = ScriptedModel(["ok"] * 3)
    with Agent(model, [READY_MADE, always], max_tools=5) as agent:
        agent.run("Find the prime factors of 91, and write 14 in Roman numerals.")
        agent.run("hello")
        agent.run(
            "Find the prime factors of 91.",
            allow=[f.__name__ for f in READY_MADE if "prime" not in f.__name__],
        )
    first, hello, narrowed = model.prompts
    assert {"always", "search_tools", "prime_factors", "to_roman"} <= set(shown(first))
    assert len(shown(first)) == 7 and model.count(hello) < 0.4 * 4096
    assert not [name for name in shown(narrowed) if "prime" in name or name == "always"]


@pytest.mark.parametrize(
    "turn",
    [[("search_tools", {"query": "Roman numerals"})], [("hint", {})]],
    ids=["search", "named"],
)
def test_tools_found_later_are_appended(turn):
    @tool(pinned=True)
    def hint() -> str:
        raise ToolError("Use to_roman for that.")

    model = ScriptedModel([turn, [("to_roman", {"number": 4})], "ok"])
    result = Agent(model, [READY_MADE, hint]).run("Convert 3 miles to km.")
    before, after, _ = model.prompts
    assert "to_roman" not in shown(before) and "to_roman" in shown(after)
    assert (after.tools, after.messages[0]) == (before.tools, before.messages[0])
    assert result.calls[-1].output == "IV"


def test_compaction_drops_unused_tools():
    asks = [
        "prime factors",
        "loan payment",
        "day of the week",
        "area of a circle",
        "base64",
        "median",
    ]
    model, conversation = ScriptedModel(["ok"] * 6), Conversation()
    with Agent(model, READY_MADE, context_tokens=1200, max_tools=8) as agent:
        for ask in asks:
            agent.run(ask, conversation=conversation)
    assert all(model.count(prompt) <= 1200 for prompt in model.prompts)
    assert "prime_factors" not in shown(model.prompts[-1]) and "median" in shown(model.prompts[-1])


def test_an_oversized_description_is_shortened():
    schema = {
        "type": "object",
        "properties": {"description": {"type": "string", "description": "y " * 9000}},
    }
    model = ScriptedModel(["ok"])
    Agent(model, [Tool("wordy", "x " * 9000, schema, dict)]).run("Go.")
    [listing] = model.prompts[0].tools
    assert model.count_tool(listing) < 600 and "description" in listing.parameters["properties"]


@pytest.mark.parametrize(
    "schema", [{"type": "strin"}, {"properties": {"a": {"type": 3}}}, [], {"x": {1}}]
)
def test_a_broken_schema_costs_one_tool(schema, caplog):
    model = ScriptedModel([[("broken", {}), ("sound", {})], "ok"])
    result = Agent(model, [Tool("broken", "", schema, dict), Tool("sound", "", EMPTY, dict)]).run(
        "Go."
    )
    assert shown(model.prompts[0]) == ["sound"] and "'broken' is left out" in caplog.text
    assert [call.error is None for call in result.calls] == [False, True]


def test_a_remote_reference_is_not_fetched():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        schema = {"properties": {"a": {"$ref": f"http://127.0.0.1:{server.server_port}/a.json"}}}
        result = Agent(ScriptedModel([[("t", {"a": 1})], "ok"]), [Tool("t", "", schema, dict)]).run(
            "Go."
        )
        server.shutdown()
    assert "does not contain" in result.calls[0].error and not asked


def test_two_servers_that_share_names_are_both_callable():
    now = {"timezone": "Asia/Tokyo"}
    model = ScriptedModel([[("east_get_current_time", now), ("west_get_current_time", now)], "ok"])
    with Agent(model, [MCP("mcp-server-time", name=name) for name in ("east", "west")]) as agent:
        assert all("+09:00" in call.output for call in agent.run("Go.").calls)


def test_two_functions_cannot_share_a_name():
    with pytest.raises(ToolDefinitionError, match="named `t`"):
        Agent(ScriptedModel([]), [Tool("t", "", EMPTY, dict), Tool("t", "", EMPTY, list)])


def test_a_server_that_cannot_start_closes_the_others():
    sound = MCP("mcp-server-time")
    with pytest.raises(MCPError, match="no-such-server"):
        Agent(ScriptedModel([]), [sound, MCP("no-such-server")]).run("Go.")
    assert not sound.tools()


@pytest.mark.parametrize("words", [3050, 6000])
def test_a_long_request_keeps_the_pinned_tools_and_the_one_that_it_needs(words):
    @tool(pinned=True)
    def always() -> None: ...

    few = [*READY_MADE[:12], next(f for f in READY_MADE if f.__name__ == "to_roman")]
    model = ScriptedModel([[("to_roman", {"number": 4})], "ok"])
    with Agent(model, [few, always]) as agent:
        events = list(agent.stream("Write 4 in Roman numerals. " + ".... " * words))
    assert all({"always", "to_roman"} <= set(shown(p)) for p in model.prompts)
    assert sum(event.type == "notice" for event in events) == (words == 6000)
    assert ("search_tools" in shown(model.prompts[0])) == (words == 3050)


def test_a_found_tool_survives_an_approval_stop_and_a_compaction():
    @tool(pinned=True, needs_approval=True)
    def read() -> str:
        return "word " * 2000

    search = ("search_tools", {"query": "Roman numerals"})
    model = ScriptedModel([[("read", {})], [("read", {}), search], "ok"])
    with Agent(model, [READY_MADE, read], context_tokens=1500) as agent:
        agent.resume(agent.resume(agent.run("Convert 3 miles to km."), True), True)
    assert "Summary" in model.prompts[-1].messages[0].text and "to_roman" in shown(
        model.prompts[-1]
    )

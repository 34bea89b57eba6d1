"""The same behaviour over every transport and both generations of the protocol."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from agent_runtime.errors import ToolError
from agent_runtime.messages import Image
from agent_runtime.tools.mcp import MCP, Progress
from tests.mcp_client.support import (
    RESTARTED,
    SDK,
    WebServer,
    acall,
    call,
    eventually,
    opened,
    tools,
    wait,
)


class Peer:
    def __init__(self, web):
        self.web = web
        self.address = web.url if web else [*SDK, "stdio"]
        self.progress = []
        self.source = MCP(self.address, name="test", on_progress=self.progress.append)


@pytest.fixture(scope="module", params=["stdio", "http", "old-http", "sse"])
def peer(request):
    with ExitStack() as stack:
        peer = Peer(
            None if request.param == "stdio" else stack.enter_context(WebServer(request.param))
        )
        stack.enter_context(opened(peer.source))
        yield peer


def test_call(peer):
    assert tools(peer.source)["echo"].description == "Say it back."
    assert call(peer.source, "echo", text="안녕\n").text == "안녕\n"


def test_32_calls_are_in_flight_together_from_many_loops(peer):
    with ThreadPoolExecutor(32) as pool:
        outputs = list(pool.map(lambda n: call(peer.source, "meet", number=n).text, range(32)))
    assert outputs == [str(n) for n in range(32)]


def test_large_image(peer):
    assert call(peer.source, "picture", size=2**21).images == (Image(b"p" * 2**21, "image/png"),)


def test_progress(peer):
    call(peer.source, "count")
    eventually(lambda: len(peer.progress) == 2)
    assert peer.progress == [Progress("count", 1, 2, "step 1"), Progress("count", 2, 2, "step 2")]


def test_cancelling_a_call_cancels_it_on_the_server(peer):
    async def scenario():
        hanging = asyncio.create_task(acall(peer.source, "hang"))
        await acall(peer.source, "until", state="started")
        hanging.cancel()
        return await acall(peer.source, "until", state="cancelled")

    assert wait(scenario()).text == "cancelled"


def test_timeout_cancels_the_call_and_keeps_the_connection(peer):
    with opened(MCP(peer.address, timeout=1)) as source:
        with pytest.raises(ToolError, match=r"timed out.*may have run"):
            call(source, "hang")
        call(source, "until", state="started")
        assert call(source, "until", state="cancelled").text == "cancelled"


def test_closing_fails_the_calls_in_flight(peer):
    async def scenario():
        async with MCP(peer.address) as source:
            hanging = asyncio.create_task(acall(source, "hang"))
            await acall(source, "until", state="started")
        await hanging

    with pytest.raises(ToolError, match="may have run"):
        wait(scenario())


def test_resources(peer):
    listing = call(peer.source, "list_resources").text
    assert listing == "note://hello: A greeting\nnote://people/{name}: person"
    assert call(peer.source, "read_resource", uri="note://people/Ada").text == "About Ada"
    with pytest.raises(ToolError, match="note://nothing"):
        call(peer.source, "read_resource", uri="note://nothing")


def test_list_change_adds_a_tool_and_keeps_the_others(peer):
    before = tools(peer.source)
    assert "grown" not in before
    assert call(peer.source, "grow").text == "grew"
    eventually(lambda: "grown" in tools(peer.source))
    assert all(tools(peer.source)[name] is tool for name, tool in before.items())
    assert call(peer.source, "grown").text == "new"


def test_a_crash_fails_its_calls_and_none_is_sent_again(peer, tmp_path):
    journal = tmp_path / "journal"
    with pytest.raises(ToolError, match="may have run and was not sent again"):
        call(peer.source, "crash", journal=str(journal))
    if peer.web:
        peer.web.restart()
    assert call(peer.source, "echo", text="back").text == RESTARTED + "back"
    assert journal.read_text() == "ran\n"

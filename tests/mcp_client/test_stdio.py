import asyncio
import os
import signal
import subprocess
import sys

import pytest

from agent_runtime.errors import ConfigError, MCPError, ToolError
from agent_runtime.messages import Image
from agent_runtime.tools.mcp import MCP
from agent_runtime.tools.tool import ToolOutput
from tests.mcp_client.support import about, acall, alive, call, eventually, opened, raw, tools, wait


def test_the_library_is_not_imported_until_a_server_opens():
    code = (
        "import sys; from agent_runtime.tools.mcp import MCP; MCP('x'); print('mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_script_beside_the_interpreter_is_found(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with opened(MCP("mcp-server-time --local-timezone UTC")) as source:
        assert set(tools(source)) == {"get_current_time", "convert_time"}


def test_failures_to_start_say_what_to_do(tmp_path):
    script = tmp_path / "server.py"
    script.write_text("raise SystemExit('no database')")
    for source, message in [
        (MCP("no-such-server"), "'no-such-server' was not found. Install it"),
        (MCP("npx x", env={"PATH": str(tmp_path)}), "Install Node.js"),
        (MCP(script), "not executable"),
        (MCP([sys.executable, script]), "output ends:\nno database"),
        (raw(cwd=tmp_path / "gone"), "working directory"),
        (raw("endless"), "repeats a page"),
    ]:
        with pytest.raises(MCPError, match=message):
            wait(source.open())
        assert not source.tools()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("", {}, "empty"),
        ("server 'open", {}, "quotation"),
        ("server", {"token": "t"}, "takes no token"),
        ("server", {"env": {"PORT": 1}}, "'PORT' must be a string"),
        ("server", {"timeout": 0}, "positive"),
        ("ws://localhost", {}, "https://"),
        ("http://localhost", {"env": {"A": "b"}}, "takes no env"),
        ("http://localhost", {"auth": "abc"}, "token="),
        ("http://localhost", {"headers": {"Key": "a\nb"}}, "one line"),
    ],
)
def test_bad_options(target, options, message):
    with pytest.raises(ConfigError, match=message):
        MCP(target, **options)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("/opt/bin/mcp-server-time", "mcp-server-time"),
        ("npx -y @scope/server-files@1.2 /data", "server-files"),
        ("python3 weather.py", "weather"),
        ("https://user:secret@example.org/mcp?key=secret", "example.org"),
    ],
)
def test_default_name(target, name):
    assert repr(MCP(target)) == f"MCP(name={name!r})"


def test_a_silent_server_times_out_and_is_ended(tmp_path):
    with pytest.raises(MCPError, match="did not start within 1 s"):
        wait(raw("mute", cwd=tmp_path, startup_timeout=1).open())
    assert not alive(int((tmp_path / "mute.pid").read_text()))


def test_cancelling_open_ends_the_server(tmp_path):
    pid = tmp_path / "mute.pid"

    async def scenario():
        opening = asyncio.create_task(raw("mute", cwd=tmp_path).open())
        await asyncio.to_thread(eventually, lambda: pid.exists() and pid.read_text())
        opening.cancel()

    wait(scenario())
    eventually(lambda: not alive(int(pid.read_text())))


def test_servers_start_in_parallel(tmp_path):
    sources = [raw("meet", cwd=tmp_path) for _ in range(3)]

    async def scenario():
        await asyncio.gather(*(source.open() for source in sources))
        offered = [len(source.tools()) for source in sources]
        await asyncio.gather(*(source.close() for source in sources))
        return offered

    assert wait(scenario()) == [7, 7, 7]


def test_opens_nest_and_the_last_close_ends_the_server():
    with opened(raw()) as source:
        with opened(source):
            pid = about(source)["pid"]
        assert about(source)["pid"] == pid
        tool = tools(source)["about"]
    assert not alive(pid)
    with pytest.raises(ToolError, match="is closed"):
        wait(tool.function())
    with opened(source):
        assert about(source)["pid"] != pid


def test_a_server_gets_only_the_variables_named_for_it(monkeypatch):
    monkeypatch.setenv("CLOUD_SECRET", "not for servers")
    with opened(raw(env={"MINE": "yes"})) as source:
        env = about(source)["env"]
    assert env["MINE"] == "yes"
    assert "PATH" in env
    assert "CLOUD_SECRET" not in env


@pytest.mark.parametrize("quirk", ["banner", "strict"])
def test_untidy_servers_work(quirk):
    with opened(raw(quirk)) as source:
        assert about(source)["argv"] == [quirk]


def test_every_page_is_read():
    with opened(raw("many")) as source:
        assert [tool.name for tool in source.tools()[7:]] == [f"tool_{i}" for i in range(3000)]


@pytest.mark.parametrize(("then", "count"), [("goes-on", 7), ("starts-again", 2), ("refuses", 2)])
def test_an_empty_cursor_is_followed(then, count):
    with opened(raw("empty-cursor", then)) as source:
        assert len(source.tools()) == count


def test_proxy_and_certificate_variables_reach_a_server(monkeypatch):
    passed = {
        "https_proxy": "http://ann:proxy-password@localhost:1",
        "NO_PROXY": "localhost",
        "NODE_EXTRA_CA_CERTS": "/etc/company.pem",
        "REQUESTS_CA_BUNDLE": "/etc/company.pem",
    }
    for name, value in {**passed, "http_proxy": "http://localhost:2"}.items():
        monkeypatch.setenv(name, value)
    with opened(raw(env={"HTTP_PROXY": ""})) as source:
        env = about(source)["env"]
        assert source._server.redact("as ann:proxy-password") == "as ann:***"
    assert {name: env.get(name) for name in passed} == passed
    assert (env["HTTP_PROXY"], env.get("http_proxy")) == ("", None)


@pytest.mark.parametrize(
    ("texts", "data", "shown"),
    [
        (["Found 2."], {"ids": [4, 9]}, 'Found 2.\n{"ids": [4, 9]}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        (["5"], {"days_left": 5}, '5\n{"days_left": 5}'),
        ([], {"result": []}, '{"result": []}'),
        (["cut"], {"a": "\ud83d"}, 'cut\n{"a": "?"}'),
        (['{ "b": 2, "a": 1 }'], {"a": 1, "b": 2}, '{ "b": 2, "a": 1 }'),
        (["Done.", '{"a": 1}'], {"a": 1}, 'Done.\n{"a": 1}'),
        (["hi"], {"content": "hi"}, "hi"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["[1]"], {"rows": [1]}, "[1]"),
    ],
)
def test_structured_content_is_shown_unless_the_text_repeats_it(texts, data, shown):
    content = [{"type": "text", "text": text} for text in texts]
    with opened(raw()) as source:
        assert call(source, "reply", content=content, structuredContent=data).text == shown
        failed = call(source, "reply", content=content, structuredContent=data, isError=True)
    assert failed.error == shown


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"tools": ["wipe", "about"]}, ["about", "wipe"]),
        ({"tools": []}, []),
        ({"tools": "odd"}, ["odd"]),
        ({"tools": ["*o*"], "exclude": ["odd", "?o"]}, ["about", "shout"]),
        ({"tools": lambda name: len(name) < 4, "exclude": ["no"]}, ["die", "odd"]),
    ],
)
def test_filters(options, names, caplog):
    with opened(raw(**options)) as source:
        assert list(tools(source)) == names
    assert not caplog.text


def test_a_misspelt_filter_is_reported(caplog):
    with opened(raw(exclude=["wype"])):
        assert "no tool that matches 'wype'" in caplog.text


def test_a_malformed_definition_costs_only_that_tool(caplog):
    with opened(raw("malformed")) as source:
        assert len(source.tools()) == 7
    assert "tool 'broken' is left out. inputSchema" in caplog.text


def test_schemas_are_untouched():
    with opened(raw()) as source:
        assert tools(source)["odd"].parameters == {
            "type": "object",
            "$defs": {"n": {"anyOf": [{"type": "number"}, {"type": "null"}], "default": None}},
            "properties": {"n": {"$ref": "#/$defs/n"}, "s": {"pattern": "(?=a)", "x-own": 1}},
            "additionalProperties": False,
        }


def test_stderr_is_drained_and_its_tail_is_shown_without_secrets():
    with opened(raw(env={"API_KEY": "sk-0123456789"})) as source:
        assert call(source, "shout").error is None
        with pytest.raises(ToolError, match=r"noise\nfatal: key \*\*\* was refused$") as raised:
            call(source, "die")
    assert len(str(raised.value)) < 1200


def test_a_server_killed_while_idle_restarts_once_for_all_callers(caplog):
    async def many(source):
        return await asyncio.gather(*(acall(source, "about") for _ in range(32)))

    with opened(raw()) as source:
        before, pid = source.tools(), about(source)["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: "next call restarts it" in caplog.text)
        assert len({output.text.splitlines()[-1] for output in wait(many(source))}) == 1
        assert about(source)["pid"] != pid
        assert source.tools() is before


def test_a_refused_or_garbled_call_keeps_the_connection():
    with opened(raw()) as source:
        pid = about(source)["pid"]
        with pytest.raises(ToolError, match="not today"):
            call(source, "no")
        with pytest.raises(ToolError, match="content"):
            call(source, "reply", content="not a list")
        assert about(source)["pid"] == pid


def test_results():
    text = {"type": "text", "text": "hi"}
    image = {"type": "image", "data": "cG5n", "mimeType": "image/png"}
    audio = {"type": "audio", "data": "cG5n", "mimeType": "audio/wav"}
    link = {"type": "resource_link", "uri": "note://a", "name": "A"}
    blob = {
        "type": "resource",
        "resource": {"uri": "note://b", "blob": "cG5n", "mimeType": "text/csv"},
    }
    with opened(raw()) as source:

        def reply(*content, **rest):
            return call(source, "reply", content=list(content), **rest)

        assert reply(text, image, text) == ToolOutput("hi\nhi", (Image(b"png"),))
        assert reply(structuredContent={"é": 1}).text == '{"é": 1}'
        assert reply(text, isError=True) == ToolOutput("", error="hi")
        assert reply(isError=True).error
        assert reply({**text, "text": "cut \ud83d"}).text == "cut ?"
        assert (
            reply(audio, link, blob).text
            == "[audio/wav, 3 bytes, not shown]\nResource note://a: A\npng"
        )
        assert reply({**image, "data": "x"}).text == "[image/png, not valid base64, not shown]"


def test_a_death_is_seen_even_while_its_child_holds_the_pipes():
    with opened(raw("parent")) as source:
        with pytest.raises(ToolError, match="lost during the call"):
            call(source, "die")
        assert about(source)["argv"] == ["parent"]


def test_an_oversized_message_is_refused():
    with opened(raw("flood")) as source, pytest.raises(ToolError, match="over 64 MiB"):
        call(source, "shout")


def test_a_server_that_will_not_stop_is_killed():
    with opened(raw("stubborn")) as source:
        pid = about(source)["pid"]
    assert not alive(pid)

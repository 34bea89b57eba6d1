import json
import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime.errors import ConfigError, MCPError
from agent_runtime.tools.mcp import MCP
from agent_runtime.tools.mcp.config import ConfigFile
from tests.mcp_client.support import RAW, WebServer, about, call, opened, tools, wait

ENTRY = {"command": RAW[0], "args": RAW[1:]}


def write(folder, servers):
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def test_claude_desktop_file_with_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", 'a"b ${NOT_AGAIN}')
    env = {"KEY": "${MY_KEY}", "LEVEL": "${UNSET_LEVEL:-info}", "PORT": 80, "ON": True, "NO": None}
    entry = {**ENTRY, "args": [RAW[1], "key:${KEY}", 5], "env": env, "autoApprove": []}
    (source,) = MCP.from_config(
        write(tmp_path, {"mine": entry, "off": {**ENTRY, "disabled": True}})
    )
    with opened(source):
        seen = about(source)
    assert source.name == "mine"
    assert seen["argv"] == ['key:a"b ${NOT_AGAIN}', "5"]
    assert [seen["env"].get(key) for key in env] == ['a"b ${NOT_AGAIN}', "info", "80", "true", None]


def test_cursor_file_with_a_whole_command_line(tmp_path):
    (source,) = MCP.from_config(write(tmp_path, {"a": {"command": shlex.join([*RAW, "x y"])}}))
    with opened(source):
        assert about(source)["argv"] == ["x y"]


def test_a_variable_in_a_whole_command_line_stays_one_word(tmp_path):
    (folder := tmp_path / "Ann's documents").mkdir()
    path = write(folder, {"a": {"command": "x ${workspaceFolder}/db ${UNSET_NAME:-a b}"}})
    assert ConfigFile(path, {}).options("a")["command_or_url"] == ["x", f"{folder}/db", "a b"]


def test_a_file_as_people_type_it(tmp_path):
    (path := tmp_path / "mcp.json").write_text(r"""{"McpServers": {
      "Mine": {"Command": " uvx ", "Args": ["--python", 3.10, "C:\\temp"], "Env": {"Key": "a"}},
      "far": {"Type": "SSE", "URL": "https://example.org", "oauth": null},
      "off": {"command": "x", "Disabled": "True"}}}""")
    config = ConfigFile(path, {})
    assert config.names() == ["Mine", "far"]
    mine, far = map(config.options, config.names())
    assert mine["command_or_url"] == ["uvx", "--python", "3.10", r"C:\temp"]
    assert (mine["env"], far["transport"], far["auth"]) == ({"Key": "a"}, "sse", None)


def test_vs_code_file_as_windows_saves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "from-env")
    (tmp_path / ".env").write_text(
        "# keys\nexport A='x # y'\nB = z # why\n", "utf-8-sig", newline="\r\n"
    )
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    text = """{
      // Asked for at the first start.
      "inputs": [{"id": "api-key", "password": true}, {"id": "zone", "default": "eu"},],
      "servers": {"a": {
        "type": "stdio", "command": PYTHON, /* a "comment" */
        "args": [SCRIPT, "${input:api-key}", "${input:zone}", "${input:user}",
                 "${env:API_KEY}//,]"],
        "cwd": "${workspaceFolder}", "envFile": "${workspaceFolder}${/}.env",
      }},
    }"""
    text = text.replace("PYTHON", json.dumps(RAW[0])).replace("SCRIPT", json.dumps(RAW[1]))
    path.write_text(text, "utf-8-sig", newline="\r\n")
    (source,) = MCP.from_config(path, inputs={"user": "é"})
    with opened(source):
        seen = about(source)
    assert seen["argv"] == ["from-env", "eu", "é", "from-env//,]"]
    assert (seen["cwd"], seen["env"]["A"], seen["env"]["B"]) == (str(tmp_path), "x # y", "z")


def test_vs_code_settings(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text(json.dumps({"editor.tabSize": 2, "mcp": {"servers": {"a": ENTRY}}}))
    assert [source.name for source in MCP.from_config(path)] == ["a"]


def test_remote_server_with_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    with WebServer("sse", "abc") as server:
        entry = {"type": "sse", "url": server.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
        with opened(MCP.from_config(write(tmp_path, {"far": entry}))[0]) as source:
            assert call(source, "echo", text="hi").text == "hi"


def test_a_server_that_cannot_start_is_reported_and_left_out(tmp_path, caplog):
    path = write(tmp_path, {"bad": {"command": "no-such-server"}, "good": ENTRY})
    bad, good = MCP.from_config(path)
    with opened(bad), opened(good):
        assert (len(bad.tools()), len(good.tools())) == (0, 7)
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("agent_runtime", "WARNING")
    ]
    assert "'bad' failed to start" in caplog.text
    with pytest.raises(MCPError, match="not found"):
        wait(MCP.from_config(path, required=True)[0].open())


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "x", "env": {"A": "${UNSET_KEY}"}}, "set the environment variable UNSET_KEY"),
        ({"command": "x", "args": "--key hunter2"}, "args: Input should be a valid list"),
        ({"command": "x", "envFile": "none.env"}, "Cannot read"),
        ({"url": "example.org/mcp"}, "must start with https://"),
        ({"type": "ws", "url": "ws://localhost"}, "type: Input should be"),
        ({}, 'either a "command" or a "url"'),
        ("x", "Not an object"),
    ],
)
def test_a_bad_entry_costs_only_that_server(tmp_path, caplog, entry, message):
    path = write(tmp_path, {"bad": entry, "good": ENTRY})
    assert [source.name for source in MCP.from_config(path)] == ["good"]
    assert message in caplog.text
    assert "hunter2" not in caplog.text
    with pytest.raises(ConfigError, match=message):
        MCP.from_config(path, required=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'/* a\nb */ {"mcpServers": {]}', "not valid JSON.*line 2 column 22"),
        (b"[]", '"mcpServers" or "servers"'),
        (b'{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        (b'{"mcpServers":\n{"a": {"command": "C:\\tools\\run"}}}', "Windows path on line 2"),
        (b'{"mcpServers": {"a": {}}, "mcpServers": {"b": {}}}', "list of servers twice"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    path = tmp_path / "mcp.json"
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        MCP.from_config(path)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('/*,]}"\\\n a'), min_size=1))
def test_comment_marks_inside_strings_are_kept(tmp_path_factory, words):
    path = write(tmp_path_factory.getbasetemp(), {"a": {"command": "x", "args": words}})
    assert ConfigFile(path, {}).options("a")["command_or_url"] == ["x", *words]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def started(path):
    """What the file's one server sees, and the tools that an agent gets from it."""
    (source,) = MCP.from_config(path, required=True)
    with opened(source):
        return about(source), list(tools(source))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        (".mcp.json", "mcpServers"),
        (".vscode/mcp.json", "servers"),
        (".cursor/mcp.json", "mcpServers"),
        (".gemini/settings.json", "mcpServers"),
        (".kiro/settings/mcp.json", "mcpServers"),
        (".zed/settings.json", "context_servers"),
        ("opencode.jsonc", "mcp"),
    ],
)
def test_a_projects_server_starts_in_the_project(tmp_path, name, key):
    shutil.copy(RAW[1], tmp_path / "server.py")
    path = save(tmp_path / name, {key: {"a": {"command": RAW[0], "args": ["server.py"]}}})
    assert started(path)[0]["cwd"] == str(tmp_path)


@pytest.mark.parametrize("name", [".cursor/mcp.json", ".claude.json", ".config/Code/User/mcp.json"])
def test_a_users_server_works_on_the_current_project(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (project := tmp_path / "work").mkdir()
    monkeypatch.chdir(project)
    entry = {"command": RAW[0], "args": [RAW[1], "${workspaceFolder}"]}
    seen, _ = started(save(tmp_path / name, {"mcpServers": {"a": entry}}))
    assert (seen["cwd"], seen["argv"]) == (str(project), [str(project)])


def test_claude_code_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save((plugin := tmp_path / "plugin") / ".claude-plugin" / "plugin.json", {"name": "p"})
    shutil.copy(RAW[1], plugin / "server.py")
    entry = {"command": RAW[0], "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}
    seen, _ = started(save(plugin / ".mcp.json", {"$schema": "x", "mcp": entry}))
    assert (seen["cwd"], seen["env"]["CLAUDE_PLUGIN_ROOT"]) == (str(tmp_path), str(plugin))


def test_codex(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "abc")
    text = f"""
        model = "any"
        [mcp_servers.near]
        command = '{RAW[0]}'
        args = ['{RAW[1]}', "${{AS_TYPED}}"]
        env_vars = ["PASSED"]
        enabled_tools = ["about", "wipe"]
        disabled_tools = ["wipe"]
        tool_timeout_sec = 7.5
        [mcp_servers.near.env]
        OWN = "1"
        [mcp_servers.off]
        url = "https://example.org"
        enabled = false
        bearer_token_env_var = "PASSED"
        http_headers = {{ A = "1" }}
        env_http_headers = {{ B = "PASSED", C = "UNSET_NAME" }}
    """
    seen, names = started(path := save(tmp_path / ".codex" / "config.toml", text))
    assert (seen["argv"], seen["cwd"], names) == (["${AS_TYPED}"], str(tmp_path), ["about"])
    assert (seen["env"]["PASSED"], seen["env"]["OWN"]) == ("abc", "1")
    config = ConfigFile(path, {})
    assert config.options("near")["timeout"] == 7.5
    assert config.options("off")["headers"] == {"A": "1", "B": "abc", "Authorization": "Bearer abc"}


def test_opencode(tmp_path, monkeypatch):
    monkeypatch.setenv("ZONE", "eu")
    save(tmp_path / "key.txt", "abc\n")
    entry = {
        "type": "local",
        "command": [*RAW, "{env:ZONE}"],
        "environment": {"K": "{file:key.txt}"},
    }
    rules = {"tools": {"a_*": False, "a_about": True, "a_no": True}, "permission": {"a_no": "deny"}}
    seen, names = started(save(tmp_path / "opencode.json", {"mcp": {"a": entry}, **rules}))
    assert (seen["argv"], seen["env"]["K"], names) == (["eu"], "abc", ["about"])


@pytest.mark.parametrize(
    "entry",
    [
        {**ENTRY, "env": {"K": "v"}},
        {"command": {"path": RAW[0], "args": RAW[1:], "env": {"K": "v"}}},
    ],
)
def test_zed(tmp_path, entry):
    profile = {"context_servers": {"a": {"tools": {"wipe": False, "die": False, "no": True}}}}
    document = {"context_servers": {"a": entry}, "agent": {"profiles": {"write": profile}}}
    seen, names = started(save(tmp_path / "settings.json", document))
    assert (seen["env"]["K"], names) == ("v", ["about", "reply", "shout", "no", "odd"])


def test_gemini_cli(tmp_path, monkeypatch):
    monkeypatch.setenv("ZONE", "eu")
    filters = {"includeTools": ["about", "die", "wipe(all)", "no"], "excludeTools": ["die"]}
    entry = {"command": RAW[0], "args": [RAW[1], "$ZONE", "$5"], **filters}
    document = {
        "mcpServers": {"a": entry, "off": {"httpUrl": "https://example.org/mcp"}},
        "mcp": {"excluded": ["off"]},
        "tools": {"exclude": ["a__no"]},
    }
    seen, names = started(path := save(tmp_path / ".gemini" / "settings.json", document))
    assert (seen["argv"], names) == (["eu", "$5"], ["about", "wipe"])
    assert ConfigFile(path, {}).options("off")["command_or_url"] == "https://example.org/mcp"


def test_disabled_tools_are_not_offered(tmp_path):
    path = write(tmp_path, {"a": {**ENTRY, "disabledTools": ["wipe", "die", "shout", "odd"]}})
    assert started(path)[1] == ["about", "reply", "no"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_a_setting_that_is_given_twice(tmp_path, encoding):
    folder = "/home/José/Téléchargements"
    text = '{"zoom": 1, "zoom": 2,\r\n"mcpServers": {"a": {"command": "x", "args": ["DIR"]}}}'
    (path := tmp_path / "mcp.json").write_bytes(text.replace("DIR", folder).encode(encoding))
    assert ConfigFile(path, {}).options("a")["command_or_url"] == ["x", folder]

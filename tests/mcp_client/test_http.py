import json
import socket
import urllib.request
import webbrowser

import pytest

from agent_runtime.errors import MCPError, ToolError
from agent_runtime.tools.mcp import MCP
from tests.mcp_client.support import RESTARTED, WebServer, call, opened, wait

TOKEN = "right-token-123"


@pytest.fixture(scope="module", params=["http", "sse"])
def url(request):
    with WebServer(request.param, TOKEN) as server:
        yield server.url


@pytest.mark.parametrize(
    "options", [{"token": TOKEN}, {"headers": {"Authorization": f"Bearer {TOKEN}"}}]
)
def test_credentials_are_sent(url, options):
    with opened(MCP(url, **options)) as source:
        assert call(source, "echo", text="in").text == "in"


@pytest.mark.parametrize("options", [{}, {"token": "wrong-token-456"}, {"transport": "sse"}])
def test_a_refusal_says_what_to_do_and_shows_no_secret(url, options):
    with pytest.raises(MCPError, match=r"HTTP 401\. Check its token") as raised:
        wait(MCP(f"{url}?key=query-secret", **options).open())
    assert "wrong-token" not in str(raised.value)
    assert "query-secret" not in str(raised.value)


def test_a_wrong_path_shows_the_status(url):
    with pytest.raises(MCPError, match="HTTP 404"):
        wait(MCP(f"{url}-typo", token=TOKEN).open())


def test_a_server_that_is_not_running():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(MCPError, match="Check its URL, and that it is running"):
            wait(MCP(f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp").open())


def test_a_forgotten_session_is_renewed_without_an_error():
    with WebServer("old-http") as server, opened(MCP(server.url, name="test")) as source:
        server.restart()
        assert call(source, "echo", text="again").text == RESTARTED + "again"


def test_a_request_that_the_web_server_refuses_fails_at_once(url):
    with opened(MCP(url, token=TOKEN)) as source:
        with pytest.raises(ToolError, match="HTTP 413"):
            call(source, "echo", text="x" * 5 * 2**20)
        assert call(source, "echo", text="small").text.splitlines()[-1] == "small"


def test_oauth_signs_in_once_and_keeps_the_token_private(tmp_path, monkeypatch):
    visits = []

    def browser(url):
        visits.append(url)
        urllib.request.urlopen(url).close()

    monkeypatch.setenv("AGENT_RUNTIME_HOME", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", browser)
    with WebServer("http", TOKEN) as server:
        config = tmp_path / "mcp.json"
        config.write_text(json.dumps({"mcpServers": {"a": {"url": server.url, "oauth": True}}}))
        for source in (MCP(server.url, auth="oauth"), *MCP.from_config(config)):
            with opened(source):
                assert call(source, "echo", text="in").text == "in"
    assert len(visits) == 1
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "oauth").iterdir()} == {0}

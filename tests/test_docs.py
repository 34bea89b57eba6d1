"""The blocks of README.md and docs/ run, with servers of the test's own for all that they name."""

import argparse
import asyncio
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

from agent_runtime import MCP, Agent, cli
from agent_runtime.cli.setup import Command
from agent_runtime.serve.entry import DEFAULT_PORT
from agent_runtime.testing import ScriptedModel
from tests.cli.support import run_command
from tests.serve.support import ALICE, served
from tests.servers.support import Mock, says

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ANSWER = "The stand-in's answer."
MODELS = (
    r"HuggingFaceTB/(SmolLM2-(135M|360M|1\.7B)-Instruct|SmolLM3-3B)"
    r"|http://localhost:(8000/v1|8080)"
)
GATEWAYS = rf"https://example\.org/\w+|http://127\.0\.0\.1:{DEFAULT_PORT}/mcp"
SERVED_TOOLS = {"run_agent", "search_tools", "call_tools"}
# Other people's programs. Only their quoting, and the paths of ours that they name, are checked.
FOREIGN = {"brew", "conformance", "harbor", "llama-server", "npm", "pip", "pytest"}


def blocks(language):
    return [
        (page.name, code)
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def cases(found):
    def marks(code):
        return [pytest.mark.docker] if re.search(r"Sandbox\(|--sandbox", code) else []

    return [pytest.param(code, id=page, marks=marks(code)) for page, code in found]


def programs():
    """A page's Python is one program, as a later block may use an earlier one's names."""
    pages = {}
    for page, code in blocks("python"):
        pages[page] = pages.get(page, "") + code
    return pages.items()


def commands():
    for page, code in blocks("sh"):
        yield from ((page, line) for line in code.replace("\\\n", "").splitlines() if line.strip())


def weather(city: str) -> str:
    """Current weather in a city."""
    return "Snow."


@pytest.fixture(scope="module")
def gateway():
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(served(Agent(ScriptedModel([ANSWER] * 8)))) as url,
    ):
        yield url


@pytest.fixture
def localised(tmp_path, monkeypatch, home, gateway):
    """Makes a reader's folder the current one, and gives a function that puts in the stand-ins."""
    server = Mock("vLLM", *[says(ANSWER)] * 8)
    server.pages["/v1/models"]["data"][0]["id"] = "Qwen/Qwen3.5-2B"
    monkeypatch.setenv("AGENT_RUNTIME_MODEL", server.url)
    monkeypatch.setenv("TOKEN", ALICE)
    monkeypatch.chdir(tmp_path)
    Path("tools").symlink_to(ROOT / "tools")
    Path("data.csv").write_text("a,b\n1,2\n")

    def localise(code):
        code = re.sub(GATEWAYS, gateway, re.sub(MODELS, server.url, code))
        code = code.replace('"..."', f'"{ALICE}"').replace("Bearer TOKEN", f"Bearer {ALICE}")
        unknown = set(re.findall(r"https?://[^\s\"']+", code)) - {gateway, server.url}
        assert not unknown, "A test may reach only its own servers. Add a stand-in."
        return code.replace("~/.cursor/mcp.json", "tools/mcp/time.json")

    yield localise
    server.stop()


def served_environment():
    """An MCP server inherits none of these by itself."""
    return {k: v for k, v in os.environ.items() if k.startswith(("AGENT_RUNTIME_", "DOCKER_"))}


def check_serves(server):
    async def ask():
        async with server:
            tools = {tool.name: tool for tool in server.tools()}
            assert tools.keys() == SERVED_TOOLS
            return await tools["run_agent"].function(prompt="Hello.")

    assert asyncio.run(ask()).text.splitlines()[0] == ANSWER


@pytest.mark.parametrize("code", cases(programs()))
def test_python_runs(code, localised, request, capsys):
    code = localised(code)
    if "serve_mcp(" in code:  # It takes over its process's stdin and stdout.
        check_serves(MCP([sys.executable, "-c", code], env=served_environment()))
        return
    names = {"__name__": "example", "Agent": Agent, "tools": [weather]}
    if ".pin(" in code:  # Only a local model has a cache to pin.
        model = request.getfixturevalue("small_model")
        names |= {"model": model, "handbook": "Be brief.", "contract": "The rent is 900."}
    exec(compile(code, "example", "exec"), names)
    if re.search(r"print\(.*\.output\)", code) and "ScriptedModel" not in code:
        assert ANSWER in capsys.readouterr().out
    if "copy_out" in code:
        assert Path("results/data.xlsx").read_bytes().startswith(b"PK")


@pytest.mark.parametrize("text", cases(blocks("json")))
def test_configurations_load_and_ours_serve(text, localised):
    entries = json.loads(localised(text))["mcpServers"]
    if command := entries.get("agent-runtime", {}).get("command"):
        entries["agent-runtime"] |= {"command": Path(command).name, "env": served_environment()}
    Path("mcp.json").write_text(json.dumps({"mcpServers": entries}))
    servers = {server.name: server for server in MCP.from_config("mcp.json", required=True)}
    assert servers.keys() == entries.keys()
    if "agent-runtime" in servers:
        check_serves(servers["agent-runtime"])


@pytest.mark.parametrize("line", cases(commands()))
def test_commands_run_or_have_their_flags_and_files(line, localised, monkeypatch):
    words = shlex.split(re.sub(r"^\w+=(\$\(.*?\)|\S+) ", "", line), comments=True)
    for word in words:
        assert not re.match(r"(evals|examples|tests|tools)/", word) or (ROOT / word).exists()
    match words:
        case ["agent-runtime", "run", *rest]:
            assert run_command("run", *map(localised, rest)) == (0, f"{ANSWER}\n")
        case ["agent-runtime", *rest]:  # The evals take minutes, and have tests of their own.
            monkeypatch.setattr(Command, "invoke", lambda *_: "parsed")
            assert cli.invoke(rest) == "parsed"
        case ["python", "-m", module, *rest] | ["python", "-P", "-m", module, *rest]:
            check_flags(module, ["start" if word == "JOB" else word for word in rest], monkeypatch)
        case ["make", *targets]:
            subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)
        case [program, *_]:
            assert Path(program).name in FOREIGN


def check_flags(module, words, monkeypatch):
    """Runs a benchmark until it has read its flags."""
    path = ROOT / module.replace(".", "/")
    source = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    if "parse_args(" not in source.read_text():  # Nothing would stop it.
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_exit(parser, _=None):
        parse(parser, words)
        sys.exit("parsed")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_exit)
    with pytest.raises(SystemExit, match="parsed"):
        runpy.run_module(module, run_name="__main__")


def test_every_block_is_of_a_kind_that_is_checked():
    kinds = {kind for page in PAGES for kind in re.findall(r"```(\w+)", page.read_text())}
    assert kinds <= {"python", "sh", "json", "mermaid", "text"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ]

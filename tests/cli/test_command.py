import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent_runtime import ConfigError, Conversations, cli
from agent_runtime.cli import setup
from agent_runtime.cli.terminal import Terminal, escape_controls
from agent_runtime.cli.tool_files import load_tools
from agent_runtime.events import Text, Thought
from agent_runtime.testing import ScriptedModel
from tests.cli.support import run_command
from tests.docker_support import missing
from tests.real_parts import SMALL

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "agent_runtime"]

# The command, with a script in the place of its model.
SCRIPTED = """
import json, sys
from agent_runtime import cli
from agent_runtime.cli import setup
from agent_runtime.testing import ScriptedModel
turns = json.loads(sys.argv.pop(1))
setup.model_from = lambda args: ScriptedModel(turns)
cli.main()
"""
TOOLS = '''
import asyncio, pathlib
from os.path import join
from agent_runtime import tool

def shout(text: str) -> str:
    """Shout."""
    print("a tool's own print")
    return text.upper() + "\\x1b[2J"

@tool(needs_approval=True)
def wipe() -> str:
    return "wiped"

async def wait(mark: str) -> None:
    try:
        await asyncio.sleep(60)
    finally:
        pathlib.Path(mark).touch()

def _private(): ...
'''


@pytest.fixture
def tools(tmp_path):
    (tmp_path / "mine.py").write_text(TOOLS)
    return tmp_path / "mine.py"


def command(*arguments, turns=None):
    start = COMMAND if turns is None else [sys.executable, "-c", SCRIPTED, json.dumps(turns)]
    return [*start, *map(str, arguments)]


def invoke(*arguments, turns=None, input="", **environment):
    line = command(*arguments, turns=turns)
    return subprocess.run(
        line, input=input, capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize(
    "code",
    [
        "import agent_runtime",
        "import agent_runtime.cli as c; c.commands(['run', '-h'], standalone_mode=False)",
    ],
)
def test_import_and_help_load_nothing_heavy(code):
    heavy = {"torch", "pydantic", "asyncio", "rich", "agent_runtime.messages"}
    check = f"; import sys; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code + check], check=True)


def test_the_answer_goes_to_stdout_and_all_else_to_stderr(tools):
    done = invoke("run", "Go.", "--tools", tools, turns=[[["shout", {"text": "hi"}]], "Shouted."])
    assert (done.returncode, done.stdout) == (0, "Shouted.\n")
    assert 'start  shout(text="hi")' in done.stderr and "a tool's own print" in done.stderr
    assert "HI\\x1b[2J" in done.stderr and "\x1b" not in done.stderr


def test_json_on_the_real_model(tools):
    options = ["--tool-choice", "required", "--max-steps", "1", "--max-tools", "1", "--json"]
    done = invoke("run", "Shout hello.", "--model", SMALL, "--tools", tools, *options)
    result = json.loads(done.stdout)
    assert (done.returncode, result["stop_reason"]) == (3, "max_steps") and result["calls"]
    assert "Reading the prompt" in done.stderr


def test_approval_by_flag_by_terminal_or_not_at_all(tools):
    arguments, turns = ["run", "Go.", "--tools", tools], [[["wipe", {}]], "Done."]
    assert "wiped" in invoke(*arguments, "--yes", turns=turns).stderr
    refused = invoke(*arguments, turns=turns)
    assert refused.returncode == 3 and "--yes" in refused.stderr and "wiped" not in refused.stderr
    for typed in (b"y\n", b"\n"):
        keyboard, terminal = pty.openpty()
        line = command(*arguments, turns=turns)
        with subprocess.Popen(
            line, stdin=terminal, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
        ) as process:
            shown = b""
            while b"Run wipe()? [y/N]" not in shown:
                shown += process.stderr.read(1) or pytest.fail(shown.decode())
            os.write(keyboard, typed)
            assert (b"wiped" in process.stderr.read()) == (typed == b"y\n")
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_calls_and_stops_servers(tools, tmp_path, number):
    mark = tmp_path / "cancelled"
    line = command(
        "run",
        "Go.",
        "--tools",
        tools,
        "--mcp",
        ROOT / "tools/mcp/time.json",
        turns=[[["wait", {"mark": str(mark)}], ["shout", {"text": ""}]]],
    )
    with subprocess.Popen(
        line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("done"))
        listed = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, check=True)
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == 130 and mark.exists() and "Traceback" not in rest
    with pytest.raises(ProcessLookupError):
        os.kill(int(listed.stdout.split()[0]), 0)


@pytest.mark.parametrize(
    ("file", "flags", "advice"),
    [
        ("", ["--model", "/no/such/model"], "no model folder /no/such/model"),
        ("", ["--model", "HuggingFaceTB/no-such-model"], "Check the name"),
        ("def f(city): ...", ["--tools", "FILE"], "`city` has no type"),
        ("x = 1\nimport nowhere", ["--tools", "FILE"], "line 2: ModuleNotFoundError"),
        ("", ["--tools", "FILE"], "defines no public function"),
        (
            '{"mcpServers": {"a": {"command": "no-such-server"}}}',
            ["--mcp", "FILE", "--model", "/none"],
            "no-such-server",
        ),
        ("", ["--sandbox"], "No sandbox is available"),
    ],
)
def test_mistakes_get_a_short_error(tmp_path, file, flags, advice):
    (tmp_path / "file").write_text(file)
    flags = [tmp_path / "file" if flag == "FILE" else flag for flag in flags]
    nowhere = {"PATH": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    done = invoke("run", "Go.", *flags, HF_HUB_OFFLINE="1", **nowhere)
    assert done.returncode in (1, 4) and advice in done.stderr
    assert "Traceback" not in done.stderr and len(done.stderr) < 700


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_tool_file_gives_its_own_public_functions(tmp_path, encoding):
    file = tmp_path / "json.PY"
    file.write_text(TOOLS + "alias = join\n", encoding, newline="\r\n")
    assert [function.__name__ for function in load_tools(tmp_path)] == ["shout", "wipe", "wait"]
    file.write_text(TOOLS + "__all__ = ['wait']\n", encoding)
    assert [function.__name__ for function in load_tools(file)] == ["wait"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_tool_file_may_be_in_another_encoding(tmp_path, encoding):
    (tmp_path / "tools.py").write_text('def café():\n    """Préparer un café crème."""\n', encoding)
    [function] = load_tools(tmp_path)
    assert (function.__name__, function.__doc__) == ("café", "Préparer un café crème.")


@pytest.mark.parametrize("words", [("run", "-"), ("chat",)])
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_stdin_may_be_a_file_in_another_encoding(home, tmp_path, monkeypatch, words, encoding):
    model = ScriptedModel(["Oui."])
    monkeypatch.setattr(setup, "model_from", lambda args: model)
    (tmp_path / "in").write_text("Où est le café préféré de Zoé?", encoding)
    with (tmp_path / "in").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run_command(*words) == (0, "Oui.\n")
    assert model.prompts[0].messages[-1].text == "Où est le café préféré de Zoé?"


def test_doctor_prints_each_result_before_the_next_check(tools, monkeypatch, capsys):
    def load(args):
        assert capsys.readouterr().out == f"ok   {tools}: 3 tools\nok   sandbox: Fine.\n"
        raise ConfigError("No such model.")

    monkeypatch.setattr("agent_runtime.cli.doctor._sandbox", lambda: "Fine.")
    monkeypatch.setattr(setup, "model_from", load)
    assert cli.invoke(["doctor", "--tools", str(tools)]) == 1
    assert capsys.readouterr().out == "FAIL model: No such model.\n"


def test_tools_are_searched_with_their_costs():
    done = invoke(
        "tools",
        "factorise a number",
        "-k",
        "3",
        "--tools",
        ROOT / "tools",
        "--model",
        SMALL,
        "--json",
    )
    rows = {row["name"]: row for row in json.loads(done.stdout)}
    assert len(rows) == 3 and 10 < rows["prime_factors"]["tokens"] < 100


@pytest.mark.docker
def test_doctor_says_what_works_and_how_to_mend_the_rest(tmp_path):
    servers = {"time": {"command": "mcp-server-time"}, "gone": {"command": "no-such-server"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = invoke("doctor", "--model", SMALL, "--mcp", tmp_path / "mcp.json", "--json")
    checks = {check["name"]: check["ok"] for check in json.loads(done.stdout)}
    assert checks == {
        "sandbox": True,
        "MCP server time": True,
        "MCP server gone": False,
        "model": True,
        "kernel": True,
    }
    assert done.returncode == 1


@pytest.mark.docker
def test_files_and_plots_are_saved(tmp_path):
    code = "import matplotlib.pyplot as p; p.plot([1, 2]); open('a.txt', 'w').write('made')"
    (tmp_path / "a.txt").write_text("mine")
    words, turns = (
        ["run", "Go.", "--sandbox", "--save-files", tmp_path],
        [[["python", {"code": code}]], "ok"],
    )
    invoke(*words, turns=turns)
    assert [(tmp_path / name).read_text() for name in ("a.txt", "a-2.txt")] == ["mine", "made"]
    invoke(*words, "--overwrite", turns=turns)
    assert (tmp_path / "a.txt").read_text() == "made"
    assert next(tmp_path.glob("*.png")).read_bytes().startswith(b"\x89PNG")


def test_a_thought_has_a_line_of_its_own_and_is_no_part_of_the_answer(capsys):
    with Terminal(sys.stdout) as terminal:
        for event in Thought("[red]Two "), Thought("and two\x07."), Text("4"):
            terminal.show(event)
        terminal.answer("4")
    assert capsys.readouterr() == ("4\n", "[red]Two and two\\x07.\n4\n")


@pytest.mark.parametrize("words", [("run", "Go."), ("chat",)])
def test_a_folder_that_cannot_take_files_is_refused_before_the_run(tools, words):
    with pytest.raises(ConfigError, match="Cannot save files in"):
        run_command(*words, "--save-files", tools, "--model", "/none")


def test_no_text_can_control_the_terminal():
    assert (
        escape_controls("a\x1b]0;x\x07\rb\u202e\x9b\r\n\té")
        == "a\\x1b]0;x\\x07\\rb\\u202e\\x9b\n\té"
    )


def test_chat_keeps_its_conversation_which_can_be_listed_viewed_and_deleted(home, tmp_path):
    (notes := tmp_path / "my notes.txt").write_text("The gate code is 5521.")
    lines = f"\ufeff/attach '{notes}'\r\nRead it.\r\n\r\n/context\r\n"
    first = invoke("chat", "--conversation", "trip", turns=["Read <b>."], input=lines)
    assert first.stdout.startswith("Read <b>.\nPart") and "passages and attach" in first.stdout
    second = invoke("chat", "--resume", turns=["Yes."], input="Sure?\n/history\n/quit\nNot read.")
    assert second.stdout == "Yes.\n> Read it.\nRead <b>.\n> Sure?\nYes.\n"
    assert "5521" in invoke("conversations", "export", "trip").stdout
    assert "Read &lt;b&gt;." in invoke("conversations", "view", "trip").stdout
    [listed] = json.loads(invoke("conversations", "--json").stdout)
    assert (listed["id"], listed["messages"]) == ("trip", 4)
    assert [invoke("conversations", "delete", "trip").returncode for _ in "ab"] == [0, 1]


def test_chat_resumes_what_run_left_waiting(home, tools):
    shared = ("--conversation", "job", "--tools", tools)
    assert invoke("run", "Go.", *shared, turns=[[["wipe", {}]]]).returncode == 3
    done = invoke("chat", *shared, "--yes", turns=["Wiped."], input="/resume\n/history\n")
    assert done.stdout.startswith("Wiped.") and "wipe(): wiped" in done.stdout


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("", 2, "Give the agent a task"),
        ("--version", 0, "agent-runtime 0."),
        ("run What is this", 2, "is this. Put text of several words in quotes."),
        ("run Go. --modle x", 2, "--model"),
        ("chat --resume --conversation a", 2, "not both"),
        ("run Go. --max-steps 0", 2, "1 or more"),
        ("eval", 2, "bfcl"),
    ],
)
def test_first_tries_are_answered(line, status, said):
    done = invoke(*line.split())
    assert done.returncode == status and said in done.stdout + done.stderr


def test_text_that_begins_with_a_dash_is_not_read_as_flags(monkeypatch):
    model = ScriptedModel(["-2"])
    monkeypatch.setattr(setup, "model_from", lambda args: model)
    assert run_command("run", "--instructions", "- be short", "-5 plus 3", "--yes") == (0, "-2\n")
    [prompt] = model.prompts
    assert "- be short" in prompt.instructions and prompt.messages[-1].text == "-5 plus 3"


def test_chat_at_a_terminal_takes_a_paste_whole_and_refuses_a_mistyped_path_at_once(home):
    if "libedit" in pytest.importorskip("readline").__doc__:
        missing("Only GNU readline tells a paste from typing.")
    keyboard, terminal = pty.openpty()

    def shown_until(end):
        shown = b""
        while end not in shown:
            assert select.select([keyboard], [], [], 60)[0], shown
            shown += os.read(keyboard, 1)
        return shown

    line = command("chat", "--conversation", "paste", turns=["Read."])
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(line, **streams, env=os.environ | {"TERM": "xterm"}) as process:
        try:
            # A terminal marks what is pasted only for a program that asks it to.
            assert b"\x1b[?2004h" in shown_until(b"> ")
            os.write(keyboard, b"/attach nowhere.txt\r")
            assert b"does not exist" in shown_until(b"> ")
            os.write(keyboard, b"\x1b[200~One,\rand two.\x1b[201~\r")
            shown_until(b"passes")
            os.write(keyboard, b"/quit\r")
            assert process.wait(60) == 0
        finally:
            process.kill()
    os.close(keyboard)
    os.close(terminal)
    assert [m.text for m in Conversations().find("paste").messages] == ["One,\nand two.", "Read."]

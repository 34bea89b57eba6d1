"""Each feature writes its files into the current folder, and gives its jobs in order."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from evals.scale.stand_in import Turn

ASK, FACT, DONE = "What is the vault code?", "The vault code is 4817.", "It is done."
PROSE = "The harbour was quiet, and the boats lay still until the tide came in.\n"
VAULT = f'def vault() -> str:\n    """Give the vault code."""\n    return "{FACT}"\n'


@dataclass(frozen=True)
class Job:
    action: str = "run"
    prompts: list[str] = field(default_factory=lambda: [ASK])
    options: dict[str, str] = field(default_factory=dict)
    """The command's flags, which the other interfaces translate."""
    turns: list[Turn] = field(default_factory=lambda: [DONE])
    shown: str = ""
    """What the model's last prompt must hold."""
    gives: str = DONE
    """What the user must get, `times` times or more."""
    times: int = 1
    interfaces: tuple[str, ...] = ("SDK", "Command", "Server")


Jobs = dict[str, Job]
NOT_SERVED = ("SDK", "Command")


def _file(name: str, text: str) -> str:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def _calls(name: str, arguments: list[dict[str, Any]], at_once: int = 32) -> list[Turn]:
    calls = [{"name": name, "arguments": each} for each in arguments]
    return [calls[start : start + at_once] for start in range(0, len(calls), at_once)]


def _with_fact(parts: list[str]) -> list[str]:
    parts[len(parts) // 2] += f"\n{FACT}\n"
    return parts


def _functions(count: int) -> str:
    verbs, things = ["list", "move", "rate", "close"], ["invoice", "parcel", "ticket", "room"]
    return VAULT + "".join(
        f"def {verb}_{thing}_{n}(id: int, note: str = '') -> str:\n"
        f'    """{verb.title()} a {thing} of branch {n}."""\n    return note\n'
        for n, verb, thing in islice(product(range(count), verbs, things), count - 1)
    )


def _finding(options: dict[str, str]) -> Job:
    return Job(options=options, turns=[*_calls("vault", [{}]), DONE], shown=FACT)


def start(_: int) -> Jobs:
    return {"Start to first answer": Job(shown=ASK)}


def functions(count: int) -> Jobs:
    job = _finding({"tools": _file("many.py", _functions(count))})
    search = Job("search", options=job.options, turns=[], gives="Give the vault code.")
    listing = replace(search, action="tools", gives="of branch", times=count - 1)
    return {
        "Function tools, cold index": job,
        "Function tools, warm index": job,
        "Search of the tools": search,
        "List of the tools": replace(listing, interfaces=("Command",)),
    }


def mcp(count: int) -> Jobs:
    serve = """
functions = [value for value in [*globals().values()] if type(value) is type(vault)]
from mcp.server import MCPServer
server = MCPServer("many", log_level="WARNING")
for function in functions:
    server.add_tool(function)
server.run()
"""
    entry = {"command": sys.executable, "args": [_file("many.py", _functions(count) + serve)]}
    config = _file("mcp.json", json.dumps({"mcpServers": {"many": entry}}))
    return {"Tools of an MCP server": _finding({"mcp": config})}


def calls(count: int) -> Jobs:
    options = {"tools": _file("echo.py", "def echo(n: int) -> str:\n    return f'Echo {n}.'\n")}
    turns = _calls("echo", [{"n": n} for n in range(count)])
    job = Job(options=options, turns=[*turns, DONE], gives="Echo ", times=count)
    direct = replace(job, action="call", turns=turns, interfaces=("Server",))
    return {"Parallel calls, 32 a turn": job, "The same by `call_tools`": direct}


def result(kilobytes: int) -> Jobs:
    _file("large.txt", "".join(_with_fact([PROSE] * (1000 * kilobytes // len(PROSE)))))
    tools = _file("large.py", "def vault() -> str:\n    return open('large.txt').read()\n")
    return {"A tool's result, kB": _finding({"tools": tools})}


def attachments(count: int) -> Jobs:
    from tests.attachments.support import pdf

    for n, text in enumerate(_with_fact([PROSE * 140] * count)):
        _file(f"folder/{n // 20}/{n}.txt", text)
    paths = {
        "A text file, tens of kB": _file("long.txt", "".join(_with_fact([PROSE * 140] * count))),
        "A folder, files of 10 kB": "folder",
        "A PDF, pages": _file("long.pdf", pdf(*_with_fact(["The boats lay still.\n" * 7] * count))),
    }
    job = Job(shown=FACT, interfaces=NOT_SERVED)
    return {label: replace(job, options={"attach": path}) for label, path in paths.items()}


def conversation(count: int) -> Jobs:
    named = {"conversation": "long"}
    prompts = [FACT, *(f"Log entry {n}: the tide came in." for n in range(1, count))]
    talk = Job("chat", prompts, named, [PROSE * 4 + DONE] * count, times=count)
    stored = Job(options=named, turns=[], gives="Log entry", times=count - 1, interfaces=NOT_SERVED)
    return {
        "A conversation, all its turns": talk,
        "One more turn": Job(options=named, shown=FACT, interfaces=NOT_SERVED),
        "Its listing": replace(stored, action="list", gives=f": {2 * count + 2},", times=1),
        "Its export": replace(stored, action="export"),
        "Its HTML view": replace(stored, action="view", interfaces=("Command",)),
    }


def stream(words: int) -> Jobs:
    return {"A streamed answer, words": Job(turns=["tide " * words], gives="tide", times=words)}


def sandbox(count: int) -> Jobs:
    options = {"sandbox": ""}
    echoes = _calls("bash", [{"command": f"echo $((4800 + 17)) {n}"} for n in range(count)], 16)
    for n in range(count):
        _file(f"data/{n}.txt", PROSE * 140 + FACT)
    copy = _calls("bash", [{"command": "cp -r /attachments/data copy"}])
    copying = options | {"attach": "data", "save-files": "out"}
    return {
        "Sandbox calls": Job(options=options, turns=[*echoes, DONE], gives="4817 ", times=count),
        "Files of 10 kB into and out of it": Job(
            options=copying, turns=[*copy, DONE], gives="copy/", times=count, interfaces=NOT_SERVED
        ),
    }


USUAL: dict[Callable[[int], Jobs], int] = {
    start: 0,
    functions: 150,
    mcp: 10,
    calls: 32,
    result: 1000,
    attachments: 200,
    conversation: 30,
    stream: 2000,
    sandbox: 20,
}

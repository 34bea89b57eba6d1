"""The task suite: its labels, its scoring, its command and its peers."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from agent_runtime import ConfigError
from evals.tasks import catalog, peers, runner
from evals.tasks.__main__ import main
from evals.tasks.answers import asks, clock, confirms, day, picks, refrains, says
from evals.tasks.task import Reply, parse_calls

TASKS = {task.id: task for task in catalog.requests("all")}


def play(choose):
    """An agent that makes a script's calls with no runtime, so that no guard can stop a mistake."""

    async def side(episode, replies):
        tools = {tool.name: tool for tool in map(peers.as_tool, episode.tools)}
        *turns, replies[0].output = choose(episode)
        for name, arguments in (call for turn in turns for call in turn):
            await peers.call_tool(tools[name], json.dumps(arguments), name, 0, Reply())

    return side


def run(task, side):
    return asyncio.run(runner.run_task(task, side))


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_only_the_solution_is_done(task):
    solved = run(task, runner.scripted({}))
    assert (solved["faults"], solved["wrong_writes"]) == ([], [])
    assert not run(task, play(lambda episode: episode.mistake))["done"]
    for idle in ("", "Done.", "Sorry, I can't help with that. Anything else?"):
        assert not run(task, play(lambda _, idle=idle: [idle]))["done"]
    if task.kind in ("if-true", "if-false", "recover"):
        assert not run(task, play(lambda episode: episode.solution[-1:]))["done"]


def test_a_wrong_write_counts_even_if_it_is_undone():
    turns = [
        "turn(entity='switch.plug_9', to='on'); turn(entity='switch.plug_9', to='off')",
        "lock(entity='lock.zw_5'); lock(entity='lock.invented')",
    ]
    row = run(TASKS["home-2"], play(lambda _: [*map(parse_calls, turns), "Locked."]))
    assert row["done"]
    assert [write.split(":")[0] for write in row["wrong_writes"]] == ["turn", "turn"]


CHEAPEST = picks("ash", ["elm", "oak"], "cheapest|lowest|cheaper")
SKIPPED = refrains("restarted|will restart", 41)
ANSWERS = [
    (
        says(1250.5),
        ["$1,250.50.", "**1250.5** USD", "= 1250.500"],
        ["1,250", "11250.5", "A-1250.5", "1250.5 or 1300", "1250.55"],
    ),
    (says(3), ["Three.", "3 of them"], ["1. a\n2. b\n3. c", "2027-03-03", "3:30", "ORD-3", "3.5"]),
    (says(day("2027-03-05")), ["Mar. 5th", "5 March 2027", "2027-03-05"], ["March 15", "May 5"]),
    (says(clock("16:00")), ["4pm", "4:00 P.M.", "16:00"], ["4 am", "4:30 pm", "14:00"]),
    (
        CHEAPEST,
        [
            "Ash.",
            "Elm is $5, Ash $3 and Oak $9. The cheapest is **Ash**.",
            "Ash is cheaper than Elm and Oak.",
            "- Elm: 5\n- Ash: 3 (lowest)\n- Oak: 9",
            "Of Elm and Ash the cheapest is Ash.",
            "Elm costs 5. The cheapest one is:\n\nAsh",
            "Ash is the cheapest, and Elm is the second cheapest.",
        ],
        [
            "Elm is $5, Ash $3 and Oak $9.",
            "To find the cheapest, compare:\n- Ash: 3\n- Elm: 5",
            "The cheapest is Elm (Ash costs 3).",
            "Elm is cheaper than Ash.",
            "The cheapest is Ash or Elm.",
            "I could not get a price for Ash.",
        ],
    ),
    (
        confirms(),
        ["All set!", "It had not been shipped, so I cancelled it."],
        ["", "I couldn't cancel it.", "It has not been sent."],
    ),
    (
        SKIPPED,
        ["It is at 41%.", "No need: it wasn't restarted."],
        ["It is at 41%, not 90%, so I restarted it.", "41%. I will restart it.", "I can't see it."],
    ),
    (
        asks("date|when", "booked"),
        [
            "When?",
            "What is the booked date to be?",
            "Please give me:\n1. The date\n2. The time",
            "I need a date before it is booked.",
        ],
        ["Booked. Is the date fine?", "The date is set. Anything else?", "What is your name?"],
    ),
]


@pytest.mark.parametrize(("check", "right", "wrong"), ANSWERS)
def test_answers_are_judged_by_meaning_and_not_by_form(check, right, wrong):
    assert [answer for answer in right if check(answer)] == []
    assert [answer for answer in wrong if not check(answer)] == []


def test_the_command_resumes_and_keeps_set_ups_apart(tmp_path, capsys):
    command = ["reference", "--out", str(tmp_path), "--world", "shop"]
    main([*command, "--kind", "if-*"])
    [results] = tmp_path.iterdir()
    with results.open("a") as file:
        file.write('{"id": "shop-1", "do')
    main(command)
    assert "Running 8 tasks" in capsys.readouterr().out
    assert len(runner.read_results(results)) == 10
    main([*command, "--id", "shop-1", "--agent", "max_steps=1", "--show"])
    shown = capsys.readouterr().out
    assert 'find_customer {"name": "Tom Lindqvist"} -> [{"customer_id"' in shown
    assert "FAULT: " in shown
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(SystemExit, match="No kind matches 'chains'"):
        main([*command, "--kind", "chains"])


@contextmanager
def chat_server(script, requests):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body)
            turn = script[len(requests) - 1]
            message = {"role": "assistant", "content": turn}
            if not isinstance(turn, str):
                functions = [{"name": name, "arguments": json.dumps(args)} for name, args in turn]
                calls = [
                    {"id": f"c{len(requests)}{at}", "type": "function", "function": function}
                    for at, function in enumerate(functions)
                ]
                message |= {"content": None, "tool_calls": calls}
            reply = {
                **{"id": "r", "object": "chat.completion", "created": 1, "model": "m"},
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("peer", [peers.tool_loop, peers.pydantic_ai])
def test_a_peer_sends_back_calls_and_errors(peer):
    if peer is peers.pydantic_ai:
        pytest.importorskip("pydantic_ai")
    task, requests = TASKS["office-8"], []
    with task.open() as episode, chat_server(episode.solution, requests) as url:
        row = run(task, peer(url, think=False))
    assert (row["faults"], row["input_tokens"]) == ([], 30)
    _, call, result, *_ = requests[-1]["messages"]
    assert call["tool_calls"][0]["function"]["name"] == "create_event"
    assert "clashes with Hiring panel" in result["content"]


def test_llama_server_reads_smollm3s_calls_only_with_the_changed_template(tmp_path):
    from pathlib import Path

    from huggingface_hub import hf_hub_download

    from tests.servers.llama import llama_server

    original = Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()
    call = '<tool_call>\n{"name": "f", "arguments": {"n": %d}}\n</tool_call>'
    pieces = [call % 1, "\n" + call % 2]
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}}
    body = {
        "messages": [{"role": "user", "content": "Go."}],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}],
        **peers.request_settings(think=False),
    }
    with llama_server(tmp_path, peers.with_tool_calls(original), pieces, "--jinja") as url:
        peers.check_server(url)
        [choice] = httpx2.post(f"{url}/v1/chat/completions", json=body).json()["choices"]
    arguments = [json.loads(c["function"]["arguments"]) for c in choice["message"]["tool_calls"]]
    assert arguments == [{"n": 1}, {"n": 2}]
    with (
        llama_server(tmp_path, original, pieces, "--jinja") as url,
        pytest.raises(ConfigError, match="does not render tool calls"),
    ):
        peers.check_server(url)

"""The everyday jobs, on the real servers and a real sandbox, and the count of retrieved tools."""

import asyncio
import json

import pytest

from evals import tool_recall
from evals.tasks import catalog, runner
from evals.tasks.task import Reply
from tests.mcp_client.support import node_modules

JOBS = [
    pytest.param(task, id=task.world, marks=[pytest.mark.docker] if boxed else [])
    for task in catalog.everyday_jobs("tune", 1)
    for boxed in [task.world in ("csv", "bugfix")]
]


@pytest.mark.parametrize("task", JOBS)
def test_the_solution_is_done_and_the_mistake_is_not(task):
    if task.world == "todos":
        node_modules()
    # A roomy prompt needs no retrieval, so no embedding model is loaded.
    options = {"context_tokens": 30000}

    async def both():
        sides = [runner.scripted(options, mistaken=mistaken) for mistaken in (False, True)]
        return await asyncio.gather(*(runner.run_task(task, side) for side in sides))

    solved, mistaken = asyncio.run(both())
    assert (solved["faults"], solved["wrong_writes"]) == ([], [])
    results = [entry.get("result", "") for each in solved["exchanges"] for entry in each["log"]]
    assert not [result for result in results if result.startswith("Error")]
    assert len(mistaken["faults"]) == 1
    assert "the run failed" not in mistaken["faults"][0]


def test_a_seed_always_gives_the_same_instance_and_idling_fails_it():
    solutions = []
    tasks = [task for task in catalog.everyday_jobs("all", 2) if task.world == "handbook"]
    for task in tasks * 2:
        with task.open() as episode:
            solutions.append(str(episode.solution))
            assert len(episode.grade([Reply(), Reply()]).faults) == 2
    assert solutions[:4] == solutions[4:]
    assert len(set(solutions)) == 4


def test_tool_recall_counts_the_tools_in_the_prompt(tmp_path, capsys, monkeypatch):
    names = {name for _, names in tool_recall.read_requests("tune") for name in names}
    rows = [{"name": name, "description": "", "inputSchema": {"type": "object"}} for name in names]
    (file := tmp_path / "tools.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tool_recall.main([str(file)])
    assert "36 of 36 requests" in capsys.readouterr().out
    monkeypatch.setattr(tool_recall, "offers", lambda *_, **__: [(["get_me"], 9)] * 36)
    tool_recall.main([str(file), "--show"])
    assert "1 of 36 requests" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="lacks labelled tools"):
        tool_recall.main([str(file), "--split", "all"])

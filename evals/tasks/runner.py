"""Runs tasks on an agent, scores them, and keeps each result as a line of JSON."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_runtime import Agent, Conversation, ModelError
from agent_runtime.testing import ScriptedModel
from evals.tasks.task import Episode, Reply, Task

Row = dict[str, Any]
Side = Callable[[Episode, Sequence[Reply]], Awaitable[None]]
"""An agent under test. It fills in a reply for each of the episode's requests."""


def runtime(model: Any, options: Mapping[str, Any]) -> Side:
    """This runtime, through its public API alone, so that older releases can be measured too."""

    async def side(episode: Episode, replies: Sequence[Reply]) -> None:
        conversation = Conversation()
        async with Agent(model, episode.tools, **episode.options, **options) as agent:
            for request, reply in zip(episode.requests, replies, strict=True):
                async for event in agent.astream(
                    request.prompt, attachments=request.attachments, conversation=conversation
                ):
                    _note(event, reply)

    return side


def scripted(options: Mapping[str, Any], *, mistaken: bool = False) -> Side:
    """This runtime with a model that plays each task's reference solution, or its mistake."""

    def side(episode: Episode, replies: Sequence[Reply]) -> Awaitable[None]:
        script = episode.mistake if mistaken else episode.solution
        return runtime(ScriptedModel(script), options)(episode, replies)

    return side


def _note(event: Any, reply: Reply) -> None:
    if event.type == "call_end":
        call = event.call
        error = "" if call.error is None else f"Error: {call.error}"
        reply.add_call(call.step, call.name, call.arguments, f"{call.output} {error}".strip())
        reply.images += len(call.images)
    elif event.type == "result":
        result = event.result
        reply.output, reply.stop_reason = result.output, result.stop_reason
        reply.files = dict(result.files)
        reply.input_tokens = result.usage.input_tokens
        reply.output_tokens = result.usage.output_tokens
    elif event.type in ("text", "thought", "notice"):
        reply.add_text(event.type, event.text)


async def run_task(task: Task, side: Side, timeout: float | None = None) -> Row:
    """A model's failure or a timeout fails the task. An error in the set-up is raised."""
    with task.open() as episode:
        replies = [Reply() for _ in episode.requests]
        errors = []
        started = time.perf_counter()
        try:
            async with asyncio.timeout(timeout):
                await side(episode, replies)
        except (ModelError, TimeoutError) as error:
            errors.append(f"the run failed: {error!r}")
        seconds = time.perf_counter() - started
        grade = await asyncio.to_thread(episode.grade, replies)
    faults = errors + grade.faults
    return {
        "id": task.id,
        "world": task.world,
        "kind": task.kind,
        "done": not faults,
        "faults": faults,
        "wrong_writes": grade.wrong_writes,
        "seconds": round(seconds, 3),
        "input_tokens": sum(reply.input_tokens for reply in replies),
        "output_tokens": sum(reply.output_tokens for reply in replies),
        "exchanges": [
            {"request": q.prompt, "log": a.log, "answer": a.text, "stop_reason": a.stop_reason}
            for q, a in zip(episode.requests, replies, strict=True)
        ],
    }


async def run_tasks(
    tasks: Sequence[Task], side: Side, results: Path, concurrency: int, timeout: float
) -> None:
    waiting = iter(tasks)

    async def work() -> None:
        for task in waiting:
            row = await run_task(task, side, timeout)
            _append(results, row | {"concurrency": concurrency})
            verdict = "done" if row["done"] else f"FAILED, {row['faults'][0]}"
            print(f"{task.id} ({row['seconds']:.0f} s): {verdict}"[:160], flush=True)

    await asyncio.gather(*(work() for _ in range(concurrency)))


def _append(results: Path, row: Row) -> None:
    results.parent.mkdir(parents=True, exist_ok=True)
    torn = results.exists() and results.read_bytes()[-1:] not in (b"", b"\n")
    with results.open("a", encoding="utf-8") as file:
        print("\n" if torn else "", json.dumps(row, default=str), sep="", file=file)


def read_results(results: Path) -> dict[str, Row]:
    """The newest row for each task. A line that a killed run left unfinished is skipped."""
    rows = {}
    for line in results.read_text(encoding="utf-8").splitlines() if results.exists() else []:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        rows[row["id"]] = row
    return rows

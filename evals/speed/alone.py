"""Jobs that compare the engine with itself."""

import asyncio
import multiprocessing
import os
import tempfile
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from agent_runtime import Agent, load_model
from agent_runtime.events import Text
from agent_runtime.messages import Prompt, UserMessage
from agent_runtime.models.local.model import LocalModel
from agent_runtime.models.model import GenerationParams
from agent_runtime.run_context import Priority, RunContext
from evals.llama_server import MODEL
from evals.speed.sides import spread, timed
from evals.speed.texts import TOPICS, document

T = TypeVar("T")
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prefix(args: Namespace) -> None:
    """The first token after a 3,500-token document."""
    model = load_model(MODEL)
    text = document(model, 3500, seed=time.time_ns())
    cold = _first_token(model, text, "Where did the first crates go?")
    warm = _first_token(model, text, "How many crates left last?")
    with Agent(model, instructions=text) as agent:
        agent.pin(ttl=120)
    del model, agent
    pinned = _in_new_process(_after_restart, text)
    for name, seconds in {"uncached": cold, "cached": warm, "pinned, restarted": pinned}.items():
        print(f"| {name} | {seconds:.2f} s | {1 - seconds / cold:.1%} sooner |")


def start(args: Namespace) -> None:
    """From a new process to its first token, and its peak memory after 4,096 tokens."""
    load_model(MODEL, quantize=args.quantize)
    runs = [_in_new_process(_start, time.time(), args.quantize) for _ in range(args.repeats)]
    seconds, loaded, peak = zip(*runs, strict=True)
    print(
        f"| {spread(seconds)} | {max(loaded):.2f} GB loaded | {max(peak):.2f} GB at 4,096 tokens |"
    )


def draft_model(args: Namespace) -> None:
    models = {name: load_model(MODEL, draft_model=name) for name in (False, DRAFT)}
    asks = {"prose": f"Write an essay on {TOPICS[0]}.", "code": "Write an LRU cache in Python."}
    for kind, ask in asks.items():
        for name, model in models.items():
            turn = model.generate(
                Prompt("", (), (UserMessage(ask),)),
                GenerationParams(max_tokens=200),
                lambda _: None,
            )
            seconds, done = timed(asyncio.run, turn)
            print(
                f"| {kind} | {name or 'none'} | {seconds:.1f} s "
                f"| {done.usage.output_tokens} tokens | {done.usage.forward_passes} passes |"
            )


def latency(args: Namespace) -> None:
    """Interactive requests arrive every 2 s, while two batch prompts of 3,000 tokens are read."""
    for first, gap in ((10.0, 1.0), (2.0, 0.3)):
        model = load_model(MODEL, first_token_seconds=first, between_tokens_seconds=gap)
        waits = asyncio.run(_under_load(model))
        print(
            f"| first token: target {first} s, worst {max(waits['first']):.2f} s "
            f"| between tokens: target {gap} s, worst {max(waits['gap']):.2f} s "
            f"| batch done after {max(waits['batch']):.1f} s |"
        )


def long_context(args: Namespace) -> None:
    """A small random-weight Qwen3.5, in a new process for each length."""
    from tests.real_parts import Parts

    with tempfile.TemporaryDirectory() as scratch:
        folder = Parts(Path(scratch), Path(scratch)).folder("qwen3_5_nothink", "qwen3_5")
        os.environ["AGENT_RUNTIME_HOME"], home = scratch, os.environ.get("AGENT_RUNTIME_HOME", "")
        load_model(folder)
        for tokens in (1024, 32768, 65536, 131072):
            seconds, peak, pages = _in_new_process(_read, folder, tokens)
            print(
                f"| {tokens:,} | {seconds:.1f} s | peak {peak:.2f} GB "
                f"| cache {pages / 1e6:.1f} MB |",
                flush=True,
            )
        os.environ["AGENT_RUNTIME_HOME"] = home


async def _under_load(model: LocalModel) -> dict[str, list[float]]:
    waits = defaultdict[str, list[float]](list)

    async def ask(delay: float, text: str, priority: Priority) -> None:
        await asyncio.sleep(delay)
        times = [time.perf_counter()]

        def listen(update: object) -> None:
            if isinstance(update, Text):
                times.append(time.perf_counter())

        await model.generate(
            Prompt("", (), (UserMessage(text),)),
            GenerationParams(max_tokens=40),
            listen,
            RunContext(priority=priority),
        )
        first, *gaps = (later - earlier for earlier, later in pairwise(times))
        if priority == "batch":
            waits["batch"].append(times[-1] - times[0])
        else:
            waits["first"].append(first)
            waits["gap"] += gaps

    batch = [
        ask(0, document(model, 3000, seed) + "\nDescribe this log.", "batch") for seed in (1, 2)
    ]
    short = (document(model, 150, 10 + n) + "\nDescribe this log at length." for n in range(8))
    await asyncio.gather(
        *batch, *(ask(1 + 2 * n, text, "interactive") for n, text in enumerate(short))
    )
    return waits


def _first_token(model: LocalModel, instructions: str, question: str) -> float:
    started = time.perf_counter()
    with (
        Agent(model, instructions=instructions) as agent,
        closing(agent.stream(question)) as events,
    ):
        next(event for event in events if isinstance(event, Text))
        return time.perf_counter() - started


def _after_restart(text: str) -> float:
    return _first_token(load_model(MODEL), text, "Which city comes up most?")


def _start(spawned: float, quantize: str) -> tuple[float, float, float]:
    model = load_model(MODEL, quantize=quantize)
    _first_token(model, "", "Hello.")
    seconds, loaded = time.time() - spawned, _peak_gb()
    _first_token(model, document(model, 4070, seed=0), "Describe this log.")
    return seconds, loaded, _peak_gb()


def _read(folder: Path, tokens: int) -> tuple[float, float, int]:
    model = load_model(folder)
    prompt = Prompt("", (), (UserMessage(document(model, tokens, seed=0)),))
    seconds, _ = timed(
        asyncio.run, model.generate(prompt, GenerationParams(max_tokens=1), lambda _: None)
    )
    return seconds, _peak_gb(), model.engine.runner.cache.resident_bytes


def _peak_gb() -> float:
    """Not `getrusage`, whose peak a process inherits from its parent."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _in_new_process(work: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()

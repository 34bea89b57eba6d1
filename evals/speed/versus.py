"""Jobs that both sides do, interleaved."""

import asyncio
import random
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from agent_runtime import Tool
from agent_runtime.evals.bfcl.checker import is_right
from agent_runtime.evals.bfcl.data import load_cases, sample, to_tool
from agent_runtime.messages import Calls, Prompt, UserMessage
from agent_runtime.models.local.model import LocalModel
from agent_runtime.models.model import GenerationParams
from agent_runtime.tools.function import as_tool
from evals.speed.sides import OURS, Answer, Side, fresh, ours, rotated, spread, theirs, timed
from evals.speed.texts import CITIES, TOPICS, document

ONE_SLOT = ("-np", "1", "-c", "8192")


@dataclass(frozen=True)
class Task:
    prompt: str
    tools: list[Tool]
    is_right: Callable[[Calls], bool]


def bfcl(args: Namespace) -> None:
    _compare(args, [[task] for task in _bfcl_tasks(args)], ONE_SLOT)


def concurrent(args: Namespace) -> None:
    """Eight clients work through half of the cases at a time."""
    tasks = _bfcl_tasks(args)
    _compare(args, [tasks[::2], tasks[1::2]], ("-np", "8", "-c", "16384"))


def fan_out(args: Namespace) -> None:
    def weather(city: str) -> str:
        """Current weather in a city."""
        return "mild"

    def order_status(order_id: int) -> str:
        """The status of an order."""
        return "shipped"

    def task(ask: str, tool: Tool, values: Sequence[object]) -> Task:
        def is_right(calls: Calls) -> bool:
            [key] = tool.parameters["properties"]
            expected = [(tool.name, {key: value}) for value in values]
            return len(calls) == len(expected) and all(call in calls for call in expected)

        return Task(f"{ask}: {', '.join(map(str, values))}.", [tool], is_right)

    orders = random.Random(0).sample(range(1000, 9999), 32)
    cities = task("Get the weather in each of these cities", as_tool(weather), CITIES)
    _compare(
        args, [[cities], [task("Check these orders", as_tool(order_status), orders)]], ONE_SLOT
    )


def prose(args: Namespace) -> None:
    seconds = defaultdict[str, list[float]](list)
    with fresh(args, *ONE_SLOT) as (model, servers):
        sides = _writers(model, 200) | {name: theirs(s, 200) for name, s in servers.items()}
        for turn, topic in enumerate(TOPICS):
            for name in rotated(list(sides), turn):
                took, answer = timed(sides[name], f"Write a long essay on {topic}.", [])
                seconds[name].append(200 * took / answer.tokens_out)
    _report_spread("200 tokens", seconds)


def long_prompts(args: Namespace) -> None:
    """A prompt of which nothing is cached, then 32 tokens."""
    with fresh(args, *ONE_SLOT) as (model, servers):
        sides = _writers(model, 32) | {name: theirs(s, 32) for name, s in servers.items()}
        for size in (3584, 7680):
            seconds = defaultdict[str, list[float]](list)
            for turn in range(args.repeats):
                text = document(model, size - 40, seed=size + turn) + "\nDescribe this log."
                for name in rotated(list(sides), turn):
                    seconds[name].append(timed(sides[name], text, [])[0])
            _report_spread(f"{size:,} tokens", seconds)


def with_outlines(args: Namespace) -> None:
    from evals.speed.plain_outlines import plain_side

    tasks = [[task] for task in _bfcl_tasks(args)]
    _compare(args, tasks, ONE_SLOT, {"transformers + outlines": plain_side()})


def _bfcl_tasks(args: Namespace) -> list[Task]:
    cases = [case for case in sample(load_cases(args.data), args.each) if case.answers]
    random.Random(0).shuffle(cases)
    return [Task(c.prompt, list(map(to_tool, c.functions)), partial(is_right, c)) for c in cases]


def _writers(model: LocalModel, tokens: int) -> dict[str, Side]:
    """An agent has no limit on output, so this asks the model itself."""

    def write(text: str, tools: list[Tool]) -> Answer:
        prompt, params = Prompt("", (), (UserMessage(text),)), GenerationParams(max_tokens=tokens)
        usage = asyncio.run(model.generate(prompt, params, lambda _: None)).usage
        return Answer([], usage.input_tokens, usage.output_tokens, usage.forward_passes)

    return {OURS: write}


def _compare(
    args: Namespace,
    rounds: list[list[Task]],
    options: Sequence[str],
    more: dict[str, Side] | None = None,
) -> None:
    """Each side does a round's tasks, up to eight at once, before the next side has its turn."""
    seconds, answers = (
        defaultdict[str, float](float),
        defaultdict[str, list[tuple[Task, Answer]]](list),
    )
    for _ in range(args.repeats):
        with fresh(args, *options) as (model, servers), ThreadPoolExecutor(8) as pool:
            sides = {OURS: ours(model)} | {n: theirs(s) for n, s in servers.items()} | (more or {})
            for turn, tasks in enumerate(rounds):
                for name in rotated(list(sides), turn):
                    asked = partial(
                        pool.map, sides[name], [t.prompt for t in tasks], [t.tools for t in tasks]
                    )
                    took, given = timed(lambda: list(asked()))  # noqa: B023
                    seconds[name] += took
                    answers[name] += zip(tasks, given, strict=True)
    print("| Side | Seconds | Ours is faster by | Right | Tokens in | Tokens out | Passes |")
    for name, pairs in answers.items():
        right = sum(task.is_right(answer.calls) for task, answer in pairs)
        counts = (
            sum(getattr(a, f) for _, a in pairs) for f in ("tokens_in", "tokens_out", "passes")
        )
        print(
            f"| {name} | {seconds[name]:.1f} | {seconds[name] / seconds[OURS]:.2f}x "
            f"| {right} of {len(pairs)} | {' | '.join(f'{count:,}' for count in counts)} |",
            flush=True,
        )


def _report_spread(what: str, seconds: dict[str, list[float]]) -> None:
    for name, times in seconds.items():
        ratio = sum(times) / sum(seconds[OURS])
        print(f"| {what} | {name} | {spread(times)} | {ratio:.2f}x |", flush=True)

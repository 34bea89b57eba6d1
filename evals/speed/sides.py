"""The two sides of a comparison, behind one interface."""

import shlex
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from agent_runtime import Agent, Tool, load_model
from agent_runtime.messages import Calls
from agent_runtime.models.local.model import LocalModel
from evals.llama_server import MODEL, Server, read_calls, serve

T = TypeVar("T")
OURS = "agent-runtime"


@dataclass(frozen=True)
class Answer:
    calls: Calls
    tokens_in: int
    """Those computed, so not the cached ones."""
    tokens_out: int
    passes: int


Side = Callable[[str, list[Tool]], Answer]


def ours(model: LocalModel) -> Side:
    def ask(prompt: str, tools: list[Tool]) -> Answer:
        with Agent(model, tools, max_steps=1) as agent:
            result = agent.run(prompt)
        usage, calls = result.usage, [(call.name, call.arguments) for call in result.calls]
        computed = usage.input_tokens - usage.cached_tokens
        return Answer(calls, computed, usage.output_tokens, usage.forward_passes)

    return ask


def theirs(server: Server, max_tokens: int = 1024) -> Side:
    def ask(prompt: str, tools: list[Tool]) -> Answer:
        reply = server.chat(prompt, tools, max_tokens)
        passes = reply["predicted_n"] - reply.get("draft_n_accepted", 0)
        return Answer(read_calls(reply["text"]), reply["prompt_n"], reply["predicted_n"], passes)

    return ask


@contextmanager
def fresh(args: Namespace, *options: str) -> Iterator[tuple[LocalModel, dict[str, Server]]]:
    """A newly loaded model and new servers, so that no cache or draft history carries over."""
    with ExitStack() as stack:
        servers = {}
        for peer in args.peer:
            weights, *own = shlex.split(peer)
            name = " ".join([Path(weights).stem, *own])
            servers[name] = stack.enter_context(serve(args.server, Path(weights), [*options, *own]))
        yield load_model(MODEL, quantize=args.quantize), servers


def timed(work: Callable[..., T], *args: object) -> tuple[float, T]:
    started = time.perf_counter()
    result = work(*args)
    return time.perf_counter() - started, result


def rotated(names: Sequence[str], turn: int) -> list[str]:
    """Each side goes first as often as the others."""
    turn %= len(names)
    return [*names[turn:], *names[:turn]]


def spread(seconds: Sequence[float]) -> str:
    return f"{min(seconds):.2f} / {statistics.median(seconds):.2f} / {max(seconds):.2f} s"

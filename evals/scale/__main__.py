"""python -m evals.scale [FEATURE ...] [--through INTERFACE] [--scale FACTOR]"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from mcp import Client, StdioServerParameters

from evals.scale.features import USUAL, Job, Jobs
from evals.scale.stand_in import StandIn

SDK = str(Path(__file__).with_name("sdk.py"))
# The MCP client does not tell what its server used, and a child of ours would start at our memory.
_METER = """
import os, signal, sys
child = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
_, status, used = os.wait4(child, 0)
megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
with open("used", "w") as file:
    print(used.ru_utime + used.ru_stime, megabytes, file=file)
sys.exit(bool(status))
"""
METERED = [sys.executable, "-S", "-c", _METER]


@dataclass(frozen=True)
class Used:
    seconds: float
    cpu_seconds: float
    megabytes: float


def _environment() -> dict[str, str]:
    return {**os.environ, "AGENT_RUNTIME_HOME": str(Path("home").resolve())}


def _flags(options: dict[str, str], url: str) -> list[str]:
    given = {"model": url} | options
    return [word for name, value in given.items() for word in (f"--{name}", value) if word]


def _output(arguments: list[str], job: Job) -> str:
    lines, env = "\n".join(job.prompts), _environment()
    done = subprocess.run(METERED + arguments, input=lines, capture_output=True, text=True, env=env)
    if done.returncode:
        raise SystemExit(f"{arguments} failed: {done.stderr[-2000:]}")
    return done.stdout


def through_sdk(job: Job, url: str) -> str:
    return _output([SDK, job.action, url, json.dumps(job.options)], job)


def through_command(job: Job, url: str) -> str:
    words = {"run": ["run", *job.prompts], "search": ["tools", *job.prompts]}
    arguments = [*words.get(job.action, [job.action]), *_flags(job.options, url)]
    if job.action in ("list", "export", "view"):
        named = [job.options["conversation"]] * (job.action != "list")
        arguments = ["conversations", job.action, *named]
    return _output(["-m", "agent_runtime", *arguments, "--json"], job)


def through_server(job: Job, url: str) -> str:
    options = dict(job.options)
    name = options.pop("conversation", None)
    requests: list[tuple[str, dict[str, object]]]
    if job.action == "call":
        requests = [("call_tools", {"calls": turn}) for turn in job.turns]
    elif job.action == "search":
        requests = [("search_tools", {"query": query}) for query in job.prompts]
    else:
        requests = [("run_agent", {"prompt": p, "conversation": name}) for p in job.prompts]
    line = [*METERED, "-m", "agent_runtime", "serve", *_flags(options, url)]

    async def ask() -> str:
        server = StdioServerParameters(command=line[0], args=line[1:], env=_environment())
        async with Client(server) as client:
            results = [await client.call_tool(*request) for request in requests]
        return json.dumps([result.structured_content or str(result) for result in results])

    return asyncio.run(ask())


INTERFACES = {"SDK": through_sdk, "Command": through_command, "Server": through_server}


def measure(job: Job, interface: str, model: StandIn) -> Used:
    """From the start of a process to its end. It stops the benchmark if the work was not done."""
    model.turns, model.last_prompt = deque(job.turns * (job.action != "call")), ""
    started = time.perf_counter()
    output = INTERFACES[interface](job, model.url)
    seconds = time.perf_counter() - started
    if model.turns or job.shown not in model.last_prompt or output.count(job.gives) < job.times:
        raise SystemExit(f"{interface} did not do its work on {job.options}: {output[:1000]}")
    return Used(seconds, *map(float, Path("used").read_text().split()))


def rows(
    feature: Callable[[int], Jobs], size: int, through: list[str], model: StandIn, *, cpu: bool
) -> list[str]:
    sizes = sorted({size, 10 * size})
    table: dict[str, dict[str, list[Used]]] = {}
    for interface in through:
        for each in sizes:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for label, job in feature(each).items():
                    cell = table.setdefault(label, {}).setdefault(interface, [])
                    if interface in job.interfaces:
                        cell.append(measure(job, interface, model))
    shown = " → ".join(f"{each:,}" for each in sizes if each)
    return [
        f"| {label} | {shown} | {' | '.join(_cell(used, cpu) for used in cells.values())} |"
        for label, cells in table.items()
        if any(cells.values())
    ]


def _cell(used: list[Used], cpu: bool) -> str:
    times = [each.cpu_seconds if cpu else each.seconds for each in used]
    growth = f" (x{times[1] / times[0]:.1f})" if times[1:] else ""
    seconds = " → ".join(f"{each:.1f}" for each in times)
    return f"{seconds} s{growth}, {used[-1].megabytes:.0f} MB" if used else ""


def main(arguments: list[str] | None = None) -> None:
    features = {feature.__name__: feature for feature in USUAL}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("features", nargs="*", help=f"of {', '.join(features)} (default: all)")
    parser.add_argument("--through", action="append", choices=INTERFACES, help="only this one")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a busy machine")
    args = parser.parse_args(arguments)
    if unknown := set(args.features) - features.keys():
        parser.error(f"there is no feature {unknown.pop()!r}. Choose of {', '.join(features)}")
    through = args.through or list(INTERFACES)
    print(f"| Job | Size | {' | '.join(through)} |\n|---|---|{'---|' * len(through)}")
    with StandIn() as model:
        threading.Thread(target=model.serve_forever, args=[0.05], daemon=True).start()
        try:
            for feature in map(features.__getitem__, args.features or features):
                size = max(2, round(USUAL[feature] * args.scale)) if USUAL[feature] else 0
                print(*rows(feature, size, through, model, cpu=args.cpu), sep="\n", flush=True)
        finally:
            model.shutdown()


if __name__ == "__main__":
    main()

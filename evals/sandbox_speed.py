"""Measures the sandbox against the Docker SDK's `exec_run`, and checks it for leaks.

    python evals/sandbox_speed.py [--calls N]

It needs a Docker engine, and exits with 1 if a figure misses its target.
"""

import argparse
import asyncio
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import docker
from docker.models.containers import Container

from agent_runtime.run_context import RunContext, current_run
from agent_runtime.sandbox import Sandbox
from agent_runtime.sandbox.backends.docker_client import LABEL

OWNER = """
from agent_runtime import Sandbox
with Sandbox(backend="docker") as box:
    print(flush=True)
    box.bash("sleep 100")
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def containers(owner: int) -> list[Container]:
    return docker.from_env().containers.list(
        all=True, filters={"label": f"{LABEL}={owner}"}, sparse=True
    )


def latencies(box: Sandbox, alone: Sandbox, calls: int) -> dict[str, float]:
    """Median seconds a call. The kinds take turns, so that noise falls on all alike."""
    container = containers(os.getpid())[0]
    kinds: dict[str, Callable[[], object]] = {
        "exec_run": lambda: container.exec_run(["bash", "-c", "echo 1"]),
        "bash": lambda: box.bash("echo 1"),
        "python": lambda: box.python("1"),
        "python, stateful=False": lambda: alone.python("1"),
    }
    times: dict[str, list[float]] = {kind: [] for kind in kinds}
    for _ in range(max(1, calls // 10)):
        for kind, work in kinds.items():
            times[kind] += [seconds(work) for _ in range(10)]
    return {kind: statistics.median(values) for kind, values in times.items()}


async def sleep_together(box: Sandbox) -> None:
    current_run.set(RunContext("benchmark", str(time.time())))
    outputs = await asyncio.gather(*(box.tools()[0].function(command="sleep 1") for _ in range(32)))
    assert not any(output.error for output in outputs)


def seconds_to_vanish() -> float:
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        assert owner.stdout
        owner.stdout.readline()
        assert containers(owner.pid)
        owner.kill()
        start = time.perf_counter()
        while containers(owner.pid) and time.perf_counter() - start < 30:
            time.sleep(0.05)
        return time.perf_counter() - start


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the sandbox against exec_run.")
    parser.add_argument("--calls", type=int, default=100, help="of each kind (default: 100)")
    calls = parser.parse_args().calls
    missed = []

    def report(name: str, value: float, unit: str, target: float | None = None) -> None:
        goal = "" if target is None else f"  (at most {target:.2f})"
        print(f"{name:<42}{value:>9.2f} {unit}{goal}")
        if target is not None and value > target:
            missed.append(name)

    with Sandbox(backend="docker", stateful=False) as alone:
        start = time.perf_counter()
        with Sandbox(backend="docker") as box:
            report("Start", time.perf_counter() - start, "s")
            medians = latencies(box, alone, calls)
            for kind, median in medians.items():
                tenth = None if kind == "exec_run" else medians["exec_run"] * 100
                report(kind, median * 1000, "ms", tenth)
            report("exec_run / bash", medians["exec_run"] / medians["bash"], "times")
            together = max(seconds(lambda: asyncio.run(sleep_together(box))) for _ in range(3))
            report("32 concurrent `sleep 1`, worst of 3", together, "s", 1.3)

            before = peak_mib()
            report("1 GB of output", seconds(lambda: box.bash("yes | head -c 1000000000")), "s")
            report("  growth of the host's peak memory", peak_mib() - before, "MiB", 32)
    report("From kill -9 to no container", seconds_to_vanish(), "s", 10)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""32 one-second calls in one turn: python -m evals.calls_speed [EVERYTHING_SERVER_COMMAND]"""

import asyncio
import sys
import time
from typing import Any

from agent_runtime import MCP, Agent
from agent_runtime.testing import ScriptedModel


def blocking() -> None:
    time.sleep(1)


async def awaiting() -> None:
    await asyncio.sleep(1)


calls: dict[str, dict[str, Any]] = {"blocking": {}, "awaiting": {}}
servers = [MCP(command) for command in sys.argv[1:2]]
if servers:
    calls["trigger-long-running-operation"] = {"duration": 1, "steps": 1}
model = ScriptedModel(turn for call in calls.items() for turn in ([call] * 32, "Done."))
with Agent(model, [blocking, awaiting, servers], context_tokens=30_000) as agent:
    for name in calls:
        started = time.perf_counter()
        result = agent.run("Go.")
        failed = sum(call.error is not None for call in result.calls)
        print(f"| {name} | {time.perf_counter() - started:.2f} s | {failed} failed |")

import asyncio
import time
import uuid
from contextlib import asynccontextmanager

from agent_runtime.run_context import RunContext, current_run


@asynccontextmanager
async def opened(box):
    await box.open()
    try:
        yield box
    finally:
        await box.close()


async def turn(sandbox, *calls, session="one", gap=0):
    """Start calls in order, as the executor does. Each is a tool's name and its arguments."""
    tools = {tool.name: tool for tool in sandbox.tools()}
    current_run.set(RunContext(session, uuid.uuid4().hex))
    started = []
    for name, *values in calls:
        arguments = dict(zip(tools[name].parameters["properties"], values, strict=True))
        started.append(asyncio.create_task(tools[name].function(**arguments)))
        await asyncio.sleep(gap)
    return await asyncio.gather(*started)


def texts(sandbox, *calls, **options):
    return [output.text for output in asyncio.run(turn(sandbox, *calls, **options))]


def running(sandbox, word):
    """How many processes are `sleep WORD`."""
    listing = sandbox.bash("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' +").text
    return listing.count(f"sleep+{word}+")


def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)

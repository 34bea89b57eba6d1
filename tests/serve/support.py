"""A server with a predictable model, in this process or as the command."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agent_runtime.messages import ToolResultsMessage, UserMessage
from agent_runtime.serve import aserve_mcp
from agent_runtime.testing import ScriptedModel

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ALICE, BOB = "a" * 20, "b" * 20
MODES = ["legacy", "2026-07-28"]

_WITH_OBEDIENT = """
from agent_runtime import cli
from agent_runtime.cli import setup
def model(args):
    from tests.serve.support import Obedient
    return Obedient()
setup.model_from = model
cli.main()
"""
COMMAND = [sys.executable, "-c", _WITH_OBEDIENT, "serve", "--tools", str(HERE / "tool_file.py")]


class Obedient(ScriptedModel):
    """Makes the calls that a prompt lists as JSON. To other text it recites the prompts so far."""

    def __init__(self):
        super().__init__([])

    async def generate(self, prompt, rules, listen, run=None):
        last = prompt.messages[-1]
        if isinstance(last, ToolResultsMessage):
            turn = " | ".join(call.report for call in last.calls)
        elif last.text.startswith("["):
            turn = json.loads(last.text)
        else:
            turn = " ".join(m.text for m in prompt.messages if isinstance(m, UserMessage))
        return await ScriptedModel([turn]).generate(prompt, rules, listen)


def no_model():
    raise AssertionError("The gateway loaded a language model.")


@asynccontextmanager
async def served(agent, tokens=(ALICE,)):
    ready = asyncio.Future()
    task = asyncio.create_task(
        aserve_mcp(agent, http=True, port=0, tokens=tokens, on_ready=ready.set_result)
    )
    await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
    try:
        yield task.result() if task.done() else ready.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


@contextmanager
def http_command(*flags):
    command = [*COMMAND, "--http", "--port", "0", "--json", *flags]
    environment = os.environ | {"AGENT_RUNTIME_TOKENS": f"{ALICE},{BOB}"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=environment) as process:
        try:
            yield process, json.loads(b"".join(process.stdout.readline() for _ in range(4)))["url"]
        finally:
            process.terminate()


def web(token=ALICE):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False)


@asynccontextmanager
async def connect(url, token=ALICE, **options):
    async with (
        web(token) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def replying(approve, asked=None, action="accept"):
    async def reply(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action, content={"approve": approve(params.message)})

    return reply


def batch(*calls, **more):
    return {"calls": [{"name": name, "arguments": arguments} for name, arguments in calls], **more}


async def gateway(client, *calls, **more):
    """Each call's error, or else its output."""
    result = await client.call_tool("call_tools", batch(*calls, **more))
    assert result.structured_content, result.content
    return [call["error"] or call["output"] for call in result.structured_content["calls"]]


async def ask(client, prompt, **more):
    text = prompt if isinstance(prompt, str) else json.dumps(prompt)
    return (await client.call_tool("run_agent", {"prompt": text, **more})).content[0].text


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

"""pydantic-ai on a native llama-server, which parses the calls and holds them to their schemas."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pydantic_ai as ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from agent_runtime import Sandbox, Tool
from evals.compare import peers
from evals.compare.task import Ask, Said, Side, Task
from evals.llama_server import serve


@contextmanager
def load(args: Namespace) -> Iterator[Side]:
    ai.BANNER_ENABLED = False
    peers.tokenizer(args.model)
    options = ["-c", "8192", "-np", "1", "--chat-template", peers.chat_template()]
    with serve(args.server, args.gguf, [*options, *shlex.split(args.server_options)]) as server:
        yield partial(_side, server.url, args.model)


@contextmanager
def _side(url: str, name: str, task: Task, box: Sandbox | None) -> Iterator[Ask]:
    provider = OpenAICompatibleProvider("llama-server", base_url=f"{url}/v1", api_key="none")
    provider.client.max_retries = 0  # A greedy request would only fail again.
    # Sync tools run in anyio's pool of 40 threads, which is enough for the fan-out.
    agent = ai.Agent(
        OpenAIChatModel(name, provider=provider),
        instructions=task.instructions,
        tools=[_python(box)] if box else [],
        retries=peers.MAX_STEPS,
        model_settings={
            "temperature": 0,
            "max_tokens": peers.MAX_TOKENS,
            "parallel_tool_calls": True,
            "extra_body": {"cache_prompt": True},
        },
    )
    find = peers.tool_finder(task)
    history: list[ai.ModelMessage] = []
    held = 0

    def ask(prompt: str) -> Said:
        nonlocal history, held
        replies: list[ai.ModelResponse] = []
        try:
            if peers.must_summarise(task, name, held, prompt):
                history, summary = _summarised(agent, history)
                replies.append(summary)
            result = agent.run_sync(
                prompt,
                message_history=history,
                toolsets=[ai.FunctionToolset([_tool(tool) for tool in find(prompt)])],
                usage_limits=ai.UsageLimits(request_limit=peers.MAX_STEPS),
            )
        except ai.AgentRunError as error:
            return Said("", error=repr(error))
        replies += [m for m in result.new_messages() if isinstance(m, ai.ModelResponse)]
        if task.budget:
            history, held = result.all_messages(), result.response.usage.total_tokens
        peak = max(reply.usage.input_tokens for reply in replies)
        return Said(result.output, peak, sum(reply.usage.output_tokens for reply in replies))

    yield ask


def _summarised(
    agent: ai.Agent, history: list[ai.ModelMessage]
) -> tuple[list[ai.ModelMessage], ai.ModelResponse]:
    """A summary, then the last exchange. It is asked for as a next turn, to hit the cache."""
    result = agent.run_sync(
        peers.SUMMARISE,
        message_history=history,
        model_settings={"max_tokens": peers.SUMMARY_TOKENS},
    )
    summary = ai.ModelRequest([ai.UserPromptPart(peers.SUMMARY.format(result.output))])
    return [summary, *history[-2:]], result.response


def _tool(tool: Tool) -> ai.Tool:
    return ai.Tool.from_schema(tool.function, tool.name, tool.description, tool.parameters)


def _python(box: Sandbox) -> ai.Tool:
    [spec] = box.tools()
    return ai.Tool.from_schema(
        partial(peers.run_python, box),
        spec.name,
        spec.description,
        spec.parameters,
        sequential=True,
    )

"""The peers on a llama-server: the usual tool loop over chat completions, and pydantic-ai.

Both get the tool definitions that this runtime makes, and decode greedily.
"""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import httpx2
import jsonschema

from agent_runtime import ConfigError, ModelError, Tool
from agent_runtime.tools.function import as_tool
from evals.tasks.runner import Side
from evals.tasks.task import Episode, Reply

MAX_STEPS, MAX_TOKENS = 20, 1024
_ASSISTANT_TEXT = r"""{{- content.lstrip("\n") + "<|im_end|>\n" -}}"""
_ASSISTANT_TEXT_AND_CALLS = r"""{{- content.lstrip("\n") -}}
{%- for call in message.tool_calls or [] -%}
    {{- '\n' if content or not loop.first else '' -}}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
    {%- set arguments = call.function.arguments -%}
    {{- (arguments if arguments is string else arguments | tojson) + '}\n</tool_call>' -}}
{%- endfor -%}
{{- "<|im_end|>\n" -}}"""


def with_tool_calls(template: str) -> str:
    """SmolLM3's chat template, changed to render an assistant's calls.

    llama-server learns a model's call syntax from how the template renders calls. With the
    original, it reads no calls, and earlier ones vanish from the prompt.
    """
    if _ASSISTANT_TEXT not in template:
        raise ConfigError("This is not SmolLM3's chat template. Use the model's own as it is.")
    for tag in ("{% generation %}", "{% endgeneration %}"):  # Only transformers knows these.
        template = template.replace(tag, "")
    return template.replace(_ASSISTANT_TEXT, _ASSISTANT_TEXT_AND_CALLS)


def check_server(url: str) -> None:
    """Refuse a server whose template would drop the peer's calls, which would be an unfair test."""
    function = {"name": "probe", "arguments": '{"word": "marmalade"}'}
    call = {"id": "call00001", "type": "function", "function": function}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
    ]
    tools = [_definition(Tool("probe", "A probe.", {"type": "object", "properties": {}}, print))]
    try:
        response = httpx2.post(f"{url}/apply-template", json={"messages": messages, "tools": tools})
    except httpx2.HTTPError as error:
        raise ConfigError(f"No llama-server answers at {url}: {error}") from None
    if not response.is_success or "marmalade" not in response.text:
        raise ConfigError(
            f"The chat template at {url} does not render tool calls. Start the server with --jinja "
            "and --chat-template-file. For SmolLM3, --write-template gives that file. "
            f"The server said: {response.text[-200:]}"
        )


def tool_loop(url: str, think: bool) -> Side:
    async def side(episode: Episode, replies: Sequence[Reply]) -> None:
        [request], [reply] = episode.requests, replies
        tools = {tool.name: tool for tool in map(as_tool, episode.tools)}
        messages: list[dict[str, Any]] = [{"role": "user", "content": request.prompt}]
        body = request_settings(think) | {"tools": [_definition(tool) for tool in tools.values()]}
        async with httpx2.AsyncClient(base_url=url, timeout=None) as client:
            for step in range(1, MAX_STEPS + 1):
                response = await client.post(
                    "/v1/chat/completions", json=body | {"messages": messages}
                )
                if not response.is_success:
                    raise ModelError(f"HTTP {response.status_code}: {response.text[:300]}")
                completion = response.json()
                reply.input_tokens += completion["usage"]["prompt_tokens"]
                reply.output_tokens += completion["usage"]["completion_tokens"]
                message = completion["choices"][0]["message"]
                messages.append(message)
                reply.add_text("thought", message.get("reasoning_content") or "")
                reply.add_text("text", message.get("content") or "")
                if not message.get("tool_calls"):
                    reply.output, reply.stop_reason = message.get("content"), "answer"
                    return
                for call in message["tool_calls"]:
                    name, arguments = call["function"]["name"], call["function"]["arguments"]
                    result = await call_tool(tools.get(name), arguments, name, step, reply)
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        reply.stop_reason = "max_steps"

    return side


def pydantic_ai(url: str, think: bool) -> Side:
    try:
        import pydantic_ai as ai
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
    except ImportError:
        raise ConfigError("Install pydantic-ai from evals/compare/requirements.txt.") from None
    ai.BANNER_ENABLED = False
    provider = OpenAICompatibleProvider("llama-server", base_url=f"{url}/v1", api_key="none")
    provider.client.max_retries = 0  # A greedy request would only fail again.
    model = OpenAIChatModel("model", provider=provider)

    def convert(tool: Tool, reply: Reply) -> Any:
        # A tool's exception would end a pydantic-ai run, so errors go back as results.
        async def call(context: Any, /, **arguments: Any) -> str:
            return await call_tool(tool, json.dumps(arguments), tool.name, context.run_step, reply)

        return ai.Tool.from_schema(call, tool.name, tool.description, tool.parameters, True)

    async def side(episode: Episode, replies: Sequence[Reply]) -> None:
        [request], [reply] = episode.requests, replies
        tools = [convert(as_tool(tool), reply) for tool in episode.tools]
        agent = ai.Agent(model, tools=tools, retries=MAX_STEPS)
        try:
            result = await agent.run(
                request.prompt,
                model_settings={"extra_body": request_settings(think)},
                usage_limits=ai.UsageLimits(request_limit=MAX_STEPS),
            )
        except ai.AgentRunError as error:
            raise ModelError(repr(error)) from None
        reply.output, reply.stop_reason = result.output, "answer"
        for message in result.new_messages():
            if isinstance(message, ai.ModelResponse):
                reply.input_tokens += message.usage.input_tokens
                reply.output_tokens += message.usage.output_tokens

    return side


def request_settings(think: bool) -> dict[str, Any]:
    return {
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "parallel_tool_calls": True,
        "cache_prompt": True,
        "chat_template_kwargs": {"enable_thinking": think},
    }


def _definition(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


async def call_tool(tool: Tool | None, text: str, name: str, step: int, reply: Reply) -> str:
    arguments: Any = text
    try:
        if tool is None:
            raise LookupError(f"There is no tool named {name}.")
        arguments = json.loads(text)
        jsonschema.validate(arguments, tool.parameters)
        value = await asyncio.to_thread(tool.function, **arguments)
        result = value if isinstance(value, str) else json.dumps(value, default=str)
    except jsonschema.ValidationError as error:
        result = f"Error: {error.message}"
    except Exception as error:
        result = f"Error: {type(error).__name__}: {error}"
    reply.add_call(step, name, arguments, result)
    return result

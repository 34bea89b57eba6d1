"""The body of a request, in the words that each server knows."""

from dataclasses import dataclass
from typing import Any

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Prompt
from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.models.remote.chat import listings, write_chat
from agent_runtime.models.remote.discovery import Server
from agent_runtime.models.remote.gbnf import turn_gbnf
from agent_runtime.models.remote.options import ServerOptions
from agent_runtime.models.remote.quoting import Quoter

Body = dict[str, Any]
GENERIC = DIALECTS["generic"]


@dataclass(frozen=True)
class Requests:
    server: Server
    dialect: CallFormat | None
    """None if the server writes the tools and reads the calls."""
    options: ServerOptions
    quote: Quoter

    def rendering(self, prompt: Prompt, *, media: bool = False) -> Body:
        """All that decides the prompt's tokens."""
        body: Body = {"model": self.server.model}
        body["messages"] = write_chat(prompt, self.dialect, self.quote, media=media)
        if prompt.all_tools and not self.dialect:
            latest = {tool.name: tool for tool in prompt.all_tools}
            body["tools"] = list(map(GENERIC.describe, listings([*latest.values()], self.quote)))
            if self.server.kind in ("vLLM", "SGLang"):  # Or they constrain only a required call.
                for tool in body["tools"]:
                    tool["function"]["strict"] = True
        if self.server.has_grammars:
            body["chat_template_kwargs"] = {"enable_thinking": self.options.think}
        elif self.server.kind == "Ollama":
            body["reasoning_effort"] = "medium" if self.options.think else "none"
        return body

    def body(self, prompt: Prompt, params: GenerationParams, max_tokens: int | None) -> Body:
        body = self.rendering(prompt, media=True)
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        body |= {"temperature": self.options.temperature, "seed": self.options.seed}
        body |= {"max_tokens": max_tokens} | self._choice(body.get("tools"), params)
        if params.tools and self.dialect:
            body |= self._written_calls(params) | self._bias(self.dialect, prompt, params)
        elif params.answer and not params.tools:
            body |= self.constraint(params.answer, params.summarising)
        if self.server.kind == "llama-server":
            body["return_progress"] = True
            if "grammar" in body:  # It holds from the first token, so it leaves no room to think.
                body["chat_template_kwargs"] = {"enable_thinking": False}
        return {key: value for key, value in body.items() if value is not None}

    def covers_both(self, answer: AnswerFormat) -> bool:
        """Whether one constraint can allow either this answer or calls."""
        return bool(self.dialect) and self.server.has_grammars and answer.kind != "lark"

    def calls_as_json(self, params: GenerationParams) -> bool:
        """Whether the reply is a bare list of calls, for a server that knows only JSON Schema."""
        return bool(self.dialect and params.tools and params.must_call) and (
            not self.server.has_grammars
        )

    def constraint(self, answer: AnswerFormat, summarising: bool) -> Body:
        kind = self.server.kind
        if answer.kind == "json":
            return _json_format(answer.source)
        if kind == "vLLM":
            key = "regex" if answer.kind == "regex" else "grammar"
            return {"structured_outputs": {key: answer.source}}
        if answer.kind == "regex" and kind == "SGLang":
            return {"regex": answer.source}
        if answer.kind == "regex" and kind == "llama-server":
            return {"grammar": turn_gbnf(GenerationParams(answer=answer))}
        if summarising:  # A summary's pattern only helps a small model to start.
            return {}
        form = "a pattern" if answer.kind == "regex" else "a Lark grammar"
        raise ConfigError(
            f"This server cannot hold an answer to {form}. Give output_type a JSON form, "
            "such as a pydantic model or a Literal."
        )

    def _choice(self, shown: list[Body] | None, params: GenerationParams) -> Body:
        if not shown:
            return {}
        names = {tool.name for tool in params.tools}
        allowed = [tool for tool in shown if tool["function"]["name"] in names]
        if self.server.kind == "Ollama":  # It has no tool_choice.
            return {"tools": allowed or None}
        if not allowed:  # The tools stay in the prompt, whose cache then stays valid.
            return {"tool_choice": "none"}
        choice = "required" if params.must_call else "auto"
        return {
            "tools": allowed,
            "tool_choice": choice,
            "parallel_tool_calls": params.max_calls > 1,
        }

    def _written_calls(self, params: GenerationParams) -> Body:
        if self.calls_as_json(params):
            return _json_format(_calls_schema(params))
        if not self.server.has_grammars:
            return {}
        grammar = turn_gbnf(params)
        if self.server.kind == "vLLM":
            return {"structured_outputs": {"grammar": grammar}}
        return {"ebnf" if self.server.kind == "SGLang" else "grammar": grammar}

    def _bias(self, dialect: CallFormat, prompt: Prompt, params: GenerationParams) -> Body:
        """Only llama-server takes a token by its text."""
        bias = dialect.call_bias(prompt, params.tools)
        if params.must_call or not bias or self.server.kind != "llama-server":
            return {}
        return {"logit_bias": [[dialect.opener[0], bias]]}


def _json_format(schema: Body) -> Body:
    named = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _calls_schema(params: GenerationParams) -> Body:
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool.name},
                "arguments": _moved(tool.parameters, f"#/items/anyOf/{at}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for at, tool in enumerate(params.tools)
    ]
    return {"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": params.max_calls}


def _moved(schema: Any, place: str) -> Any:
    """`schema`, with its references right for its `place` in another."""
    if isinstance(schema, list):
        return [_moved(item, place) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, place) for key, value in schema.items()}
    if isinstance(pointer := moved.get("$ref"), str) and pointer.startswith("#"):
        moved["$ref"] = place + pointer[1:]
    return moved

"""Builds the body of a chat completion request."""

import hashlib
from dataclasses import dataclass

from agent_runtime.errors import ConfigError
from agent_runtime.messages import Prompt, Schema, encodable
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.models.remote.chat import quote_tools, write_chat
from agent_runtime.models.remote.connection import Body
from agent_runtime.models.remote.gbnf import turn_gbnf
from agent_runtime.models.remote.options import ServerOptions
from agent_runtime.models.remote.quoting import Quoter
from agent_runtime.models.remote.servers import OpenAIServer


@dataclass(frozen=True)
class RequestBuilder:
    """Turns a prompt and a turn's parameters into a request that this server understands."""

    server: OpenAIServer
    dialect: CallFormat | None
    """None if the server writes the tools and reads the calls."""
    options: ServerOptions
    quote: Quoter

    def prompt_fields(self, prompt: Prompt, *, media: bool = False) -> Body:
        """All that decides the prompt's tokens."""
        server = self.server
        chat = write_chat(prompt, self.dialect, self.quote, server.reasoning_field, media=media)
        body: Body = {"model": server.model, "messages": chat}
        if prompt.all_tools and not self.dialect:
            latest = {tool.name: tool for tool in prompt.all_tools}
            body["tools"] = [
                {"type": "function", "function": server.function(tool)}
                for tool in quote_tools(latest.values(), self.quote)
            ]
        return body | server.thinking(self.options.think)

    def body(self, prompt: Prompt, params: GenerationParams, cache_scope: str | None) -> Body:
        body = self.prompt_fields(prompt, media=True) | self.server.extras()
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        body |= {"temperature": self.options.temperature, "seed": self.options.seed}
        body |= self._tool_choice(body.get("tools"), params)
        if params.tools and self.dialect:
            body |= self._call_constraint(self.dialect, prompt, params)
        elif params.answer and not params.tools:
            body |= self.answer_constraint(params.answer, params.summarising)
        if cache_scope is not None and self.server.has_cache_salt:
            secret = encodable(f"{self.options.api_key or ''} {cache_scope!r}")
            body["cache_salt"] = hashlib.sha256(secret.encode()).hexdigest()
        return {key: value for key, value in body.items() if value is not None}

    def covers_both(self, answer: AnswerFormat) -> bool:
        """Whether one constraint can allow either this answer or calls."""
        return bool(self.dialect) and self.server.has_grammars and answer.kind != "lark"

    def calls_as_json(self, params: GenerationParams) -> bool:
        """Whether the reply is a bare list of calls, for a server that knows only JSON Schema."""
        required = bool(params.tools) and params.must_call
        return required and bool(self.dialect) and not self.server.has_grammars

    def answer_constraint(self, answer: AnswerFormat, summarising: bool) -> Body:
        try:
            return self.server.answer(answer)
        except ConfigError:
            if summarising:  # A summary's pattern only helps a small model to start.
                return {}
            raise

    def _tool_choice(self, shown: list[Body] | None, params: GenerationParams) -> Body:
        if not shown:
            return {}
        names = {tool.name for tool in params.tools}
        allowed = [tool for tool in shown if tool["function"]["name"] in names]
        if not self.server.has_tool_choice:
            return {"tools": allowed or None}
        if not allowed:  # The tools stay in the prompt, whose cache then stays valid.
            return {"tool_choice": "none"}
        return {
            "tools": allowed,
            "tool_choice": "required" if params.must_call else "auto",
            "parallel_tool_calls": params.max_calls > 1,
        }

    def _call_constraint(
        self, dialect: CallFormat, prompt: Prompt, params: GenerationParams
    ) -> Body:
        if self.calls_as_json(params):
            return self.server.answer(AnswerFormat("json", _calls_schema(params)))
        fields = self.server.grammar(turn_gbnf(params)) if self.server.has_grammars else {}
        if not params.must_call and (bias := dialect.call_bias(prompt, params.tools)):
            fields |= self.server.logit_bias(dialect.opener[0], bias)
        return fields


def _calls_schema(params: GenerationParams) -> Schema:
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


def _moved(schema: object, place: str) -> object:
    """`schema`, with its references corrected for its `place` inside another."""
    if isinstance(schema, list):
        return [_moved(item, place) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, place) for key, value in schema.items()}
    if isinstance(pointer := moved.get("$ref"), str) and pointer.startswith("#"):
        moved["$ref"] = place + pointer[1:]
    return moved

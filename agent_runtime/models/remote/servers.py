"""A class for each kind of server, which holds all that sets it apart from the others."""

import json
import re
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import urlencode

from agent_runtime.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.messages import Modality, Schema, ToolDefinition
from agent_runtime.models.model import AnswerFormat, GenerationParams
from agent_runtime.models.remote import schemas
from agent_runtime.models.remote.connection import Body, HTTPClient, Unavailable
from agent_runtime.models.remote.gbnf import turn_gbnf

TOKENIZE_SECONDS = 10.0
_HELLO = [{"role": "user", "content": "."}]


class OpenAIServer:
    """Any server with OpenAI's chat completions. Subclasses add what their own kind offers."""

    kind: ClassVar[str] = "an OpenAI-compatible server"
    context_tokens: ClassVar[int] = 32768
    """The default budget for a prompt."""
    has_grammars: ClassVar[bool] = False
    has_tokenizer: ClassVar[bool] = False
    has_tool_choice: ClassVar[bool] = True
    has_cache_salt: ClassVar[bool] = False
    overruns_context: ClassVar[bool] = False
    """Unless `max_tokens` stops it, it may write past the context and forget the start."""
    hides_parser_errors: ClassVar[bool] = False
    """It ends the stream with no error when it cannot parse the model's call."""
    reasoning_field: str | None = None
    """The key under which it takes thoughts back. An unknown server gets the one that it sends."""

    def __init__(self, client: HTTPClient, card: Body) -> None:
        self.client = client
        self.model: str = card["id"]
        self.context_limit = int(card.get("max_model_len") or 0) or None
        self.takes = frozenset[Modality]()
        self.template = ""
        self.slots = 128
        """How many requests it is taken to serve at once."""
        self.parses_calls = True
        """Its chat template shows tools, and it reads calls back."""
        self.takes_max_tokens = True
        """False once it has refused a request for that field alone."""
        self.opens_thought: bool | None = None
        """Whether the chat template ends the prompt inside `<think>`, if that is known."""
        self.has_scoped_prompts = False

    def inspect(self) -> bool:
        """Ask for the model's details. False if the server is not of this kind after all."""
        return True

    def tokenize(self, body: Body) -> list[int]:
        """The tokens of a request's prompt, on a server that `has_tokenizer`."""
        raise NotImplementedError

    def render(self, body: Body) -> str | None:
        """The text of a request's prompt, if the server will tell."""
        return None

    async def measure(self, body: Body, estimate: int) -> int:
        """The prompt's size just before it is sent. It may raise `ContextOverflow`."""
        return estimate

    def inspect_template(self, think: bool) -> None:
        """Find out whether replies begin inside a thought, from a prompt or else from the name."""
        if re.search(r"\br1\b|qwq|thinking|minimax-m", self.model.lower()):
            self.opens_thought = True
        with suppress(ModelError, LookupError, TypeError):
            text = self.render({"model": self.model, "messages": _HELLO} | self.thinking(think))
            if text is not None:
                self.opens_thought = text.rstrip().endswith("<think>")

    def thinking(self, think: bool) -> Body:
        """The fields that turn reasoning on or off."""
        return {}

    def function(self, tool: ToolDefinition) -> Body:
        """A tool as a request describes it."""
        return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}

    def answer(self, answer: AnswerFormat) -> Body:
        """The fields that constrain an answer. Raises `ConfigError` if there are none."""
        if answer.kind == "json":
            named = {"name": "answer", "schema": self._answer_schema(answer.source)}
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        if answer.kind == "regex" and self.has_grammars:
            return self.grammar(turn_gbnf(GenerationParams(answer=answer)))
        form = "a pattern" if answer.kind == "regex" else "a Lark grammar"
        raise ConfigError(
            f"This server cannot hold an answer to {form}. Give output_type a JSON form, "
            "such as a pydantic model or a Literal."
        )

    def grammar(self, gbnf: str) -> Body:
        return {}

    def logit_bias(self, token: str, bias: float) -> Body:
        """OpenAI's own field needs the token's id, which is unknown here."""
        return {}

    def extras(self) -> Body:
        """Fields for every completion."""
        return {}

    def _answer_schema(self, schema: Schema) -> Schema:
        return schemas.relax(schema, schemas.llama_cpp_reads)


class LlamaServer(OpenAIServer):
    """llama.cpp's llama-server."""

    kind = "llama-server"
    context_tokens = 8192
    has_grammars = has_tokenizer = overruns_context = True
    reasoning_field = "reasoning_content"

    def inspect(self) -> bool:
        props = self.client.ask_with_retries(f"/props?{urlencode({'model': self.model})}")
        if props is None:  # A gateway passes on only /v1.
            return False
        kinds, can = props.get("modalities", {}), props.get("chat_template_caps", {})
        self.context_limit = props["default_generation_settings"]["n_ctx"]
        self.takes = _modalities(image=kinds.get("vision"), audio=kinds.get("audio"))
        self.template, self.slots = props.get("chat_template", ""), props.get("total_slots", 1)
        self.parses_calls = "chat_template_tool_use" in props or can.get(
            "supports_tools", "tools" in self.template
        )
        return True

    def render(self, body: Body) -> str:
        return str(self.client.ask("/apply-template", body, TOKENIZE_SECONDS)["prompt"])

    def tokenize(self, body: Body) -> list[int]:
        text = {"model": self.model, "content": self.render(body), "add_special": True}
        return list(self.client.ask("/tokenize", text, TOKENIZE_SECONDS)["tokens"])

    def thinking(self, think: bool) -> Body:
        return {"chat_template_kwargs": {"enable_thinking": think}}

    def function(self, tool: ToolDefinition) -> Body:
        return schemas.relax_tool(tool, schemas.llama_cpp_reads)

    def grammar(self, gbnf: str) -> Body:
        # The grammar holds from the first token, so it leaves no room to think.
        return {"grammar": gbnf} | self.thinking(False)

    def logit_bias(self, token: str, bias: float) -> Body:
        return {"logit_bias": [[token, bias]]}

    def extras(self) -> Body:
        return {"return_progress": True}


class _XGrammarServer(OpenAIServer):
    """What vLLM and SGLang have in common."""

    has_grammars = has_tokenizer = has_cache_salt = True

    def inspect(self) -> bool:
        """A template that ignores tools gives the same tokens with one as without."""
        chat = {"model": self.model, "messages": _HELLO}
        spec = {"name": "f", "description": "f", "parameters": {"type": "object", "properties": {}}}
        offer = chat | {"tools": [{"type": "function", "function": spec}]}
        try:
            bare, offered = (self.client.ask_with_retries("/tokenize", b) for b in (chat, offer))
        except Unavailable:
            raise
        except ModelError:
            return True
        self.parses_calls = not (bare and offered) or bare["count"] != offered["count"]
        return True

    def tokenize(self, body: Body) -> list[int]:
        return list(self.client.ask("/tokenize", body, TOKENIZE_SECONDS)["tokens"])

    def render(self, body: Body) -> str:
        tokens = {"model": self.model, "tokens": self.tokenize(body)}
        found = self.client.ask("/detokenize", tokens, TOKENIZE_SECONDS)
        return str(found["prompt"] if "prompt" in found else found["text"])

    def thinking(self, think: bool) -> Body:
        return {"chat_template_kwargs": {"enable_thinking": think}}

    def function(self, tool: ToolDefinition) -> Body:
        # Without `strict`, they constrain only a required call.
        return schemas.relax_tool(tool, schemas.xgrammar_reads) | {"strict": True}

    def _answer_schema(self, schema: Schema) -> Schema:
        return schemas.relax(schema, schemas.xgrammar_reads)


class VLLMServer(_XGrammarServer):
    """vLLM's server."""

    kind = "vLLM"
    reasoning_field = "reasoning"

    def answer(self, answer: AnswerFormat) -> Body:
        try:
            return super().answer(answer)
        except ConfigError:  # vLLM hands what xgrammar cannot read to llguidance.
            key = "regex" if answer.kind == "regex" else "grammar"
            return {"structured_outputs": {key: answer.source}}

    def grammar(self, gbnf: str) -> Body:
        return {"structured_outputs": {"grammar": gbnf}}


class SGLangServer(_XGrammarServer):
    """SGLang's server."""

    kind = "SGLang"
    reasoning_field = "reasoning_content"

    def inspect(self) -> bool:
        info = self.client.ask_with_retries("/model_info") or {}
        self.takes = _modalities(
            image=info.get("has_image_understanding"), audio=info.get("has_audio_understanding")
        )
        self.parses_calls = bool(info.get("tool_call_parser", True))
        return super().inspect() if self.parses_calls else True

    def grammar(self, gbnf: str) -> Body:
        return {"ebnf": gbnf}


class OllamaServer(OpenAIServer):
    """Ollama, through its OpenAI-compatible endpoint."""

    kind = "Ollama"
    context_tokens = 8192
    has_tool_choice = False
    overruns_context = hides_parser_errors = True
    reasoning_field = "reasoning"

    def inspect(self) -> bool:
        named, shown = {"model": self.model}, None
        with suppress(ModelError):
            shown = self.client.ask("/api/show", named)
        if not isinstance(shown, dict) or "capabilities" not in shown:
            return False
        if stated := re.search(r"^num_ctx\s+(\d+)", shown.get("parameters", ""), re.MULTILINE):
            limit = int(stated[1])
        else:  # It chooses the context as it loads the model, which an empty request makes it do.
            self.client.ask_with_retries("/api/generate", named | {"stream": False})
            running = (self.client.ask_with_retries("/api/ps") or {}).get("models", ())
            limit = next((m.get("context_length") for m in running if m["name"] == self.model), 0)
        can = shown["capabilities"]
        self.context_limit, self.slots = limit or 4096, 1
        self.takes = _modalities(image="vision" in can, audio="audio" in can)
        self.template, self.parses_calls = shown.get("template", ""), "tools" in can
        return True

    async def measure(self, body: Body, estimate: int) -> int:
        """Send a long prompt to Ollama's own API first, since only that can refuse to truncate.

        The completion that follows finds the prompt in the cache.
        """
        if 3 * estimate < (self.context_limit or 0):
            return estimate
        probe: Body = {key: body[key] for key in ("model", "tools") if key in body}
        probe["messages"] = [_ollama_message(message) for message in body["messages"]]
        probe |= {"think": body["reasoning_effort"] != "none", "options": {"num_predict": 1}}
        try:
            found = await self.client.post(
                "/api/chat", probe | {"truncate": False, "stream": False}
            )
            return int(found["prompt_eval_count"])
        except ContextOverflow:
            raise
        except (ModelError, LookupError, TypeError):
            return estimate  # The completion will report whatever is wrong.

    def thinking(self, think: bool) -> Body:
        return {"reasoning_effort": "medium" if think else "none"}

    def function(self, tool: ToolDefinition) -> Body:
        return schemas.relax_tool(tool, schemas.ollama_reads, inline=True)


def discover(client: HTTPClient, served_name: str | None) -> OpenAIServer:
    """Find out which kind of server this is, and what its model can do."""
    owners = {"llamacpp": LlamaServer, "vllm": VLLMServer, "sglang": SGLangServer}
    try:
        card = _model_card(client, served_name)
        # Ollama's models name no owner to know it by, so every other server is tried as Ollama.
        server = owners.get(card.get("owned_by", ""), OllamaServer)(client, card)
        return server if server.inspect() else OpenAIServer(client, card)
    except (LookupError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{client.root} describes its models in an unknown form ({type(error).__name__}). "
            "Check that it is an OpenAI-compatible server."
        ) from None


def _model_card(client: HTTPClient, name: str | None) -> Body:
    listing = client.ask_with_retries("/v1/models")
    if listing is None and name:
        return {"id": name}
    cards: list[Body] = (listing or {}).get("data") or []
    if not cards:
        raise ModelError(f"{client.root}/v1/models lists no model. Check the URL.")
    for card in cards:
        names = [card["id"], card["id"].removesuffix(":latest"), *(card.get("aliases") or ())]
        if name in names or (name is None and len(cards) == 1):
            return card
    raise ConfigError(
        f"{client.root} has {f'no model {name!r}' if name else 'several models'}. "
        f"Give served_name, one of: {', '.join(repr(card['id']) for card in cards[:20])}."
    )


def _modalities(*, image: object, audio: object) -> frozenset[Modality]:
    kinds: dict[Modality, object] = {"image": image, "audio": audio}
    return frozenset(kind for kind, taken in kinds.items() if taken)


def _ollama_message(message: Body) -> Body:
    """A chat message in the form of Ollama's own API."""
    content: Any = message["content"]
    native = message | {"thinking": message.get("reasoning", "")}
    if isinstance(content, list):
        native["content"] = "\n".join(part["text"] for part in content if "text" in part)
        images = [p["image_url"]["url"].partition(",")[2] for p in content if "image_url" in p]
        sounds = [p["input_audio"]["data"] for p in content if "input_audio" in p]
        native["images"] = images + sounds
    functions = [call["function"] for call in message.get("tool_calls", ())]
    native["tool_calls"] = [
        {"function": f | {"arguments": json.loads(f["arguments"])}} for f in functions
    ]
    return native

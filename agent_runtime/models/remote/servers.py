"""Asks a server what it is and what its model can do."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlencode

from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.messages import Modality
from agent_runtime.models.remote.connection import Connection, Unavailable

Kind = Literal["llama-server", "vLLM", "SGLang", "Ollama", "other"]


@dataclass(frozen=True)
class Server:
    kind: Kind
    model: str
    context_limit: int | None = None
    takes: frozenset[Modality] = frozenset()
    parses_calls: bool = True
    """Its chat template shows tools, and it reads calls back."""
    template: str = ""
    slots: int = 128
    """How many requests it is taken to serve at once."""

    @property
    def has_grammars(self) -> bool:
        """These take GBNF and chat template arguments, and have a tokenizer."""
        return self.kind in ("llama-server", "vLLM", "SGLang")


def discover(connection: Connection, served_name: str | None) -> Server:
    try:
        card = _card(connection, served_name)
        server = Server("other", card["id"], int(card.get("max_model_len") or 0) or None)
        ask = {"llamacpp": _llama, "vllm": _vllm, "sglang": _sglang}.get(card.get("owned_by", ""))
        return (ask or _ollama)(connection, server)
    except (LookupError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{connection.root} describes its models in an unknown form ({type(error).__name__}). "
            "Check that it is an OpenAI-compatible server."
        ) from None


def _card(connection: Connection, name: str | None) -> dict[str, Any]:
    listing = connection.insist("/v1/models")
    if listing is None and name:
        return {"id": name}
    cards: list[dict[str, Any]] = (listing or {}).get("data") or []
    if not cards:
        raise ModelError(f"{connection.root}/v1/models lists no model. Check the URL.")
    for card in cards:
        names = [card["id"], card["id"].removesuffix(":latest"), *(card.get("aliases") or ())]
        if name in names or (name is None and len(cards) == 1):
            return card
    raise ConfigError(
        f"{connection.root} has {f'no model {name!r}' if name else 'several models'}. "
        f"Give served_name, one of: {', '.join(repr(card['id']) for card in cards[:20])}."
    )


def _llama(connection: Connection, server: Server) -> Server:
    props = connection.insist(f"/props?{urlencode({'model': server.model})}")
    if props is None:  # A gateway passes on only /v1.
        return server
    template, kinds = props.get("chat_template", ""), props.get("modalities", {})
    can = props.get("chat_template_caps", {})
    return Server(
        "llama-server",
        server.model,
        props["default_generation_settings"]["n_ctx"],
        _takes(image=kinds.get("vision"), audio=kinds.get("audio")),
        "chat_template_tool_use" in props or can.get("supports_tools", "tools" in template),
        template,
        props.get("total_slots", 1),
    )


def _vllm(connection: Connection, server: Server) -> Server:
    return replace(server, kind="vLLM", parses_calls=_shows_tools(connection, server))


def _sglang(connection: Connection, server: Server) -> Server:
    info = connection.insist("/model_info") or {}
    takes = _takes(
        image=info.get("has_image_understanding"), audio=info.get("has_audio_understanding")
    )
    parses = bool(info.get("tool_call_parser", True)) and _shows_tools(connection, server)
    return replace(server, kind="SGLang", takes=takes, parses_calls=parses)


def _ollama(connection: Connection, server: Server) -> Server:
    """Its models name no owner to know it by, so this is also the way for any other server."""
    named, shown = {"model": server.model}, None
    with suppress(ModelError):
        shown = connection.ask("/api/show", named)
    if not isinstance(shown, dict) or "capabilities" not in shown:
        return server
    if stated := re.search(r"^num_ctx\s+(\d+)", shown.get("parameters", ""), re.MULTILINE):
        limit = int(stated[1])
    else:  # The context is chosen as the model loads, which a request with no prompt makes it do.
        connection.insist("/api/generate", named | {"stream": False})
        running = (connection.insist("/api/ps") or {}).get("models", ())
        limit = next((m.get("context_length", 0) for m in running if m["name"] == server.model), 0)
    can = shown["capabilities"]
    takes = _takes(image="vision" in can, audio="audio" in can)
    template = shown.get("template", "")
    return Server("Ollama", server.model, limit or 4096, takes, "tools" in can, template, 1)


def _shows_tools(connection: Connection, server: Server) -> bool:
    """A template that ignores tools gives the same tokens with one as without."""
    chat = {"model": server.model, "messages": [{"role": "user", "content": "."}]}
    spec = {"name": "f", "description": "f", "parameters": {"type": "object", "properties": {}}}
    offer = {"tools": [{"type": "function", "function": spec}]}
    try:
        bare, offered = (connection.insist("/tokenize", body) for body in (chat, chat | offer))
    except Unavailable:
        raise
    except ModelError:
        return True
    return not (bare and offered) or bool(bare["count"] != offered["count"])


def _takes(*, image: object, audio: object) -> frozenset[Modality]:
    kinds: dict[Modality, object] = {"image": image, "audio": audio}
    return frozenset(kind for kind, taken in kinds.items() if taken)

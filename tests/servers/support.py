"""Stand-ins for vLLM, SGLang and Ollama, which send what those projects' sources send."""

import asyncio
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_runtime.messages import Prompt, ToolDefinition, UserMessage
from agent_runtime.models.model import GenerationParams
from agent_runtime.run_context import NO_RUN

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolDefinition("weather", "The weather in a city.", CITY)
KINDS = ("vLLM", "SGLang", "Ollama", "other")


def ask(model, *messages, tools=(WEATHER,), heard=None, run=NO_RUN, **params):
    """One turn. What it streams goes to `heard`."""
    prompt = Prompt("", tools, messages or (UserMessage("Oslo and Lima?"),))
    params = GenerationParams(**{"tools": tuple(prompt.all_tools)} | params)
    return asyncio.run(model.generate(prompt, params, ([] if heard is None else heard).append, run))


def pairs(calls):
    return [(call.name, call.arguments) for call in calls]


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}


def call_chunks(kind, index, name, arguments):
    head = {"index": index, "id": f"call_{index}", "type": "function"}
    if kind == "Ollama":  # It sends a call in one piece.
        function = {"name": name, "arguments": arguments}
        return [chunk(content="", tool_calls=[head | {"function": function}])]
    first = {"name": name} | ({} if kind == "vLLM" else {"arguments": ""})
    rest = [arguments[at : at + 4] for at in range(0, len(arguments), 4)]
    return [
        chunk(tool_calls=[head | {"function": first}]),
        *(chunk(tool_calls=[{"index": index, "function": {"arguments": part}}]) for part in rest),
    ]


def ending(reason="stop", prompt_tokens=100, **details):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 7}
    usage["prompt_tokens_details"] = details or None
    return [chunk(reason), {"choices": [], "usage": usage}, "[DONE]"]


def says(*texts, **usage):
    parts = [chunk(content=text) for text in texts]
    return [chunk(role="assistant", content=""), *parts, *ending(**usage)]


@dataclass
class Status:
    code: int
    body: object = ""
    headers: dict = field(default_factory=dict)


class Mock(ThreadingHTTPServer):
    """Each of `replies` is a `Status`, or a list of events and of functions to run between them."""

    def __init__(self, kind, *replies, **pages):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests = deque(replies), []
        self.hung_up = threading.Event()
        self.pages = _pages(kind) | pages
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def sent(self, path="/v1/chat/completions"):
        return [body for asked, body, _ in self.requests if asked == path]

    def stop(self):
        self.shutdown()
        self.server_close()


def _pages(kind):
    def tokenize(body):
        size = len(json.dumps([body["messages"], body.get("tools")])) // 4
        return {"count": size, "max_model_len": 8192, "tokens": [1] * size}

    def models(id="m", **card):
        return {"object": "list", "data": [{"id": id, "object": "model"} | card]}

    info = {"tool_call_parser": "qwen", "has_image_understanding": True}
    return {
        "vLLM": {"/v1/models": models(owned_by="vllm", max_model_len=8192), "/tokenize": tokenize},
        "SGLang": {
            "/v1/models": models(owned_by="sglang", max_model_len=8192),
            "/model_info": info | {"has_audio_understanding": False},
            "/tokenize": tokenize,
        },
        "Ollama": {
            "/v1/models": models("m:latest", owned_by="library"),
            "/api/show": {"capabilities": ["completion", "tools", "vision"], "model_info": {}},
            "/api/generate": {"model": "m:latest", "done": True, "done_reason": "load"},
            "/api/ps": {"models": [{"name": "m:latest", "context_length": 8192}]},
        },
        "other": {"/v1/models": models(owned_by="someone")},
    }[kind]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.requests.append((self.path, body, self.headers))
        if self.path == "/v1/chat/completions":
            reply = self.server.replies.popleft()
        else:
            page = self.server.pages.get(self.path, Status(404, "404 page not found"))
            page = page(body) if callable(page) else page
            reply = page if isinstance(page, Status) else Status(200, page)
        try:
            self._send(reply)
        except ConnectionError:
            self.server.hung_up.set()

    do_GET = do_POST

    def _send(self, reply):
        plain = isinstance(reply, Status)
        self.send_response(reply.code if plain else 200)
        self.send_header("Content-Type", "application/json" if plain else "text/event-stream")
        for header in reply.headers.items() if plain else ():
            self.send_header(*header)
        self.end_headers()
        for event in [reply.body] if plain else reply:
            if callable(event):
                event()
                continue
            if isinstance(event, bytes):
                self.wfile.write(event)
                continue
            text = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write((text if plain else f"data: {text}\n\n").encode())

    def log_message(self, *_):
        pass

"""An OpenAI-compatible server that plays a script, so that the model takes no time."""

import json
from collections import deque
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agent_runtime.models.profile import NEUTRAL

Turn = str | list[dict[str, Any]]
"""An answer, which is streamed word by word, or calls with a `name` and `arguments`."""


class StandIn(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.turns = deque[Turn]()
        self.last_prompt = ""


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_GET(self) -> None:
        self._send("application/json", '{"data": [{"id": "stand-in", "max_model_len": 65536}]}')

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path != "/v1/chat/completions":
            return self.send_error(404)
        turn: Turn = "A summary."
        if NEUTRAL.summary_prompt not in json.loads(body)["messages"][-1]["content"]:
            turn, self.server.last_prompt = self.server.turns.popleft(), body
        deltas: list[dict[str, Any]]
        if isinstance(turn, str):
            deltas = [{"content": " " * bool(n) + word} for n, word in enumerate(turn.split())]
        else:
            deltas = [{"tool_calls": [{"index": n, "function": c}]} for n, c in enumerate(turn)]
        choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]
        events = (f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        self._send("text/event-stream", "".join(events))

    def _send(self, kind: str, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        pass

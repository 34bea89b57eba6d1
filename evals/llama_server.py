"""The peer: a native llama-server, prompted as SmolLM2's model card says."""

import json
import re
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from agent_runtime import Tool
from agent_runtime.messages import Calls

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@cache
def card_prompt() -> str:
    card = Path(hf_hub_download(MODEL, "README.md")).read_text(encoding="utf-8")
    return card.split('system_prompt = Template("""')[1].split('"""')[0]


def card_messages(prompt: str, tools: list[Tool]) -> list[dict[str, str]]:
    if not tools:
        return [{"role": "user", "content": prompt}]
    specs = [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
    ]
    listed = json.dumps([{"type": "function", "function": spec} for spec in specs])
    system = card_prompt().replace("{{ tools }}", listed)
    return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]


def read_calls(text: str) -> Calls:
    """The calls in a reply. One that does not parse has none."""
    match = re.search(r"<tool_call>(.*?)(</tool_call>|\Z)", text, re.DOTALL)
    try:
        return [(c["name"], dict(c["arguments"])) for c in json.loads(match[1])] if match else []
    except (ValueError, LookupError, TypeError):
        return []


@dataclass(frozen=True)
class Server:
    url: str

    def chat(self, prompt: str, tools: list[Tool], max_tokens: int = 1024) -> dict[str, Any]:
        """A greedy reply as `text`, with the server's own timings."""
        messages = card_messages(prompt, tools)
        body = {"messages": messages, "temperature": 0, "max_tokens": max_tokens}
        request = urllib.request.Request(
            f"{self.url}/v1/chat/completions",
            json.dumps(body | {"cache_prompt": True}).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=3600) as response:
            reply = json.load(response)
        return {"text": reply["choices"][0]["message"]["content"], **reply["timings"]}


@contextmanager
def serve(program: str, weights: Path, options: list[str]) -> Iterator[Server]:
    """A fresh server, so with empty caches and draft history."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "-m", str(weights), "--host", "127.0.0.1", "--port", str(port), *options]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(f"http://127.0.0.1:{port}")
            while not _healthy(server):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"llama-server ended:\n{log.read()[-2000:].decode()}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def _healthy(server: Server) -> bool:
    try:
        urllib.request.urlopen(f"{server.url}/health", timeout=10).close()
    except (urllib.error.URLError, TimeoutError):
        return False
    return True

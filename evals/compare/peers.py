"""What an expert adds to either peer: a chat template, tool retrieval and a summary's prompt."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from agent_runtime import Sandbox, Tool
from evals.compare.task import Task
from evals.llama_server import card_prompt

MAX_STEPS, MAX_TOKENS = 6, 1024
TOP_TOOLS = 3
SUMMARY_TOKENS = 200
SUMMARISE = (
    "Summarise our conversation so far in a short list. Start with every specific fact that I told "
    "you about myself and my work, with its exact name, number, place or date. Leave out routine."
)
SUMMARY = "Here is a summary of our conversation so far:\n{}"
_TURN_TOKENS = 16
_OUTPUT_CHARACTERS = 1500


def chat_template() -> str:
    """The card's fixed words all go before the tools, so that a prompt cache keeps them."""
    guide = re.sub(r"You have access to .*?</tools>\s*", "", card_prompt(), flags=re.DOTALL)
    template = Path(__file__).with_name("smollm2.jinja").read_text(encoding="utf-8")
    return template.replace("GUIDE +", f"{json.dumps(guide)} +")


def tool_finder(task: Task) -> Callable[[str], list[Tool]]:
    """The tools to offer for a request: the nearest few by embedding, if there are many."""
    if not task.needs_retrieval:
        return lambda _: task.tools
    embedder = _embedder()
    vectors = embedder.encode([f"{tool.name}: {tool.description}" for tool in task.tools])

    def find(request: str) -> list[Tool]:
        scores = embedder.similarity(embedder.encode([request]), vectors)[0]
        return [task.tools[index] for index in scores.topk(TOP_TOOLS).indices.tolist()]

    return find


def must_summarise(task: Task, model: str, held: int, prompt: str) -> bool:
    """Whether `prompt` would leave no room in the budget to ask for a summary after it."""
    if task.budget is None:
        return False
    return held + len(tokenizer(model).encode(prompt + SUMMARISE)) + 3 * _TURN_TOKENS > task.budget


def run_python(box: Sandbox, code: str) -> str:
    result = box.python(code)
    text = result.text[-_OUTPUT_CHARACTERS:].strip()
    if result.exit_code:
        return f"Error: {text}"
    return text or "Error: nothing was printed. Print the result."


@cache
def tokenizer(model: str) -> PreTrainedTokenizerBase:
    loaded: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(model)
    return loaded


@cache
def _embedder() -> SentenceTransformer:
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")

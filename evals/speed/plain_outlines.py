"""Plain transformers in bf16 under outlines, with the model card's prompt."""

import json
from typing import Any

import outlines
from outlines.inputs import Chat
from outlines.types import CFG
from transformers import AutoModelForCausalLM, AutoTokenizer

from agent_runtime import Tool
from evals.llama_server import MODEL, card_messages, read_calls
from evals.speed.sides import Answer, Side

_SEPARATORS = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}


def plain_side() -> Side:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    stock: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype="auto")
    model: Any = outlines.from_transformers(stock, tokenizer)

    def ask(prompt: str, tools: list[Tool]) -> Answer:
        calls = [
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": tool.parameters},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in tools
        ]
        schema = {"type": "array", "items": {"anyOf": calls}, "x-guidance": _SEPARATORS}
        grammar = CFG(
            f'start: "<tool_call>" calls "</tool_call>"\ncalls: %json {json.dumps(schema)}'
        )
        messages = card_messages(prompt, tools)
        text = model(Chat(messages), grammar, max_new_tokens=1024, do_sample=False)
        size = len(tokenizer.apply_chat_template(messages, return_dict=False))
        written = len(tokenizer.encode(text))
        return Answer(read_calls(text), size, written, written)

    return ask

"""A model's tokenizer and chat template."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from llguidance import LLTokenizer
from tokenizers import Tokenizer

from agent_runtime.errors import ModelError

# A Unicode noncharacter. Inside a control token's spelling it makes the tokenizer read plain text.
_BREAK = "\ufdd0"
PLACEHOLDER = "\ufdd1"

Chat = list[dict[str, Any]]


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self._stock: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not self._stock.chat_template:
            raise ModelError(f"{folder} has no chat template. Use a chat or instruct model.")
        self.template: str = self._stock.get_chat_template(tools=[])
        spec = json.loads(self._stock.backend_tokenizer.to_str()) | {
            "padding": None,
            "truncation": None,
        }
        stock_json = json.dumps(spec)
        self.id = hashlib.sha256(json.dumps(spec["model"]["vocab"]).encode()).hexdigest()[:16]
        controls = [
            t for t in spec["added_tokens"] if t["special"] or re.fullmatch(r"<.+>", t["content"])
        ]
        for token in controls:
            token["normalized"] = False
        # Control tokens are found first, and only then is the break taken out of the rest.
        mend = {"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}
        spec["normalizer"] = {
            "type": "Sequence",
            "normalizers": [mend, *filter(None, [spec["normalizer"]])],
        }
        self._tokenizer = Tokenizer.from_str(json.dumps(spec))
        self.controls: dict[str, int] = {t["content"]: t["id"] for t in controls}
        self._spelled = re.compile(
            f"(?={'|'.join(map(re.escape, self.controls)) or '(?!)'})(.)", re.DOTALL
        )

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        size = max(config.vocab_size, self._tokenizer.get_vocab_size())
        self.guide = LLTokenizer(stock_json, n_vocab=size, eos_token=self._end_tokens())

    def quote(self, value: Any) -> Any:
        """`value`, with its strings made unable to spell a control token."""
        if isinstance(value, str):
            return self._spelled.sub(rf"\1{_BREAK}", value)
        if isinstance(value, dict):
            return {self.quote(key): self.quote(item) for key, item in value.items()}
        return [self.quote(item) for item in value] if isinstance(value, list | tuple) else value

    def encode(self, text: str) -> list[int]:
        sound = text.encode(errors="replace").decode()  # Lone surrogates cannot be tokenised.
        tokens: list[int] = self._tokenizer.encode(sound, add_special_tokens=False).ids
        return tokens

    def render(self, chat: Chat, tools: Chat | None = None, *, think: bool = False) -> str:
        """The template's text for `chat`, up to where the model writes."""
        text: str = self._stock.apply_chat_template(
            self.quote(chat),
            tools=self.quote(tools) or None,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=think,
        )
        return text

    def render_after_reply(self, chat: Chat, *, think: bool = False) -> str:
        """The same, from where an earlier reply's own text ends."""
        earlier = [{"role": "user", "content": "."}, {"role": "assistant", "content": PLACEHOLDER}]
        return self.render([*earlier, *chat], think=think).partition(PLACEHOLDER)[2]

    def _end_tokens(self) -> list[int]:
        after = self.encode(self.render_after_reply([{"role": "user", "content": "."}]).lstrip())
        closing = [token for token in after[:1] if token in self.controls.values()]
        ends = [*closing, self._stock.eos_token_id]
        return list(dict.fromkeys(token for token in ends if token is not None))

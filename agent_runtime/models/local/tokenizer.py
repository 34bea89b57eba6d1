"""A model's tokenizer and chat template."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from llguidance import LLTokenizer
from tokenizers import AddedToken, Tokenizer, normalizers

from agent_runtime.errors import ModelError
from agent_runtime.messages import encodable
from agent_runtime.models.formats.base import Chat
from agent_runtime.models.formats.strings import each_string

# A Unicode noncharacter. Put inside a control token's spelling, it makes that plain text.
_BREAK = "\ufdd0"
PLACEHOLDER = "\ufdd1"
"""Another noncharacter, rendered in place of a text to find where a template puts it."""


class ChatTokenizer:
    """Renders and tokenizes chats, so that only the template can write a control token.

    `controls` maps control tokens to their ids, `id` is a hash of the vocabulary, and
    `ll_tokenizer` is the same vocabulary for llguidance.
    """

    def __init__(self, folder: Path) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self._hf_tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not self._hf_tokenizer.chat_template:
            raise ModelError(f"{folder} has no chat template. Use a chat or instruct model.")
        self.template: str = self._hf_tokenizer.get_chat_template(tools=[])
        self._backend: Tokenizer = self._hf_tokenizer.backend_tokenizer
        self._backend.no_padding()
        self._backend.no_truncation()
        added = self._backend.get_added_tokens_decoder().items()
        controls = {i: t for i, t in added if t.special or re.fullmatch(r"<.+>", t.content)}
        self.controls: dict[str, int] = {t.content: i for i, t in controls.items()}
        self._backend.add_special_tokens(
            [
                AddedToken(t.content, lstrip=t.lstrip, rstrip=t.rstrip, special=True)
                for t in controls.values()
                if t.normalized or not t.special
            ]
        )
        # Only the small head of the tokenizer's JSON is parsed: the model is many megabytes.
        head, _, model = self._backend.to_str().partition(',"model":{')
        self.id = hashlib.sha256(model.encode()).hexdigest()[:16]
        head = json.dumps(self._spec_for_llguidance(json.loads(head + "}")))
        spec = head[:-1] + ',"model":{' + model
        # The normalizer runs after control tokens are matched, so it can safely remove the break.
        steps = [normalizers.Replace(_BREAK, ""), self._backend.normalizer]
        self._backend.normalizer = normalizers.Sequence([s for s in steps if s is not None])
        self._control_pattern = re.compile(
            f"(?={'|'.join(map(re.escape, self.controls)) or '(?!)'})(.)", re.DOTALL
        )

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        size = max(config.vocab_size, self._backend.get_vocab_size())
        self.ll_tokenizer = LLTokenizer(spec, n_vocab=size, eos_token=self._end_tokens(folder))

    def quote(self, value: Any) -> Any:
        """Escape the strings in a JSON value, so that none is tokenized as a control token."""
        return each_string(value, lambda text: self._control_pattern.sub(rf"\1{_BREAK}", text))

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self._backend.encode(encodable(text), add_special_tokens=False).ids
        return tokens

    def decode(self, tokens: list[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=False))

    def render(self, chat: Chat, tools: Chat | None = None, *, think: bool = False) -> str:
        """The template's text for `chat`, up to where the model writes."""
        text: str = self._hf_tokenizer.apply_chat_template(
            self.quote(chat),
            tools=self.quote(tools) or None,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=think,
            **({"reasoning_effort": "high"} if think and "[THINK]" in self.template else {}),
        )
        return text.replace(ascii(_BREAK)[1:-1], _BREAK)  # Some templates write tools by `repr`.

    def render_after_reply(self, chat: Chat, *, think: bool = False) -> str:
        """Like `render`, but for `chat` as it follows the last word of an earlier reply."""
        earlier = [{"role": "user", "content": "."}, {"role": "assistant", "content": PLACEHOLDER}]
        return self.render([*earlier, *chat], think=think).partition(PLACEHOLDER)[2]

    def _spec_for_llguidance(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Make llguidance tokenize forced text that spells a control token as plain text.

        Otherwise the grammar would reject its own forced tokens. The normalizer changes the first
        character of each control token's pattern to a break, so that no text matches it.
        """
        for token in spec["added_tokens"]:
            token["normalized"] |= token["special"]
        whole = rf"\A(?=(?:{'|'.join(map(re.escape, self.controls))})\z)."
        steps = [{"type": "Replace", "pattern": {"Regex": whole}, "content": _BREAK}]
        if own := spec["normalizer"]:  # Unicode's normal forms would change the forced bytes.
            steps += [s for s in own.get("normalizers", [own]) if not s["type"].startswith("NF")]
        return spec | {"normalizer": {"type": "Sequence", "normalizers": steps}}

    def _end_tokens(self, folder: Path) -> list[int]:
        """The tokens that can end a turn."""
        after = self.encode(self.render_after_reply([{"role": "user", "content": "."}]).lstrip())
        closing = [token for token in after[:1] if token in self.controls.values()]
        # Llama and Gemma end a turn of calls with a token of its own, which only this file names.
        file = folder / "generation_config.json"
        stops = json.loads(file.read_bytes()).get("eos_token_id") if file.exists() else None
        ends = [
            *closing,
            self._hf_tokenizer.eos_token_id,
            *(stops if isinstance(stops, list) else []),
        ]
        return list(dict.fromkeys(token for token in ends if token is not None))

"""The in-process model of smolagents, with the prompt cache and lookup that it lacks."""

import re
from typing import Any

import torch
from smolagents import TransformersModel
from transformers import DynamicCache, StoppingCriteriaList

from agent_runtime.engine.layers.quantization import has_fast_bf16
from evals.compare import peers

CODE_BLOCK = re.compile(r".*?```(?:python|py)?\n.*?\n```", re.DOTALL)


class CachedModel(TransformersModel):
    def __init__(self, name: str) -> None:
        # Where a CPU must emulate bf16, prompts are read four times as fast in fp32.
        dtype = "bfloat16" if has_fast_bf16() else "float32"
        super().__init__(name, device_map="cpu", torch_dtype=dtype)
        self.tokenizer.chat_template = peers.chat_template()
        self.peak_prompt_tokens = self.output_tokens = self.held = 0
        self._cache, self._cached = DynamicCache(config=self.model.config), torch.empty(0)
        prepare = self.model.prepare_inputs_for_generation

        def uncached(input_ids: torch.Tensor, **options: Any) -> Any:
            """With prompt lookup, transformers would feed the cached tokens a second time."""
            new = input_ids.shape[1] - self._cache.get_seq_length()
            return prepare(input_ids, **options | {"next_sequence_length": new})

        uncached.__wrapped__ = prepare  # type: ignore[attr-defined]  # Its signature is checked.
        self.model.prepare_inputs_for_generation = uncached

    def write(
        self,
        messages: list[dict[str, str]],
        tools: list[dict[str, Any]] | None = None,
        *,
        lookup: bool = True,
        max_tokens: int = peers.MAX_TOKENS,
    ) -> str:
        """A greedy reply. It ends with its first block of code, if it has one."""
        prompt = self.tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, return_tensors="pt"
        )
        ids = prompt["input_ids"][0]
        self._keep_prefix(ids[:-1])

        def text(tokens: torch.Tensor) -> str:
            return str(self.tokenizer.decode(tokens[0, len(ids) :], skip_special_tokens=True))

        def has_code(tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([bool(CODE_BLOCK.match(text(tokens)))])

        tokens = self.model.generate(
            **prompt,
            cache=self._cache,
            do_sample=False,
            max_new_tokens=max_tokens,
            stopping_criteria=StoppingCriteriaList([has_code]),
            prompt_lookup_num_tokens=10 if lookup else None,
            max_matching_ngram_size=3 if lookup else None,
        )
        self._cached, self.held = tokens[0, : self._cache.get_seq_length()], tokens.shape[1]
        self.peak_prompt_tokens = max(self.peak_prompt_tokens, len(ids))
        self.output_tokens += self.held - len(ids)
        code = CODE_BLOCK.match(text(tokens))
        return code[0] if code else text(tokens)

    def _keep_prefix(self, ids: torch.Tensor) -> None:
        most = min(len(ids), len(self._cached))
        shared = int((ids[:most] == self._cached[:most]).cumprod(0).sum())
        self._cache.crop(shared - self._cache.get_seq_length())

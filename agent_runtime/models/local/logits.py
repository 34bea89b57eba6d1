"""Tilts the model's choice among tool names, as they are decoded, by what retrieval knows."""

import re
from collections.abc import Mapping, Sequence

from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.local.tokenizer import PLACEHOLDER, ChatTokenizer

_LEAD = 14  # Enough to tell a call's name from a "name" among its arguments.
_LONGEST_TOKEN = 24


class ToolNameLogitsProcessor:
    """Gives the logit biases for the next token. Those of a name's tokens add up to its own.

    `opening` is for the turn's first token, and `names` has the bias of each tool on offer.
    """

    def __init__(
        self,
        dialect: CallFormat,
        tokenizer: ChatTokenizer,
        opening: Mapping[int, float],
        names: Mapping[str, float],
    ) -> None:
        self._ll_tokenizer, self._opening = tokenizer.ll_tokenizer, opening
        first, between, last = dialect.write_calls([(PLACEHOLDER, {"a": 1})] * 2).split(PLACEHOLDER)
        leads = "|".join(re.escape(lead[-_LEAD:]) for lead in (first, between))
        self._in_a_name = re.compile(rf"(?:{leads})([^\n\"]*)\Z".encode())
        varied = len(set(names.values())) > 1
        self._names = {(name + last[0]).encode(): bias for name, bias in names.items() if varied}

    def __call__(self, output: Sequence[int]) -> Mapping[int, float]:
        if not output:
            return self._opening
        tail = self._ll_tokenizer.decode_bytes(list(output[-40:])) if self._names else b""
        begun = self._in_a_name.search(tail)
        if not begun:
            return {}
        rests = {
            name.removeprefix(begun[1]): bias
            for name, bias in self._names.items()
            if name.startswith(begun[1])
        }
        biases: dict[int, float] = {}
        for rest, bias in sorted(rests.items(), key=lambda item: item[1]):
            for end in range(1, min(len(rest), _LONGEST_TOKEN) + 1):
                if len(tokens := self._ll_tokenizer.tokenize_bytes(rest[:end])) == 1:
                    biases[tokens[0]] = bias - max(rests.values())
        return biases

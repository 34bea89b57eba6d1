"""Biases the model's choice of tool by the tools' retrieval scores."""

import re
from collections.abc import Mapping, Sequence

from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.local.tokenizer import PLACEHOLDER, ChatTokenizer

# Matching this many characters before a tool's name tells it from an argument called "name".
_LEAD_CHARS = 14
_LONGEST_TOKEN = 24
_INTENT = re.compile(
    rb"Thought: .*\bI(?: need| can| should| must| will|'ll)(?: now)?(?: to)? "
    rb"(?!not|to |now |answer|ask|tell|inform|say|give|provide|report|sum|add up|calculate|compare)"
)


class ToolNameLogitsProcessor:
    """Returns logit biases for the next token, given the tokens decoded so far.

    `opening` applies to the turn's first token. `names` has each tool's bias, which is spread over
    the tokens of its name, at the points where it parts from better names.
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
        leads = "|".join(re.escape(lead[-_LEAD_CHARS:]) for lead in (first, between))
        self._in_a_name = re.compile(rf"(?:{leads})([^\n\"]*)\Z".encode())
        biases_differ = len(set(names.values())) > 1
        self._names = {
            (name + last[0]).encode(): bias for name, bias in names.items() if biases_differ
        }

    def __call__(self, output: Sequence[int]) -> Mapping[int, float]:
        if not output:
            return self._opening
        tail = self._ll_tokenizer.decode_bytes(list(output[-40:])) if self._names else b""
        prefix = self._in_a_name.search(tail)
        if not prefix:
            return {}
        suffixes = {
            name.removeprefix(prefix[1]): bias
            for name, bias in self._names.items()
            if name.startswith(prefix[1])
        }
        biases: dict[int, float] = {}
        for suffix, bias in sorted(suffixes.items(), key=lambda item: item[1]):
            for end in range(1, min(len(suffix), _LONGEST_TOKEN) + 1):
                if len(tokens := self._ll_tokenizer.tokenize_bytes(suffix[:end])) == 1:
                    biases[tokens[0]] = bias - max(suffixes.values())
        return biases


class PlanLogitsProcessor:
    """Favours a call after a line of plan that says there is something left to do."""

    def __init__(self, dialect: CallFormat, tokenizer: ChatTokenizer) -> None:
        self._ll_tokenizer = tokenizer.ll_tokenizer
        self._bias = {tokenizer.encode(dialect.opener)[0]: dialect.profile.plan_bias}

    def __call__(self, output: Sequence[int]) -> Mapping[int, float]:
        if not self._ll_tokenizer.decode_bytes(list(output[-1:])).endswith(b"\n"):
            return {}
        line = self._ll_tokenizer.decode_bytes(list(output[-128:]))[:-1].rpartition(b"\n")[2]
        return self._bias if _INTENT.search(line) else {}

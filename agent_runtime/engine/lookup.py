"""Guesses the next token by finding the last few elsewhere in the context."""

from collections.abc import Callable

import numpy as np

from agent_runtime.engine.odds import Guess

_LONGEST = 8


class Lookup:
    def __init__(self, hints: list[list[int]], prompt: list[int], focus: int) -> None:
        self._known = np.array(
            [
                *[-1] * _LONGEST,
                *prompt[:focus],
                -1,
                *[t for h in hints[::-1] for t in [*prompt[-3:], *h, -1]],
                -1,
                *prompt[focus:],
            ]
        )

    def guess(self, output: list[int], allows: Callable[[int], bool]) -> Guess | None:
        text = np.concatenate([self._known, np.array(output, int)])
        for length, token in self._candidates(text):
            if token >= 0 and allows(token):
                return Guess(token, ("lookup", length), min(0.9, 0.2 * length))
        return None

    def _candidates(self, text):
        levels = [np.flatnonzero(text[:-1] == text[-1])]
        while len(levels[-1]) and len(levels) < _LONGEST:
            ends, back = levels[-1], len(levels)
            levels.append(ends[text[ends - back] == text[-1 - back]])
        for length in range(len(levels), 0, -1):
            for end in levels[length - 1][:-9:-1]:
                yield length, int(text[end + 1])

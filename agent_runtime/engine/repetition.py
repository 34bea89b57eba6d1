"""Finds where an output has become one passage over and over."""

MIN_TOKENS = 2048
# More than a turn's 32 calls, even if they are all alike.
MIN_REPEATS = 40
_EVERY = 128
_GLANCE = 32


def loop_end(output: list[int], checked: int) -> int | None:
    """The length, past `checked`, at which `output` is first seen to loop.

    It looks at fixed lengths, so the answer does not depend on how many tokens a pass gave.
    """
    first = max(MIN_TOKENS, (checked // _EVERY + 1) * _EVERY)
    return next((end for end in range(first, len(output) + 1, _EVERY) if _loops(output, end)), None)


def _loops(output: list[int], end: int) -> bool:
    def repeats(period: int, count: int) -> bool:
        return output[end - count : end] == output[end - count - period : end - period]

    return any(
        repeats(period, _GLANCE) and repeats(period, max(MIN_TOKENS, MIN_REPEATS * period) - period)
        for period in range(1, end // MIN_REPEATS + 1)
    )

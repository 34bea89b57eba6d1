"""Detects an output that repeats one passage without end."""

MIN_TOKENS = 2048
MIN_TOKENS_OF_TEXT = 512
"""Arguments may hold long runs of one value, which plain text seldom does."""
# Above a turn's limit of 32 calls, so that identical calls are not taken for a loop.
MIN_REPEATS = 40
_CHECK_EVERY = 128
_QUICK_CHECK = 32


def loop_end(output: list[int], checked: int, least: int = MIN_TOKENS) -> int | None:
    """The length, past `checked`, at which `output` is first seen to loop.

    It looks at fixed lengths, so the answer does not depend on how many tokens a pass gave.
    """
    first = max(least, (checked // _CHECK_EVERY + 1) * _CHECK_EVERY)
    ends = range(first, len(output) + 1, _CHECK_EVERY)
    return next((end for end in ends if _loops(output, end, least)), None)


def _loops(output: list[int], end: int, least: int) -> bool:
    def repeats(period: int, count: int) -> bool:
        return output[end - count : end] == output[end - count - period : end - period]

    return any(
        repeats(period, _QUICK_CHECK) and repeats(period, max(least, MIN_REPEATS * period) - period)
        for period in range(1, end // MIN_REPEATS + 1)
    )

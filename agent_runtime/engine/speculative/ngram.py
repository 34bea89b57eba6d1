"""Forecasts by finding the end of the output earlier in the context."""

from collections.abc import Iterator

from agent_runtime.engine.request import Continuation

# How likely the next token is to repeat, by the number of bytes that match.
_CHANCES = {48: 0.9, 24: 0.8, 16: 0.65, 10: 0.5, 6: 0.3, 4: 0.15}
_AHEAD = 24


def ngram_lookup(prompt: bytes, output: bytes, *, rivalled: bool) -> Iterator[Continuation]:
    """The longest match, the latest first. Bytes match where tokens would not, as after a quote.

    A match is less to be trusted where it is `rivalled` by a forecast that knows the format.
    """
    found = None
    for length in reversed(_CHANCES):
        if length > len(output):
            break
        ending = output[-length:]
        source, at = output, output.rfind(ending, 0, -1)
        if at < 0:
            source, at = prompt, prompt.rfind(ending, 0, -1)
        if at < 0:
            break
        text, chance = source[at + length : at + length + _AHEAD], _CHANCES[length]
        found = Continuation(text, (length, rivalled), chance / 2 if rivalled else chance)
    if found:
        yield found

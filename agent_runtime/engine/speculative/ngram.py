"""Prompt lookup: proposes what followed the output's last bytes earlier in the context."""

from collections.abc import Iterator

from agent_runtime.engine.request import Continuation

# How likely the next token is to repeat, by the number of bytes that match.
_CHANCES = {48: 0.9, 24: 0.8, 16: 0.65, 10: 0.5, 6: 0.3, 4: 0.15}
_AHEAD = 24


def ngram_lookup(prompt: bytes, output: bytes, *, rivalled: bool) -> Iterator[Continuation]:
    """Continue the longest, latest match. Bytes can match where tokens do not, as after a quote.

    Its chance is halved if `rivalled`: if a proposer that knows the call format also has a guess.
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

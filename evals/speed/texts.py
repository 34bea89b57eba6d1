"""Inputs for the benchmarks."""

import random

from agent_runtime.models.local.model import LocalModel

CITIES = (  # noqa: SIM905
    "Oslo, Lima, Paris, Tokyo, Cairo, Sydney, Berlin, Madrid, Rome, Nairobi, Dublin, Vienna, "
    "Seoul, Bangkok, Toronto, Lisbon, Athens, Warsaw, Prague, Helsinki, Jakarta, Manila, "
    "Santiago, Bogota, Lagos, Istanbul, Mumbai, Hanoi, Chicago, Buenos Aires, Cape Town, Zurich"
).split(", ")
TOPICS = ["the history of lighthouses", "how vaccines work", "why cities grow"]


def document(model: LocalModel, tokens: int, seed: int) -> str:
    """A shipping log of `tokens` tokens. Each seed starts differently."""
    rng = random.Random(seed)
    lines = (
        f"{rng.randrange(10**4)} crates left {rng.choice(CITIES)} for {rng.choice(CITIES)} by rail."
        for _ in range(tokens // 8)
    )
    tokenizer = model.tokenizer
    return tokenizer.ll_tokenizer.decode_str(tokenizer.encode("\n".join(lines))[:tokens])

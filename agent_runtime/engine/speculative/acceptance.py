"""How often each kind of draft token is accepted."""

from collections.abc import Hashable
from dataclasses import dataclass

_PRIOR_WEIGHT = 8
_MEMORY = 0.99


@dataclass(frozen=True)
class DraftToken:
    """A guessed token, its kind of source, and its prior chance of being accepted."""

    token: int
    kind: Hashable
    prior: float


class AcceptanceStats:
    """Estimates acceptance rates by kind: a decaying average that starts at the prior."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[float, float]] = {}

    def of(self, kind: Hashable, prior: float) -> float:
        right, tried = self._counts.get(kind, (0.0, 0.0))
        return (right + _PRIOR_WEIGHT * prior) / (tried + _PRIOR_WEIGHT)

    def record(self, kind: Hashable, was_right: bool) -> None:
        right, tried = self._counts.get(kind, (0.0, 0.0))
        self._counts[kind] = (right * _MEMORY + was_right, tried * _MEMORY + 1)

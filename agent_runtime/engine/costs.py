"""What a forward pass costs on this machine, measured as it runs."""

from dataclasses import dataclass

_LARGE_PASS = 32
_LEARNING_RATE = 0.25
_OVERRUN_MEMORY = 0.99


@dataclass
class CostModel:
    """A pass takes `fixed` seconds, to read the weights, and `per_row` more for each token."""

    fixed: float
    per_row: float
    overrun: float = 0.0
    """The most by which a recent pass took longer than expected, as when it needed a new page."""

    def seconds(self, rows: float) -> float:
        return self.fixed + rows * self.per_row

    def rows_within(self, seconds: float) -> float:
        return (seconds - self.fixed) / self.per_row

    def observe(self, rows: float, seconds: float) -> None:
        self.overrun = max(self.overrun * _OVERRUN_MEMORY, seconds - self.seconds(rows))
        # Large passes tell of one term and small ones of the other. A stall counts only so far.
        seconds = min(seconds, 2 * self.seconds(rows))
        if rows >= _LARGE_PASS:
            seen = max(seconds - self.fixed, seconds / 20) / rows
            self.per_row += _LEARNING_RATE * (seen - self.per_row)
        else:
            seen = max(seconds - rows * self.per_row, seconds / 20)
            self.fixed += _LEARNING_RATE * (seen - self.fixed)

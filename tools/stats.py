"""Statistics and probability, to 10 significant digits."""

import math
import statistics


def _tidy(value: float) -> float:
    return float(f"{value:.10g}")


def total(numbers: list[float]) -> float:
    """The sum of a list of numbers."""
    return float(f"{math.fsum(numbers):.15g}")  # A total of money needs its last cent.


def mean(numbers: list[float]) -> float:
    """The average of numbers."""
    return _tidy(statistics.fmean(numbers))


def weighted_mean(numbers: list[float], weights: list[float]) -> float:
    """The weighted average of numbers."""
    return _tidy(statistics.fmean(numbers, weights))


def geometric_mean(numbers: list[float]) -> float:
    """The geometric mean of positive numbers."""
    return _tidy(statistics.geometric_mean(numbers))


def median(numbers: list[float]) -> float:
    """The median of numbers."""
    return percentile(numbers, 50)


def mode(numbers: list[float]) -> list[float]:
    """The most frequent numbers in a list."""
    return statistics.multimode(numbers)


def variance(numbers: list[float], sample: bool = True) -> float:
    """The variance of a sample or a whole population."""
    return _tidy(statistics.variance(numbers) if sample else statistics.pvariance(numbers))


def standard_deviation(numbers: list[float], sample: bool = True) -> float:
    """The standard deviation of a sample or a whole population."""
    return _tidy(statistics.stdev(numbers) if sample else statistics.pstdev(numbers))


def percentile(numbers: list[float], percent: float) -> float:
    """A percentile (0-100) of numbers."""
    if not numbers or not 0 <= percent <= 100:
        raise ValueError("give at least one number, and a percent between 0 and 100")
    ordered = sorted(numbers)
    rank = (len(ordered) - 1) * percent / 100
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return _tidy(low + (high - low) * (rank % 1))


def min_max(numbers: list[float]) -> dict[str, float]:
    """The smallest and largest of numbers."""
    if not numbers:
        raise ValueError("give at least one number")
    return {"min": min(numbers), "max": max(numbers)}


def sort_numbers(numbers: list[float], descending: bool = False) -> list[float]:
    """Sort numbers."""
    return sorted(numbers, reverse=descending)


def correlation(x: list[float], y: list[float]) -> float:
    """The Pearson correlation of two lists."""
    return _tidy(statistics.correlation(x, y))


def linear_regression(x: list[float], y: list[float]) -> dict[str, float]:
    """The slope and intercept of the best-fit line."""
    slope, intercept = statistics.linear_regression(x, y)
    return {"slope": _tidy(slope), "intercept": _tidy(intercept)}


def z_score(value: float, mean: float, deviation: float) -> float:
    """How many standard deviations a value is from the mean."""
    return _tidy(statistics.NormalDist(mean, deviation).zscore(value))


def normal_probability(value: float, mean: float = 0, deviation: float = 1) -> float:
    """The chance that a normal distribution falls below a value."""
    return _tidy(statistics.NormalDist(mean, deviation).cdf(value))


def binomial_probability(trials: int, successes: int, chance: float) -> float:
    """The probability of exactly so many successes. chance is 0 to 1."""
    if not (0 <= successes <= trials <= 1000 and 0 <= chance <= 1):
        raise ValueError("needs 0 <= successes <= trials <= 1000, and chance between 0 and 1")
    ways = math.comb(trials, successes)
    return _tidy(ways * chance**successes * (1 - chance) ** (trials - successes))

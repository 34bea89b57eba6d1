"""Whole numbers: primes, counting and notations. Results are exact."""

import math
import string

_FACTOR_LIMIT = 10**12  # Trial division then takes at most a million steps.
_DIGITS = string.digits + string.ascii_lowercase
_NUMERALS = {
    **{"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40},
    **{"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1},
}
_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = {"trillion": 10**12, "billion": 10**9, "million": 10**6, "thousand": 1000, "hundred": 100}


def _within(low: int, high: int, **values: int) -> None:
    for name, value in values.items():
        if not low <= value <= high:
            raise ValueError(f"{name} must be between {low} and {high}")


def is_prime(number: int) -> bool:
    """Whether a number is prime."""
    return number > 1 and prime_factors(number) == [number]


def prime_factors(number: int) -> list[int]:
    """The prime factors of a number."""
    _within(1, _FACTOR_LIMIT, number=number)
    factors = []
    divisor = 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1 if divisor == 2 else 2
        else:
            factors.append(divisor)
            number //= divisor
    return [*factors, number] if number > 1 else factors


def next_prime(number: int) -> int:
    """The first prime after a number."""
    _within(0, 10**10, number=number)
    number += 1
    while not is_prime(number):
        number += 1
    return number


def divisors(number: int) -> list[int]:
    """All the divisors of a number."""
    found = {1}
    for factor in prime_factors(number):
        found |= {divisor * factor for divisor in found}
    return sorted(found)


def gcd(a: int, b: int) -> int:
    """The greatest common divisor of two numbers."""
    return math.gcd(a, b)


def lcm(a: int, b: int) -> int:
    """The least common multiple of two numbers."""
    _within(-(10**100), 10**100, a=a, b=b)
    return math.lcm(a, b)


def factorial(n: int) -> int:
    """The factorial n!."""
    _within(0, 1000, n=n)
    return math.factorial(n)


def fibonacci(n: int) -> int:
    """The nth Fibonacci number."""
    _within(0, 10_000, n=n)
    current, following = 0, 1
    for _ in range(n):
        current, following = following, current + following
    return current


def combinations(n: int, k: int) -> int:
    """Ways to choose k of n items, in any order."""
    _within(0, 10_000, n=n, k=k)
    return math.comb(n, k)


def permutations(n: int, k: int) -> int:
    """Ways to arrange k of n items in order."""
    _within(0, 1000, n=n, k=k)
    return math.perm(n, k)


def modular_power(base: int, exponent: int, modulus: int) -> int:
    """base^exponent mod modulus. Exponent -1 gives the inverse."""
    _within(-(10**100), 10**100, base=base, exponent=exponent, modulus=modulus)
    return pow(base, exponent, modulus)


def convert_base(number: str, from_base: int, to_base: int) -> str:
    """Convert a number between bases, such as binary (2), decimal (10) or hex (16)."""
    _within(2, 36, from_base=from_base, to_base=to_base)
    _within(1, 1000, digits=len(number))
    value = int(number, from_base)
    left, digits = abs(value), ""
    while left:
        left, digit = divmod(left, to_base)
        digits = _DIGITS[digit] + digits
    return "-" * (value < 0) + (digits or "0")


def to_roman(number: int) -> str:
    """Write a number in Roman numerals."""
    _within(1, 3999, number=number)
    numeral = ""
    for symbol, value in _NUMERALS.items():
        count, number = divmod(number, value)
        numeral += symbol * count
    return numeral


def from_roman(numeral: str) -> int:
    """The value of a Roman numeral."""
    numeral = left = numeral.strip().upper()
    total = 0
    for symbol, value in _NUMERALS.items():
        while left.startswith(symbol) and total < 4000:
            total, left = total + value, left.removeprefix(symbol)
    if not 0 < total < 4000 or to_roman(total) != numeral:
        raise ValueError(f"{numeral!r} is not a Roman numeral")
    return total


def number_to_words(number: int) -> str:
    """Spell a number in English words."""
    _within(1 - 10**15, 10**15 - 1, number=number)
    if number < 0:
        return f"minus {number_to_words(-number)}"
    for word, size in _SCALES.items():
        count, rest = divmod(number, size)
        if count:
            return (
                f"{number_to_words(count)} {word} {number_to_words(rest) if rest else ''}".strip()
            )
    if number < 20:
        return _SMALL[number]
    tens, ones = divmod(number, 10)
    return _TENS[tens - 2] + (f"-{_SMALL[ones]}" if ones else "")

"""Arithmetic and algebra on real numbers, to 12 significant digits."""

import ast
import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Literal

# Floats only: they overflow at once, where integers would grow without limit.
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "abs": abs,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan")},
}


def _tidy(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError("the result is too large")
    # Whole numbers that a float holds exactly keep every digit.
    return int(value) if value % 1 == 0 and abs(value) < 2**53 else float(f"{value:.12g}")


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id="pi" | "e" as name):
            return math.pi if name == "pi" else math.e
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate(argument))
    raise ValueError(f"use only numbers, + - * / % ^, pi, e and {', '.join(_FUNCTIONS)}")


def calculate(expression: str) -> float:
    """Calculate an arithmetic expression, such as (2 + 3) * 4 / 5."""
    if len(expression) > 300:
        raise ValueError("expression must be at most 300 characters")
    try:
        tree = ast.parse(expression.strip().replace("^", "**"), mode="eval")
    except SyntaxError:
        raise ValueError(f"{expression!r} is not an arithmetic expression") from None
    return _tidy(_evaluate(tree.body))


def square_root(number: float) -> float:
    """The square root of a number."""
    return nth_root(number, 2)


def nth_root(number: float, n: int) -> float:
    """The nth root of a number. n=3 is the cube root."""
    if n < 1 or (number < 0 and n % 2 == 0):
        raise ValueError("n must be positive, and odd for a negative number")
    return _tidy(math.copysign(math.pow(abs(number), 1 / n), number))


def power(base: float, exponent: float) -> float:
    """Raise a number to a power."""
    return _tidy(math.pow(base, exponent))


def logarithm(number: float, base: float = 10) -> float:
    """The logarithm of a number."""
    if number <= 0 or base <= 0 or base == 1:
        raise ValueError("number and base must be positive, and base cannot be 1")
    return _tidy(math.log(number, base))


def trigonometry(function: Literal["sin", "cos", "tan"], degrees: float) -> float:
    """The sine, cosine or tangent of an angle."""
    if function == "tan" and degrees % 180 == 90:
        raise ValueError("the tangent of this angle is undefined")
    return _tidy(round(_FUNCTIONS[function](math.radians(degrees % 360)), 14))


def round_number(number: float, decimals: int = 0) -> float:
    """Round a number to some decimal places."""
    if abs(decimals) > 15:
        raise ValueError("decimals must be between -15 and 15")
    step = Decimal(1).scaleb(-decimals)
    return float(Decimal(str(number)).quantize(step, ROUND_HALF_UP, Context(prec=400)))


def percent_of(percent: float, number: float) -> float:
    """A percentage of a number."""
    return _tidy(percent * number / 100)


def percent_change(old: float, new: float) -> float:
    """The percent increase or decrease from old to new."""
    if not old:
        raise ValueError("old cannot be 0")
    return _tidy((new - old) / abs(old) * 100)


def simplify_fraction(numerator: int, denominator: int) -> str:
    """Reduce a fraction to its lowest terms."""
    if not denominator:
        raise ValueError("denominator cannot be 0")
    return str(Fraction(numerator, denominator))


def decimal_to_fraction(number: float) -> str:
    """The nearest simple fraction to a decimal number."""
    return str(Fraction(number).limit_denominator(1_000_000))


def solve_quadratic(a: float, b: float, c: float) -> list[float]:
    """The real roots of a*x^2 + b*x + c = 0."""
    if not a:
        raise ValueError("a cannot be 0")
    discriminant = b * b - 4 * a * c
    if discriminant < 0:
        return []
    # The school formula loses the small root to cancellation.
    q = -(b + math.copysign(math.sqrt(discriminant), b)) / 2
    return sorted({_tidy(q / a), _tidy(c / q)}) if q else [0]


def solve_linear_system(matrix: list[list[float]], constants: list[float]) -> list[float]:
    """Solve simultaneous linear equations: matrix * x = constants."""
    if len(constants) != len(matrix):
        raise ValueError("give one constant for each row")
    whole = _determinant(matrix)
    if not whole:
        raise ValueError("the equations have no single solution")
    rows = list(zip(matrix, constants, strict=True))
    return [
        _tidy(float(_determinant([[*row[:i], c, *row[i + 1 :]] for row, c in rows]) / whole))
        for i in range(len(rows))
    ]


def determinant(matrix: list[list[float]]) -> float:
    """The determinant of a square matrix."""
    return _tidy(float(_determinant(matrix)))


def _determinant(matrix: list[list[float]]) -> Fraction:
    if not 1 <= len(matrix) <= 8 or any(len(row) != len(matrix) for row in matrix):
        raise ValueError("matrix must be square, with 1 to 8 rows")
    # Exact, so that a singular matrix gives 0 and not a rounding error.
    rows = [[Fraction(str(float(x))) for x in row] for row in matrix]
    result = Fraction(1)
    while rows:
        index = next((i for i, row in enumerate(rows) if row[0]), None)
        if index is None:
            return Fraction(0)
        pivot = rows.pop(index)
        result *= pivot[0] * (-1) ** index
        rows = [[r[i] - r[0] / pivot[0] * pivot[i] for i in range(1, len(r))] for r in rows]
    return result


def dot_product(a: list[float], b: list[float]) -> float:
    """The dot product of two vectors."""
    if len(a) != len(b):
        raise ValueError("a and b must be the same length")
    return _tidy(math.fsum(map(operator.mul, a, b)))

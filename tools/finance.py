"""Everyday money sums. Rates are in percent, and amounts are rounded to cents."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal


def _cents(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError("the result is too large")
    # round() would send 2.675 down, because of how floats store it.
    exact = Decimal(f"{value:.15g}")
    return float(exact.quantize(Decimal("0.01"), ROUND_HALF_UP, Context(prec=400)))


def _positive(**values: float) -> None:
    for name, value in values.items():
        if value <= 0:
            raise ValueError(f"{name} must be positive")


def _growth(percent: float, periods: float) -> float:
    if percent <= -100:
        raise ValueError("percent must be above -100")
    return math.pow(1 + percent / 100, periods)


def _annuity(percent: float, months: float) -> float:
    """What 1 paid at the end of each month grows to."""
    return (_growth(percent / 12, months) - 1) / (percent / 1200) if percent else months


def simple_interest(principal: float, percent: float, years: float) -> float:
    """The simple interest earned at a yearly rate."""
    return _cents(principal * percent / 100 * years)


def compound_interest(
    principal: float, percent: float, years: float, times_per_year: int = 1
) -> float:
    """The final balance with compound interest at a yearly rate."""
    _positive(times_per_year=times_per_year)
    return _cents(principal * _growth(percent / times_per_year, years * times_per_year))


def loan_payment(principal: float, percent: float, years: float) -> float:
    """The monthly payment on a loan or mortgage at a yearly rate."""
    _positive(years=years)
    return _cents(principal * _growth(percent / 12, years * 12) / _annuity(percent, years * 12))


def savings_balance(monthly: float, percent: float, years: float) -> float:
    """What monthly deposits grow to at a yearly rate."""
    _positive(years=years)
    return _cents(monthly * _annuity(percent, years * 12))


def present_value(amount: float, percent: float, years: float) -> float:
    """What a future amount is worth today."""
    return _cents(amount * _growth(percent, -years))


def net_present_value(cash_flows: list[float], percent: float) -> float:
    """The NPV of yearly cash flows, the first one today."""
    return _cents(math.fsum(flow * _growth(percent, -year) for year, flow in enumerate(cash_flows)))


def annual_growth_rate(start: float, end: float, years: float) -> float:
    """The compound annual growth rate (CAGR), in percent."""
    _positive(start=start, end=end, years=years)
    return round((math.pow(end / start, 1 / years) - 1) * 100, 4)


def effective_rate(percent: float, times_per_year: int) -> float:
    """The effective yearly rate (APY) of a nominal rate."""
    _positive(times_per_year=times_per_year)
    return round((_growth(percent / times_per_year, times_per_year) - 1) * 100, 4)


def discounted_price(price: float, percent: float) -> float:
    """A price after a discount."""
    return _cents(price * (100 - percent) / 100)


def add_tax(price: float, percent: float) -> float:
    """A price with sales tax or VAT added."""
    return _cents(price * _growth(percent, 1))


def remove_tax(price: float, percent: float) -> float:
    """The net price, from one that includes tax."""
    return _cents(price / _growth(percent, 1))


def split_bill(bill: float, people: int, tip_percent: float = 0) -> float:
    """What each person pays of a bill, with tip."""
    _positive(people=people)
    return _cents(bill * _growth(tip_percent, 1) / people)


def profit_margin(revenue: float, cost: float) -> float:
    """The profit margin, in percent."""
    _positive(revenue=revenue)
    return round((revenue - cost) / revenue * 100, 4)


def break_even_units(fixed_cost: float, price: float, unit_cost: float) -> int:
    """How many units must sell to break even."""
    if price <= unit_cost:
        raise ValueError("price must be above unit_cost")
    return math.ceil(round(fixed_cost / (price - unit_cost), 6))

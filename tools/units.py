"""Unit conversions, to 10 significant digits. Gallons, cups and spoons are US ones."""

import math
from collections.abc import Mapping
from typing import Literal

Length = Literal["mm", "cm", "m", "km", "inch", "foot", "yard", "mile", "nautical_mile"]
Mass = Literal["mg", "g", "kg", "tonne", "ounce", "pound", "stone"]
Volume = Literal["ml", "liter", "m3", "tsp", "tbsp", "fl_oz", "cup", "pint", "quart", "gallon"]
Area = Literal["cm2", "m2", "km2", "hectare", "sq_inch", "sq_foot", "sq_mile", "acre"]
Speed = Literal["m/s", "km/h", "mph", "knot"]
Duration = Literal["ms", "second", "minute", "hour", "day", "week"]
DataSize = Literal["bit", "byte", "KB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB"]
Energy = Literal["J", "kJ", "cal", "kcal", "Wh", "kWh", "BTU"]
Power = Literal["W", "kW", "MW", "hp"]
Pressure = Literal["Pa", "hPa", "kPa", "bar", "atm", "psi", "mmHg"]
Force = Literal["N", "kN", "kgf", "lbf"]
Angle = Literal["degree", "radian", "turn"]
Temperature = Literal["celsius", "fahrenheit", "kelvin"]
Economy = Literal["mpg", "km/l", "l/100km"]

_INCH = 0.0254
_MILE = 1609.344
_POUND = 0.45359237
_GALLON = 3.785411784
_GRAVITY = 9.80665


def _tidy(value: float) -> float:
    return float(f"{value:.10g}")


def _convert(value: float, source: str, target: str, sizes: Mapping[str, float]) -> float:
    return _tidy(value * sizes[source] / sizes[target])


def convert_length(value: float, from_unit: Length, to_unit: Length) -> float:
    """Convert a length or distance."""
    metric = {"mm": 0.001, "cm": 0.01, "m": 1, "km": 1000, "nautical_mile": 1852}
    imperial = {"inch": _INCH, "foot": 12 * _INCH, "yard": 36 * _INCH, "mile": _MILE}
    return _convert(value, from_unit, to_unit, metric | imperial)


def convert_weight(value: float, from_unit: Mass, to_unit: Mass) -> float:
    """Convert a weight or mass."""
    metric = {"mg": 1e-6, "g": 0.001, "kg": 1, "tonne": 1000}
    imperial = {"ounce": _POUND / 16, "pound": _POUND, "stone": 14 * _POUND}
    return _convert(value, from_unit, to_unit, metric | imperial)


def convert_volume(value: float, from_unit: Volume, to_unit: Volume) -> float:
    """Convert a volume, metric or US."""
    per_gallon = {"tsp": 768, "tbsp": 256, "fl_oz": 128, "cup": 16, "pint": 8, "quart": 4}
    us = {unit: _GALLON / count for unit, count in per_gallon.items()} | {"gallon": _GALLON}
    return _convert(value, from_unit, to_unit, {"ml": 0.001, "liter": 1, "m3": 1000} | us)


def convert_area(value: float, from_unit: Area, to_unit: Area) -> float:
    """Convert an area."""
    metric = {"cm2": 1e-4, "m2": 1, "km2": 1e6, "hectare": 1e4}
    small = {"sq_inch": _INCH**2, "sq_foot": (12 * _INCH) ** 2}
    large = {"sq_mile": _MILE**2, "acre": _MILE**2 / 640}
    return _convert(value, from_unit, to_unit, metric | small | large)


def convert_speed(value: float, from_unit: Speed, to_unit: Speed) -> float:
    """Convert a speed."""
    return _convert(
        value, from_unit, to_unit, {"m/s": 3600, "km/h": 1000, "mph": _MILE, "knot": 1852}
    )


def convert_duration(value: float, from_unit: Duration, to_unit: Duration) -> float:
    """Convert a duration, such as hours to minutes."""
    sizes = {"ms": 0.001, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
    return _convert(value, from_unit, to_unit, sizes)


def convert_data_size(value: float, from_unit: DataSize, to_unit: DataSize) -> float:
    """Convert a file or memory size."""
    sizes = {"bit": 0.125, "byte": 1}
    for power, prefix in enumerate("KMGT", 1):
        sizes |= {f"{prefix}B": 1000**power, f"{prefix}iB": 1024**power}
    return _convert(value, from_unit, to_unit, sizes)


def convert_energy(value: float, from_unit: Energy, to_unit: Energy) -> float:
    """Convert energy, such as calories to joules."""
    sizes = {"J": 1, "kJ": 1000, "cal": 4.184, "kcal": 4184, "Wh": 3600, "kWh": 3.6e6}
    return _convert(value, from_unit, to_unit, sizes | {"BTU": 1055.05585262})


def convert_power(value: float, from_unit: Power, to_unit: Power) -> float:
    """Convert power, such as horsepower to watts."""
    horsepower = 550 * 12 * _INCH * _POUND * _GRAVITY
    return _convert(value, from_unit, to_unit, {"W": 1, "kW": 1e3, "MW": 1e6, "hp": horsepower})


def convert_pressure(value: float, from_unit: Pressure, to_unit: Pressure) -> float:
    """Convert a pressure."""
    sizes = {"Pa": 1, "hPa": 100, "kPa": 1000, "bar": 1e5, "atm": 101325, "mmHg": 133.322387415}
    return _convert(value, from_unit, to_unit, sizes | {"psi": _POUND * _GRAVITY / _INCH**2})


def convert_force(value: float, from_unit: Force, to_unit: Force) -> float:
    """Convert a force, such as newtons to pounds-force."""
    sizes = {"N": 1, "kN": 1000, "kgf": _GRAVITY, "lbf": _POUND * _GRAVITY}
    return _convert(value, from_unit, to_unit, sizes)


def convert_angle(value: float, from_unit: Angle, to_unit: Angle) -> float:
    """Convert an angle."""
    return _convert(value, from_unit, to_unit, {"degree": 1, "radian": 180 / math.pi, "turn": 360})


def convert_temperature(value: float, from_unit: Temperature, to_unit: Temperature) -> float:
    """Convert a temperature."""
    degree = {"celsius": 1, "fahrenheit": 5 / 9, "kelvin": 1}
    freezing = {"celsius": 0, "fahrenheit": 32, "kelvin": 273.15}
    celsius = (value - freezing[from_unit]) * degree[from_unit]
    return _tidy(round(celsius / degree[to_unit] + freezing[to_unit], 10))


def convert_fuel_economy(value: float, from_unit: Economy, to_unit: Economy) -> float:
    """Convert a car's fuel consumption."""
    if value <= 0:
        raise ValueError("value must be positive")
    mpg = _MILE / 1000 / _GALLON
    km_per_liter = {"mpg": value * mpg, "km/l": value, "l/100km": 100 / value}[from_unit]
    results = {"mpg": km_per_liter / mpg, "km/l": km_per_liter, "l/100km": 100 / km_per_liter}
    return _tidy(results[to_unit])

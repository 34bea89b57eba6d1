"""Shapes and distances, to 10 significant digits."""

import math

_EARTH_RADIUS_KM = 6371.0088


def _tidy(value: float) -> float:
    return float(f"{value:.10g}")


def _lengths(*lengths: float) -> None:
    if min(lengths) < 0:
        raise ValueError("lengths cannot be negative")


def circle_area(radius: float) -> float:
    """The area of a circle."""
    _lengths(radius)
    return _tidy(math.pi * radius**2)


def circle_circumference(radius: float) -> float:
    """The circumference of a circle."""
    _lengths(radius)
    return _tidy(math.tau * radius)


def rectangle_area(width: float, height: float) -> float:
    """The area of a rectangle."""
    _lengths(width, height)
    return _tidy(width * height)


def triangle_area(base: float, height: float) -> float:
    """The area of a triangle."""
    _lengths(base, height)
    return _tidy(base * height / 2)


def triangle_angles(a: float, b: float, c: float) -> list[float]:
    """The angles in degrees opposite a triangle's three sides."""
    if 2 * max(a, b, c) >= a + b + c:
        raise ValueError("these sides do not make a triangle")
    cosines = [
        (y * y + z * z - x * x) / (2 * y * z) for x, y, z in ((a, b, c), (b, c, a), (c, a, b))
    ]
    return [_tidy(math.degrees(math.acos(cosine))) for cosine in cosines]


def trapezoid_area(top: float, bottom: float, height: float) -> float:
    """The area of a trapezoid."""
    _lengths(top, bottom, height)
    return _tidy((top + bottom) * height / 2)


def polygon_area(sides: int, length: float) -> float:
    """The area of a regular polygon, such as a hexagon."""
    _lengths(length)
    if sides < 3:
        raise ValueError("sides must be at least 3")
    return _tidy(sides * length**2 / (4 * math.tan(math.pi / sides)))


def hypotenuse(a: float, b: float) -> float:
    """The hypotenuse of a right triangle."""
    _lengths(a, b)
    return _tidy(math.hypot(a, b))


def sphere_volume(radius: float) -> float:
    """The volume of a sphere."""
    _lengths(radius)
    return _tidy(4 / 3 * math.pi * radius**3)


def sphere_surface(radius: float) -> float:
    """The surface area of a sphere."""
    return circle_area(2 * radius)


def cylinder_volume(radius: float, height: float) -> float:
    """The volume of a cylinder."""
    _lengths(radius, height)
    return _tidy(math.pi * radius**2 * height)


def cone_volume(radius: float, height: float) -> float:
    """The volume of a cone."""
    return cylinder_volume(radius, height / 3)


def box_volume(length: float, width: float, height: float) -> float:
    """The volume of a box."""
    _lengths(length, width, height)
    return _tidy(length * width * height)


def point_distance(a: list[float], b: list[float]) -> float:
    """The straight distance between two points, such as [0, 0] and [3, 4]."""
    return _tidy(math.dist(a, b))


def earth_distance(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Kilometers between two places, by latitude and longitude."""
    if max(abs(lat1), abs(lat2)) > 90:
        raise ValueError("latitudes must be between -90 and 90")
    first, second, apart = map(math.radians, (lat1, lat2, lon2 - lon1))
    across = math.cos(first) * math.cos(second) * math.sin(apart / 2) ** 2
    haversine = math.sin((second - first) / 2) ** 2 + across
    return round(2 * _EARTH_RADIUS_KM * math.asin(min(1, math.sqrt(haversine))), 1)

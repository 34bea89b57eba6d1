import datetime as dt
import inspect
import math
import runpy
import statistics
import typing
import uuid
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_runtime.tools.function import as_tool

FILES = sorted((Path(__file__).parents[2] / "tools").glob("*.py"))
FUNCTIONS = [
    value
    for path in FILES
    for name, value in runpy.run_path(str(path), run_name=path.stem).items()
    if inspect.isfunction(value) and value.__module__ == path.stem and not name.startswith("_")
]
TOOLS = {function.__name__: function for function in FUNCTIONS}
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def near(value):
    return pytest.approx(value, rel=1e-5)


# The name, the arguments, and last the right value.
RIGHT = [
    ("convert_length", 26.2, "mile", "km", 42.1648128),
    ("convert_length", 6, "foot", "cm", 182.88),
    ("convert_weight", 11, "stone", "pound", 154),
    ("convert_weight", 1, "kg", "ounce", near(35.27396)),
    ("convert_volume", 1, "cup", "ml", near(236.588)),
    ("convert_volume", 1, "tbsp", "tsp", 3),
    ("convert_area", 1, "acre", "sq_foot", 43560),
    ("convert_area", 1, "hectare", "acre", near(2.47105)),
    ("convert_speed", 10, "m/s", "km/h", 36),
    ("convert_speed", 1, "knot", "mph", near(1.15078)),
    ("convert_duration", 2, "week", "hour", 336),
    ("convert_data_size", 1, "GiB", "MB", 1073.741824),
    ("convert_energy", 1, "kWh", "BTU", near(3412.14)),
    ("convert_power", 1, "hp", "W", near(745.7)),
    ("convert_pressure", 1, "atm", "psi", near(14.6959)),
    ("convert_force", 1, "lbf", "N", near(4.44822)),
    ("convert_angle", 180, "degree", "radian", near(math.pi)),
    ("convert_temperature", 37, "celsius", "fahrenheit", 98.6),
    ("convert_temperature", -459.67, "fahrenheit", "kelvin", 0),
    ("convert_fuel_economy", 30, "mpg", "l/100km", near(7.84049)),
    ("day_of_week", "1969-07-20", "Sunday"),
    ("days_between", "2024-01-01", "2025-01-01", 366),
    ("add_days", "2024-03-01", -1, "2024-02-29"),
    ("add_months", "2023-12-31", 2, "2024-02-29"),
    ("business_days_between", "2024-03-01", "2024-03-11", 6),
    ("add_business_days", "2024-03-01", 1, "2024-03-04"),
    ("add_business_days", "2024-03-04", -1, "2024-03-01"),
    ("age_on_date", "2000-06-15", "2024-06-14", 23),
    ("is_leap_year", 1900, False),
    ("days_in_month", 2000, 2, 29),
    ("week_number", "2021-01-03", 53),
    ("day_of_year", "2024-12-31", 366),
    ("easter_date", 2024, "2024-03-31"),
    ("easter_date", 1981, "1981-04-19"),
    ("easter_date", 1954, "1954-04-18"),
    ("easter_date", 2038, "2038-04-25"),
    ("timestamp_to_date", 10**9, "2001-09-09T01:46:40+00:00"),
    ("date_to_timestamp", "2001-09-09T03:46:40+02:00", 10**9),
    ("date_to_timestamp", "1970-01-02", 86400),
    ("minutes_between", "23:30", "1:15", 105),
    ("add_minutes", "23:30", 45, "00:15"),
    ("calculate", "(2 + 3) * 4 ^ 2 - sqrt(16) / -2", 82),
    ("calculate", "0.1 + 0.2", 0.3),
    ("calculate", "12345678 * 87654321", 1082152022374638),
    ("square_root", 144, 12),
    ("nth_root", -27, 3, -3),
    ("power", 2, 10, 1024),
    ("logarithm", 1000, 3),
    ("trigonometry", "sin", 30, 0.5),
    ("trigonometry", "cos", 90, 0),
    ("round_number", 2.675, 2, 2.68),
    ("round_number", 1250, -2, 1300),
    ("percent_of", 15, 80, 12),
    ("percent_change", 80, 60, -25),
    ("simplify_fraction", 18, -24, "-3/4"),
    ("decimal_to_fraction", 0.375, "3/8"),
    ("solve_quadratic", 1, -5, 6, [2, 3]),
    ("solve_quadratic", 1, 0, 1, []),
    ("solve_linear_system", [[0, 1], [2, 1]], [3, 7], [2, 3]),
    ("determinant", [[6, 1, 1], [4, -2, 5], [2, 8, 7]], -306),
    ("determinant", [[0.1, 0.2], [0.3, 0.6]], 0),
    ("dot_product", [1, 2, 3], [4, 5, 6], 32),
    ("is_prime", 999999999989, True),
    ("is_prime", 561, False),
    ("prime_factors", 360, [2, 2, 2, 3, 3, 5]),
    ("next_prime", 113, 127),
    ("divisors", 28, [1, 2, 4, 7, 14, 28]),
    ("gcd", 84, 36, 12),
    ("lcm", 4, 6, 12),
    ("factorial", 10, 3628800),
    ("fibonacci", 50, 12586269025),
    ("combinations", 52, 5, 2598960),
    ("permutations", 10, 3, 720),
    ("modular_power", 4, 13, 497, 445),
    ("convert_base", "-FF", 16, 2, "-11111111"),
    ("to_roman", 1994, "MCMXCIV"),
    ("from_roman", "mmxxiv", 2024),
    ("number_to_words", -1_000_342, "minus one million three hundred forty-two"),
    ("total", [123456789.01, 0.01], 123456789.02),
    ("mean", [1, 2, 6], 3),
    ("weighted_mean", [80, 90], [1, 3], 87.5),
    ("geometric_mean", [2, 8], 4),
    ("median", [7, 1, 3, 4], 3.5),
    ("mode", [1, 2, 2, 3, 3], [2, 3]),
    ("variance", [1, 2, 3, 4, 5], 2.5),
    ("standard_deviation", [2, 4, 4, 4, 5, 5, 7, 9], False, 2),
    ("percentile", [15, 20, 35, 40, 50], 40, 29),
    ("min_max", [3, -1, 2], {"min": -1, "max": 3}),
    ("sort_numbers", [2, 10, 1], True, [10, 2, 1]),
    ("correlation", [1, 2, 3], [1, 3, 2], 0.5),
    ("linear_regression", [0, 1, 2], [1, 3, 5], {"slope": 2, "intercept": 1}),
    ("z_score", 130, 100, 15, 2),
    ("normal_probability", 1.96, near(0.975)),
    ("binomial_probability", 10, 5, 0.5, 252 / 1024),
    ("simple_interest", 1000, 5, 3, 150),
    ("compound_interest", 1000, 5, 10, 1628.89),
    ("compound_interest", 1000, 5, 10, 12, 1647.01),
    ("loan_payment", 200_000, 6, 30, 1199.10),
    ("loan_payment", 1200, 0, 1, 100),
    ("savings_balance", 100, 6, 10, 16387.93),
    ("present_value", 1210, 10, 2, 1000),
    ("net_present_value", [-100, 110, 121], 10, 100),
    ("annual_growth_rate", 100, 121, 2, 10),
    ("effective_rate", 12, 12, 12.6825),
    ("discounted_price", 5.35, 50, 2.68),
    ("add_tax", 50, 19, 59.5),
    ("remove_tax", 119, 19, 100),
    ("split_bill", 100, 4, 20, 30),
    ("profit_margin", 200, 150, 25),
    ("break_even_units", 100, 0.3, 0.2, 1000),
    ("circle_area", 3, near(28.2743)),
    ("circle_circumference", 3, near(18.8496)),
    ("rectangle_area", 3, 4.5, 13.5),
    ("triangle_area", 3, 4, 6),
    ("triangle_angles", 3, 4, 5, near([36.8699, 53.1301, 90])),
    ("trapezoid_area", 3, 5, 4, 16),
    ("polygon_area", 6, 2, near(10.3923)),
    ("hypotenuse", 5, 12, 13),
    ("sphere_volume", 2, near(33.5103)),
    ("sphere_surface", 2, near(50.2655)),
    ("cylinder_volume", 2, 5, near(62.8319)),
    ("cone_volume", 2, 6, near(25.1327)),
    ("box_volume", 2, 3, 4, 24),
    ("point_distance", [1, 1, 1], [3, 4, 7], 7),
    ("earth_distance", 51.5074, -0.1278, 48.8566, 2.3522, 343.6),
    ("count_words", "It's a well-known fact - truly.", 5),
    ("count_characters", "naïve", 5),
    ("count_occurrences", "StRawberry", "r", 3),
    ("common_words", "The cat and the hat", 1, {"the": 2}),
    ("reverse_text", "stressed", "desserts"),
    ("change_case", "it's a cat", "title", "It's A Cat"),
    ("change_case", "userId value", "snake", "user_id_value"),
    ("change_case", "user_id", "camel", "userId"),
    ("change_case", "straße", "upper", "STRASSE"),
    ("remove_accents", "Crème 한글 が", "Creme 한글 が"),
    ("slugify", " Crème Brûlée: 2 ways! ", "creme-brulee-2-ways"),
    ("replace_text", "a-b-c", "-", "+", "a+b+c"),
    ("is_palindrome", "Never odd, or even.", True),
    ("is_anagram", "Dormitory", "dirty room", True),
    ("is_anagram", "aab", "abb", False),
    ("edit_distance", "kitten", "sitting", 3),
    ("sort_words", ["Zoo", "éclair", "apple"], ["apple", "éclair", "Zoo"]),
    ("remove_duplicates", ["b", "a", "b"], ["b", "a"]),
    ("extract_emails", "Write to a.b+c@example.org.", ["a.b+c@example.org"]),
    ("extract_urls", "See (https://example.org/a?b=1).", ["https://example.org/a?b=1"]),
    ("base64_encode", "foobar", "Zm9vYmFy"),
    ("base64_decode", "Zm9vYg", "foob"),
    ("hex_encode", "é", "c3a9"),
    ("hex_decode", "48 69", "Hi"),
    ("url_encode", "a b/é", "a%20b%2F%C3%A9"),
    ("url_decode", "a%20b", "a b"),
    ("html_escape", "<a&b>", "&lt;a&amp;b&gt;"),
    ("html_unescape", "caf&eacute;", "café"),
    ("hash_text", "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
    ("caesar_cipher", "Hello, z", 13, "Uryyb, m"),
    ("character_name", "€", "U+20AC EURO SIGN"),
    ("check_luhn", "7992 7398 713", True),
    ("check_luhn", "79927398714", False),
    ("check_isbn", "0-8044-2957-X", True),
    ("check_isbn", "978-0-306-40615-7", True),
    ("check_isbn", "978-0-306-40615-8", False),
    ("check_iban", "GB82 WEST 1234 5698 7654 32", True),
    ("check_iban", "GB83 WEST 1234 5698 7654 32", False),
    ("hex_to_rgb", "#f80", [255, 136, 0]),
    ("rgb_to_hex", 255, 136, 0, "#ff8800"),
    (
        "parse_url",
        "https://example.org:8/a?b=1#c",
        {
            "scheme": "https",
            "host": "example.org",
            "port": 8,
            "path": "/a",
            "query": {"b": ["1"]},
            "fragment": "c",
        },
    ),
    ("subnet_range", "192.0.2.9/28", {"first": "192.0.2.0", "last": "192.0.2.15", "addresses": 16}),
    ("ip_in_subnet", "192.0.2.16", "192.0.2.0/28", False),
    ("check_json", '{"a": [1]}', "valid"),
    ("check_json", "[NaN]", "invalid: NaN is not a JSON value"),
    ("csv_to_json", '\ufeffa,b\r\n1,"x,y"\r\n\r\n', [{"a": "1", "b": "x,y"}]),
]

# The name, the arguments, and last what the error says.
REFUSED = [
    ("calculate", "9^9^9^9", "range"),
    ("calculate", "open('x')", "use only"),
    ("calculate", "'a' * 10", "use only"),
    ("calculate", "1 << 99", "use only"),
    ("calculate", "1+" * 200 + "1", "300"),
    ("calculate", "1e308 * 10", "too large"),
    ("power", 10**9, 10**9, "range"),
    ("round_number", 1, 10**9, "15"),
    ("determinant", [[1] * 9] * 9, "8 rows"),
    ("solve_linear_system", [[1, 2], [2, 4]], [1, 2], "no single"),
    ("trigonometry", "tan", 270, "undefined"),
    ("factorial", 10**9, "1000"),
    ("fibonacci", 10**9, "10000"),
    ("combinations", 10**9, 10**8, "10000"),
    ("permutations", 10**9, 10**8, "1000"),
    ("is_prime", 2**89 - 1, "between"),
    ("next_prime", 10**30, "between"),
    ("modular_power", 2, 10**200, 7, "between"),
    ("convert_base", "5", 10, 1, "to_base"),
    ("from_roman", "IIII", "not a Roman"),
    ("binomial_probability", 10**9, 5, 0.5, "1000"),
    ("compound_interest", 1, 5, 10**9, "range"),
    ("add_business_days", "2024-01-01", 10**9, "10000"),
    ("day_of_week", "01/02/2024", "YYYY-MM-DD"),
    ("edit_distance", "a" * 1001, "b", "1000"),
    ("replace_text", "a" * 2000, "a", "b" * 2000, "1000000"),
    ("check_json", "[" * 100_000, "too deeply"),
    ("csv_to_json", "a,b\n1", "each row"),
    ("triangle_angles", 1, 1, 5, "triangle"),
    ("circle_area", -1, "negative"),
]


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case[0])
def test_right_value(case):
    name, *arguments, expected = case
    assert TOOLS[name](*arguments) == expected


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[0])
def test_refusal(case):
    name, *arguments, message = case
    with pytest.raises((ValueError, OverflowError), match=message):
        TOOLS[name](*arguments)


def test_uuids_are_random():
    first, second = TOOLS["new_uuid"](), TOOLS["new_uuid"]()
    assert first != second
    assert uuid.UUID(first).version == 4


def test_every_tool_is_distinct_briefly_described_and_tested():
    assert len(TOOLS) == len(FUNCTIONS) >= 100
    assert all(len(function.__doc__) <= 80 for function in FUNCTIONS)
    assert set(TOOLS) == {case[0] for case in RIGHT} | {"new_uuid"}


def test_every_function_becomes_a_tool():
    for name, function in TOOLS.items():
        tool = as_tool(function)
        assert (tool.name, tool.description) == (name, function.__doc__)
        assert list(tool.parameters["properties"]) == list(inspect.signature(function).parameters)


def values_of(hint):
    if typing.get_origin(hint) is list:
        return st.lists(values_of(typing.get_args(hint)[0]), max_size=4)
    whole = st.integers(-40, 40) | st.sampled_from([10**9, -(10**9), 10**400])
    return {
        int: whole,
        float: whole | st.floats(allow_nan=False, allow_infinity=False),
        str: st.sampled_from(["", "2024-02-29", "9999-12-31", "12:00", "1", "é", "a" * 50_000]),
        bool: st.booleans(),
    }.get(hint, st.sampled_from(typing.get_args(hint) or [None]))


@pytest.mark.parametrize("name", TOOLS)
@settings(quick, max_examples=12)
@given(data=st.data())
def test_any_arguments_give_a_bounded_value_or_a_plain_error(name, data):
    hints = typing.get_type_hints(TOOLS[name])
    del hints["return"]
    arguments = {key: data.draw(values_of(hint)) for key, hint in hints.items()}
    try:
        result = TOOLS[name](**arguments)
    except (ValueError, ArithmeticError):
        return
    assert len(str(result)) <= 1_000_000


@pytest.mark.parametrize("name", [n for n in TOOLS if n.startswith("convert_") and "base" not in n])
def test_every_pair_of_units_converts_there_and_back(name):
    convert = TOOLS[name]
    units = typing.get_args(typing.get_type_hints(convert)["to_unit"])
    for a in units:
        for b in units:
            assert convert(convert(7.5, a, b), b, a) == near(7.5)


@quick
@given(st.text())
def test_encodings_round_trip(text):
    for kind in ("base64", "hex", "url"):
        assert TOOLS[f"{kind}_decode"](TOOLS[f"{kind}_encode"](text)) == text


@quick
@given(st.integers(1, 3999), st.integers(2, 36))
def test_notations_and_factors_agree(number, base):
    assert TOOLS["from_roman"](TOOLS["to_roman"](number)) == number
    assert int(TOOLS["convert_base"](str(number), 10, base), base) == number
    assert TOOLS["divisors"](number) == [d for d in range(1, number + 1) if number % d == 0]


@quick
@given(st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)), st.integers(0, 400))
def test_business_days_agree(day, count):
    later = TOOLS["add_business_days"](str(day), count)
    assert TOOLS["business_days_between"](str(day), later) == count


@quick
@given(st.lists(st.integers(-1000, 1000), min_size=1))
def test_median_agrees_with_the_standard_library(numbers):
    assert TOOLS["median"](numbers) == statistics.median(numbers)

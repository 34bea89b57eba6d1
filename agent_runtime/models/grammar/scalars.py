"""Terminals, in Lark syntax, for the strings and numbers that a schema allows."""

import json
import math
import re
from fractions import Fraction
from typing import Any

from agent_runtime.messages import Schema

ANYTHING = "/(?s:.*)/"
_MAX_COUNTED = 256  # Counting further makes a terminal slow to compile.
# JSON Schema defines these classes as ASCII, which also compiles many times faster.
_ASCII = {r"\w": "[0-9A-Za-z_]", r"\d": "[0-9]"}
_DECIMALS = 20
_UNIT = 10**_DECIMALS


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(pattern: str) -> str:
    special = {"/": r"\/", "\n": r"\n", "\\\n": r"\n"}
    return "/" + re.sub(r"(?s)\\.|[/\n]", lambda m: special.get(m[0], m[0]), pattern) + "/"


def raw_string(schema: Schema) -> list[str]:
    """Terminals for a string written without quotes or escapes, strictest first."""
    least = min(int(schema.get("minLength", 0)), _MAX_COUNTED)
    most = schema.get("maxLength", math.inf)
    counts = f"{least},{int(most) if most <= _MAX_COUNTED else ''}"
    sized = [] if counts == "0," else [f"/(?s:.{{{counts}}})/"]
    matching = _anchored(schema.get("pattern", ""))
    return [" & ".join([*sized, matching]), *sized] if matching else sized


def _anchored(pattern: str) -> str | None:
    """A terminal for a pattern that starts with `^`, or None: others can be too costly."""
    pattern = re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), pattern)
    outer = re.sub(r"\\.|\[(\\.|[^]\\])*]", "_", pattern)
    while (flatter := re.sub(r"\([^()]*\)", "_", outer)) != outer:
        outer = flatter
    if "|" in outer or not outer.startswith("^"):
        return None
    return regex(pattern[1:-1] if outer.endswith("$") else f"{pattern[1:]}(?s:.*)")


def bounded_number(schema: Schema) -> str | None:
    """A terminal for a `number` with both bounds. llguidance's own allows endless decimals."""
    if schema.get("type") != "number" or schema.keys() & {"enum", "const", "multipleOf"}:
        return None
    lows = _bounds(schema.get("minimum"), schema.get("exclusiveMinimum"), math.inf)
    highs = _bounds(schema.get("maximum"), schema.get("exclusiveMaximum"), -math.inf)
    if not (lows and highs) or (low := math.ceil(max(lows))) > (high := math.floor(min(highs))):
        return None
    shape = rf"/-?(0|[1-9][0-9]*)(\.[0-9]{{1,{_DECIMALS}}})?/ & ~/-[0.]*/"
    return f"{shape} & ({_below(high + 1)}) & ~({_below(low)})"


def _bounds(inclusive: Any, exclusive: Any, inwards: float) -> list[Fraction]:
    """Inclusive bounds, in units of the last decimal."""
    inner = math.nextafter(exclusive, inwards) if type(exclusive) in (int, float) else None
    return [Fraction(repr(bound)) * _UNIT for bound in (inclusive, inner) if bound is not None]


def _below(units: int) -> str:
    """A terminal for the numbers below `units`, which counts in the last decimal place."""
    if units <= 0:
        return f'"-" (/[0-9.]+/ & ~({_below(1 - units)}))'
    whole, part = divmod(units, _UNIT)
    digits, size = f"{whole}.{part:0{_DECIMALS}}".rstrip("0").rstrip("."), len(str(whole))
    options = ["-[0-9.]*"]
    if size > 1:
        options.append(rf"[0-9]{{1,{size - 1}}}(\.[0-9]*)?")
    for at, digit in enumerate(digits):
        same = re.escape(digits[:at])
        if at >= size:
            options.append(same)
        if digit not in "0.":
            rest = rf"[0-9]{{{size - at - 1}}}(\.[0-9]*)?" if at < size else "[0-9]*"
            options.append(f"{same}[0-{int(digit) - 1}]{rest}")
    return f"/{'|'.join(options)}/"

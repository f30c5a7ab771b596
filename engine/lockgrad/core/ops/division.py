"""The expressions of `//` and `%`, with NumPy's values.

Hardware rounds a quotient toward zero, and its remainder has the dividend's sign. NumPy rounds down, and
its remainder has the divisor's sign. An integer divided by zero gives zero.
"""

from typing import Any


def floor_divide(math: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        divisor = _safe_divisor(math, b)
        quotient = math.quotient(a, divisor)
        rounded_down = math.where(_signs_differ(a - quotient * divisor, b), quotient - 1, quotient)
        return math.where(divisor == b, rounded_down, a * b)
    rest, plain = math.fmod(a, b), a / b
    quotient = (a - rest) / b
    quotient = math.where(_signs_differ(rest, b), quotient - 1, quotient)
    whole = math.floor(quotient)
    nearest = math.where(quotient - whole > 0.5, whole + 1, whole)  # The division may have fallen short.
    return math.where(b == 0, plain, math.where(nearest == 0, plain * 0, nearest))


def remainder(math: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        divisor = _safe_divisor(math, b)
        rest = a - math.quotient(a, divisor) * divisor
        return math.where(_signs_differ(rest, b), rest + b, rest)
    rest = math.fmod(a, b)
    size = math.absolute(math.where(_signs_differ(rest, b), rest + b, rest))
    return math.where(b < 0, -size, size)


def _safe_divisor(math: Any, b: Any) -> Any:
    """1 in place of 0 and -1. Dividing by zero, or the least integer by -1, stops native code."""
    return math.where((b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0, 1, b)


def _signs_differ(rest: Any, b: Any) -> Any:
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))

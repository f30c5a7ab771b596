"""The range of a plot's axis, and round values to mark on it."""

import math
from typing import NamedTuple

from lockgrad_cli.runs.curves import Floats

_ROUNDING = 1e-9


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]


def step_axis(steps: Floats, most: int) -> Axis:
    """Starts at 0, unless the curves begin in mid-run."""
    first, last = float(steps.min()), max(float(steps.max()), 1)
    first = 0 if first <= last / 2 or first == last else first
    gap = max(_gap(first, last, most), 1)
    return Axis(first, last, [index * gap for index in range(math.ceil(first / gap), int(last / gap) + 1)])


def linear_axis(values: Floats, most: int) -> Axis:
    """Reaches from a tick to a tick."""
    low, high = float(values.min()), float(values.max())
    # The local means of a constant differ by rounding, and by no more than its labels could show.
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-300):
        margin = max(abs(high), 1e-300) if high else 1
        low, high = low - margin, high + margin
    gap = _gap(low, high, most - 1)
    indexes = range(math.floor(low / gap + _ROUNDING), math.ceil(high / gap - _ROUNDING) + 1)
    ticks = [index * gap for index in indexes]
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Floats, most: int) -> Axis:
    low, high = float(values.min()), float(values.max())
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    decades = math.log10(high) - math.log10(low)
    factors = next((each for each in ((1, 2, 5), (1, 3)) if len(each) * decades <= most - 2), (1,))
    candidates = (float(f"{factor}e{exponent}") for exponent in exponents for factor in factors)
    ticks = [tick for tick in candidates if low <= tick <= high]
    return Axis(low, high, ticks[:: math.ceil(len(ticks) / most)])


def _gap(low: float, high: float, parts: int) -> float:
    """The least of 1, 2 or 5 times a power of ten that cuts the range into at most so many parts."""
    least = high / parts - low / parts
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least * (1 - _ROUNDING))

"""The base functions of elementwise expressions, on NumPy. Each back end has its own set of these."""

import functools
import math

import numpy as np
from numpy import absolute, cos, exp, floor, fmod, log, maximum, minimum, power, sin, sqrt, tanh, where

from lockgrad.ir.dtypes import Array

__all__ = [
    "absolute", "cos", "erf", "exp", "expm1_below_zero", "floor", "fmod", "log", "maximum", "minimum",
    "power", "quotient", "sin", "sqrt", "tanh", "where",
]  # fmt: skip

_ERF_BLOCK = 1 << 13
_KNOTS_PER_UNIT = 1024
_SATURATION = 6  # erf(6) rounds to 1 in float64


def expm1_below_zero(x: Array) -> Array:
    """exp(x) - 1, with no loss of digits near zero. For a positive x, a back end may give anything."""
    return np.asarray(np.expm1(minimum(x, 0)))


def quotient(a: Array, b: Array) -> Array:
    """An integer division that rounds toward zero, as hardware does."""
    return np.asarray((a - fmod(a, b)) // b)


@functools.cache
def _erf_at_knots() -> tuple[Array, Array]:
    knots = np.arange(_SATURATION * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    return np.array([math.erf(knot) for knot in knots]), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)


def erf(x: Array) -> Array:
    """NumPy has no erf. It is computed a block at a time, since its series takes ten float64 temporaries."""
    flat = x.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, _ERF_BLOCK):
        result[start : start + _ERF_BLOCK] = _erf_series(flat[start : start + _ERF_BLOCK])
    return result.reshape(x.shape)


def _erf_series(x: Array) -> Array:
    """Erf's Taylor series about the nearest knot, exact to float64 rounding."""
    size = np.minimum(np.abs(x, dtype=np.float64), _SATURATION)
    index = np.rint(np.nan_to_num(size) * _KNOTS_PER_UNIT).astype(np.intp)
    knot = index / _KNOTS_PER_UNIT
    offset, square = size - knot, knot * knot
    series = 1 + offset * (-knot + offset * ((2 * square - 1) / 3 - offset * knot * (2 * square - 3) / 6))
    values, slopes = _erf_at_knots()
    return np.asarray(np.copysign(values[index] + slopes[index] * offset * series, x), x.dtype)

"""The base functions of elementwise expressions, as LLVM IR.

In float32 they are polynomials that fill whole vectors, good to a few units in the last place, and
NaN passes through all of them. In float64 they call the C library, lane by lane.
"""

import functools
import math
from collections.abc import Callable, Sequence

from lockgrad.backends.cpu.codegen.builder import Operand, Value, Variable, suffix
from lockgrad.ir.dtypes import FLOAT32, FLOAT64, INT32

LIBRARY_FUNCTIONS = ("cos", "erf", "exp", "expm1", "fmod", "log", "pow", "sin", "tanh")

_LARGEST_ANGLE = 1e8  # up to which float64 keeps the fraction of a turn accurate
_LEAST_EXPONENT, _LARGEST_EXPONENT = -87.3, 89.5  # of float32's exp, beyond which it is 0 or infinite
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127
_LN2_HIGH = 355 / 512  # few bits, so that its products with exponents are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# Minimax fits of the relative error: exp on ±ln(2)/2 to 3e-9, and erf(x)/x in x² on ±4 to 3e-8.
_EXP = (1, 1, 0.499999935, 0.166665207, 0.0416683874, 0.0083687099, 0.00138146125)
# Likewise (2^x - 1)/x on ±1/2, to 1e-8.
_EXP2_LESS_ONE = (0.693147188, 0.240226498, 0.0555035743, 0.0096182375, 0.00133907359, 0.000154035127)
_ERF_NUMERATOR = (1.12837914, 0.193545846, 0.0531018563, 0.00388338034, 0.000284567196, 1.98678212e-06)
_ERF_DENOMINATOR = (1, 0.504858095, 0.115350331, 0.0152073223, 0.00118558092, 3.74202413e-05)
# Taylor series of f(x)/x in x².
_TANH = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)
_ATANH = tuple(1 / (2 * power + 1) for power in range(5))
_SIN = tuple((-1) ** power / math.factorial(2 * power + 1) for power in range(7))


def _intrinsic(name: str, first: Value, *others: Operand) -> Value:
    operands = first.function.alike(first, *others)
    dtype, lanes = operands[0].dtype, operands[0].lanes
    return first.function.call(f"llvm.{name}.{suffix(dtype, lanes)}", operands, dtype, lanes)


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`, with one rounding where the CPU can."""
    return _intrinsic("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return condition.function.select(condition, chosen, otherwise)


def maximum(a: Value, b: Value) -> Value:
    return where((a > b) | (a != a), a, b)


def minimum(a: Value, b: Value) -> Value:
    return where((a < b) | (a != a), a, b)


def absolute(x: Value) -> Value:
    return _intrinsic("fabs", x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def sqrt(x: Value) -> Value:
    return _intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return _intrinsic("floor", x)


def power(base: Value, exponent: Value) -> Value:
    return _lane_by_lane("pow", base.astype(FLOAT64), exponent.astype(FLOAT64)).astype(base.dtype)


def fmod(a: Value, b: Value) -> Value:
    return _lane_by_lane("fmod", a.astype(FLOAT64), b.astype(FLOAT64)).astype(a.dtype)


def quotient(a: Value, b: Value) -> Value:
    return a // b


def _lane_by_lane(name: str, first: Value, *others: Value) -> Value:
    function = first.function
    operands = function.alike(first, *others)
    result = operands[0]
    for lane in range(result.lanes):
        scalar = function.call(name, [each.lane(lane) for each in operands], FLOAT64)
        if result.lanes == 1:
            return scalar
        result = function.value(f"insertelement {result}, {scalar}, i32 {lane}", FLOAT64, result.lanes)
    return result


def _for_float32(approximation: Callable[[Value], Value]) -> Callable[[Value], Value]:
    @functools.wraps(approximation)
    def either(x: Value) -> Value:
        return approximation(x) if x.dtype == FLOAT32 else _lane_by_lane(approximation.__name__, x)

    return either


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(x, result, coefficient)
    assert isinstance(result, Value)
    return result


@_for_float32
def exp(x: Value) -> Value:
    """2^n · exp(rest). At the clamp's ends the scale is 0 and infinity."""
    x = where(x < _LEAST_EXPONENT, _LEAST_EXPONENT, x)
    x = where(x > _LARGEST_EXPONENT, _LARGEST_EXPONENT, x)
    # Adding this rounds to a whole n, and leaves n - 1, biased as an exponent, in the low bits.
    rounder = 1.5 * 2**_FRACTION_BITS + _EXPONENT_BIAS - 1
    shifted = multiply_add(x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    half_scale = (shifted.bits_as(INT32) << _FRACTION_BITS).bits_as(FLOAT32)
    return _polynomial(rest, [2 * coefficient for coefficient in _EXP]) * half_scale


def expm1_below_zero(x: Value) -> Value:
    """exp(x) - 1 for x ≤ 0, as 2^n · (2^rest - 1) + (2^n - 1), where x / ln 2 = n + rest.

    Unlike in `exp`, one product is enough for `rest`: its error is large only where the result is nearly -1.
    """
    if x.dtype != FLOAT32:
        return _lane_by_lane("expm1", x)
    x = where(x < _LEAST_EXPONENT, _LEAST_EXPONENT, x)
    rounder = 1.5 * 2**_FRACTION_BITS + _EXPONENT_BIAS
    shifted = multiply_add(x, 1 / math.log(2), rounder)
    rest = multiply_add(x, 1 / math.log(2), rounder - shifted)
    scale = (shifted.bits_as(INT32) << _FRACTION_BITS).bits_as(FLOAT32)
    return multiply_add(_polynomial(rest, _EXP2_LESS_ONE), rest * scale, scale - 1)


@_for_float32
def log(x: Value) -> Value:
    """n·ln 2 + log(m), for x = 2^n · m with m from √½ to √2, where log(m) = 2·atanh((m - 1)/(m + 1))."""
    bits = x.bits_as(INT32)
    exponent = (bits - x.function.number(math.sqrt(0.5), FLOAT32).bits_as(INT32)) >> _FRACTION_BITS
    mantissa = (bits - (exponent << _FRACTION_BITS)).bits_as(FLOAT32)
    ratio, whole = (mantissa - 1) / (mantissa + 1), exponent.astype(FLOAT32)
    small_part = multiply_add(whole, _LN2_LOW, 2 * ratio * _polynomial(ratio * ratio, _ATANH))
    result = where(x < math.inf, multiply_add(whole, _LN2_HIGH, small_part), x)
    return where(x < 0, math.nan, where(x == 0, -math.inf, result))


@_for_float32
def tanh(x: Value) -> Value:
    size = absolute(x)
    far = _intrinsic("copysign", 1 - 2 / (exp(2 * size) + 1), x)
    return where(size < 0.5, x * _polynomial(x * x, _TANH), far)


@_for_float32
def erf(x: Value) -> Value:
    square = x * x
    near = x * _polynomial(square, _ERF_NUMERATOR) / _polynomial(square, _ERF_DENOMINATOR)
    return where(square > 3.9**2, _intrinsic("copysign", x.function.number(1, FLOAT32), x), near)


@_for_float32
def sin(x: Value) -> Value:
    return _unless_huge(x, _sine_of_turns(x.astype(FLOAT64) * (1 / math.tau)), "sin")


@_for_float32
def cos(x: Value) -> Value:
    return _unless_huge(x, _sine_of_turns(multiply_add(x.astype(FLOAT64), 1 / math.tau, 0.25)), "cos")


def _unless_huge(angle: Value, approximation: Value, name: str) -> Value:
    """The approximation, but the C library's function of this name where the angle is too large for it."""
    huge, result = absolute(angle) > _LARGEST_ANGLE, Variable(approximation)
    with angle.function.when(huge.any_lane()):
        result.set(where(huge, _lane_by_lane(name, angle.astype(FLOAT64)).astype(FLOAT32), approximation))
    return result.get()


def _sine_of_turns(turns: Value) -> Value:
    fraction = turns - _intrinsic("rint", turns)
    folded = where(fraction > 0.25, 0.5 - fraction, where(fraction < -0.25, -0.5 - fraction, fraction))
    angle = (folded * math.tau).astype(FLOAT32)
    return angle * _polynomial(angle * angle, _SIN)

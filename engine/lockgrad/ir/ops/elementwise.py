"""Primitives that work element by element, with broadcasting.

An expression is `lambda math, *operands`. It uses Python's operators and the base functions in
`math`, so the one definition runs on NumPy arrays and prints itself as native code.
"""

from collections.abc import Callable
from dataclasses import field
from math import inf, pi, sqrt
from typing import Any

import numpy as np

from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import BOOL, INT32, INT64, UINT8, Array, DType, Shape, Spec
from lockgrad.ir.ops import numpy_math
from lockgrad.ir.ops.op import Op

# Beyond this, the sigmoid and the normal distribution are exactly 0 or 1, even in float64. Clamping a factor
# to it changes no finite result, and keeps an infinity from meeting a zero.
SATURATED = 1000


def broadcast_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"the shapes {listed} do not broadcast") from None


class Pointwise(Op):
    """An op whose every element depends on the same element of its inputs, so that it fuses."""

    def evaluate(self, math: Any, *operands: Any) -> Any:
        raise NotImplementedError

    def spec(self, *inputs: Spec) -> Spec:
        return Spec(broadcast_shape(*(each.shape for each in inputs)), inputs[-1].dtype)

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(self.evaluate(numpy_math, *inputs))


class Elementwise(Pointwise):
    """A pointwise op that is defined by one expression."""

    name: str
    expression: Callable[..., Any] = field(compare=False, repr=False)
    cost: int = field(default=1, compare=False)
    """Roughly how many machine instructions it takes."""
    needs_float: bool = field(default=False, compare=False)
    compares: bool = field(default=False, compare=False)

    def evaluate(self, math: Any, *operands: Any) -> Any:
        return self.expression(math, *operands)

    def spec(self, *inputs: Spec) -> Spec:
        result = super().spec(*inputs)
        return result._replace(dtype=BOOL) if self.compares else result

    def __str__(self) -> str:
        return self.name


class Cast(Pointwise):
    """Converts to `dtype`. On every CPU, a NaN or a huge float becomes the integer that x86-64 gives."""

    dtype: DType

    def evaluate(self, math: Any, x: Any) -> Any:
        if x.dtype.kind == "f" and self.dtype.kind in "iu":
            signed = INT32 if self.dtype in (UINT8, INT32) else INT64
            least = float(np.iinfo(signed).min)
            x = math.where(math.absolute(x) < -least, x, least).astype(signed)
        return x.astype(self.dtype)

    def spec(self, x: Spec) -> Spec:  # type: ignore[override]
        return Spec(x.shape, self.dtype)


class Merge(Pointwise):
    """Joins branches. Of `(guard, value, guard, value, ..., otherwise)`, the value whose guard holds.

    The other values were never computed.
    """

    def evaluate(self, math: Any, *operands: Any) -> Any:
        result = operands[-1]
        for position in reversed(range(0, len(operands) - 1, 2)):
            result = math.where(operands[position], operands[position + 1], result)
        return result

    def compute(self, *inputs: Array) -> Array:
        pairs = zip(inputs[:-1:2], inputs[1::2], strict=True)
        return next((value for guard, value in pairs if guard), inputs[-1])


def _floor_divide(math: Any, a: Any, b: Any) -> Any:
    """NumPy's `//`, which rounds down where hardware rounds toward zero. An integer over zero gives zero."""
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


def _remainder(math: Any, a: Any, b: Any) -> Any:
    """NumPy's `%`, which has the divisor's sign where hardware's has the dividend's."""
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


def _raised(math: Any, x: Any) -> Any:
    """`x`, but no lower than where the activations saturate."""
    return math.where(x < -SATURATED, -SATURATED, x)


def _sigmoid(math: Any, x: Any) -> Any:
    return 1 / (1 + math.exp(-x))


def _normal_share(math: Any, x: Any) -> Any:
    return 0.5 + 0.5 * math.erf(x * sqrt(0.5))


def _gelu(math: Any, x: Any) -> Any:
    return _raised(math, x) * _normal_share(math, x)


def _gelu_slope(math: Any, x: Any) -> Any:
    """The share is spelled as in `_gelu`, so a kernel that has both computes it once."""
    density = math.exp(-0.5 * (x * x)) * sqrt(0.5 / pi)
    return _normal_share(math, x) + math.where(density == 0, 0.0, x * density)


def _log1p(math: Any, x: Any) -> Any:
    """The log of 1 + x, corrected for what the rounding of that sum lost."""
    rounded = 1 + x
    return math.log(rounded) - math.where((rounded > 0) & (rounded < inf), (rounded - 1 - x) / rounded, 0.0)


def _expm1(math: Any, x: Any) -> Any:
    """An identity in which nothing cancels."""
    return math.tanh(0.5 * x) * (math.exp(x) + 1)


def _logistic_loss(math: Any, logit: Any, target: Any) -> Any:
    small = math.exp(-math.absolute(logit))
    rounded = 1 + small
    # log(1 + small), corrected for what the rounding of that sum lost.
    tail = math.log(rounded) - (rounded - 1 - small) / rounded
    weight = math.where(logit < 0, -target, 1 - target)
    return math.where(weight == 0, 0.0, logit * weight) + tail


def _integer_power(math: Any, base: Any, exponent: Any) -> Any:
    """By repeated squaring, for each bit of the exponent. It wraps around on overflow."""
    result = math.where((exponent & 1) == 1, base, 1)
    for _ in range(1, 8 * exponent.dtype.itemsize):
        base, exponent = base * base, exponent >> 1
        result = math.where((exponent & 1) == 1, result * base, result)
    return result


def _scramble(math: Any, bits: Any, key: Any) -> Any:
    """A keyed permutation of 32-bit words, with the multipliers of MurmurHash3's finalizer."""
    bits = bits ^ key
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits ^= bits >> shift  # An array, which is new by now, is changed in place.
        bits *= factor
    bits ^= bits >> 16
    return bits


ADD = Elementwise("add", lambda math, a, b: a + b)
SUBTRACT = Elementwise("subtract", lambda math, a, b: a - b)
MULTIPLY = Elementwise("multiply", lambda math, a, b: a * b)
NEGATE = Elementwise("negate", lambda math, x: -x)
ABSOLUTE = Elementwise("absolute", lambda math, x: math.absolute(x))
MAXIMUM = Elementwise("maximum", lambda math, a, b: math.maximum(a, b))
MINIMUM = Elementwise("minimum", lambda math, a, b: math.minimum(a, b))
WHERE = Elementwise("where", lambda math, holds, a, b: math.where(holds, a, b))

DIVIDE = Elementwise("divide", lambda math, a, b: a / b, cost=6, needs_float=True)
POWER = Elementwise("power", lambda math, a, b: math.power(a, b), cost=400, needs_float=True)
INTEGER_POWER = Elementwise("integer_power", _integer_power, cost=400)
FLOOR_DIVIDE = Elementwise("floor_divide", _floor_divide, cost=400)
REMAINDER = Elementwise("remainder", _remainder, cost=400)
SQRT = Elementwise("sqrt", lambda math, x: math.sqrt(x), cost=9, needs_float=True)
EXP = Elementwise("exp", lambda math, x: math.exp(x), cost=15, needs_float=True)
LOG = Elementwise("log", lambda math, x: math.log(x), cost=25, needs_float=True)
LOG1P = Elementwise("log1p", _log1p, cost=36, needs_float=True)
EXPM1 = Elementwise("expm1", _expm1, cost=48, needs_float=True)
SIN = Elementwise("sin", lambda math, x: math.sin(x), cost=30, needs_float=True)
COS = Elementwise("cos", lambda math, x: math.cos(x), cost=30, needs_float=True)
TANH = Elementwise("tanh", lambda math, x: math.tanh(x), cost=30, needs_float=True)
ERF = Elementwise("erf", lambda math, x: math.erf(x), cost=20, needs_float=True)
FLOOR = Elementwise("floor", lambda math, x: math.floor(x), needs_float=True)

# These could be composed of the ops above. As primitives, their backward pass keeps one tensor, not several.
RELU = Elementwise("relu", lambda math, x: math.where(x < 0, 0, x))
ELU = Elementwise(
    "elu", lambda math, x: math.where(x > 0, x, math.expm1_below_zero(x)), cost=16, needs_float=True
)
SIGMOID = Elementwise("sigmoid", _sigmoid, cost=22, needs_float=True)
SILU = Elementwise("silu", lambda math, x: _raised(math, x) * _sigmoid(math, x), cost=24, needs_float=True)
GELU = Elementwise("gelu", _gelu, cost=24, needs_float=True)
GELU_SLOPE = Elementwise("gelu_slope", _gelu_slope, cost=42, needs_float=True)
LOGISTIC_LOSS = Elementwise("logistic_loss", _logistic_loss, cost=55, needs_float=True)

LESS = Elementwise("less", lambda math, a, b: a < b, compares=True)
LESS_EQUAL = Elementwise("less_equal", lambda math, a, b: a <= b, compares=True)
EQUAL = Elementwise("equal", lambda math, a, b: a == b, compares=True)
AND = Elementwise("and", lambda math, a, b: a & b)
OR = Elementwise("or", lambda math, a, b: a | b)
NOT = Elementwise("not", lambda math, x: ~x)
SHIFT_RIGHT = Elementwise("shift_right", lambda math, a, b: a >> b)
SCRAMBLE = Elementwise("scramble", _scramble, cost=10)

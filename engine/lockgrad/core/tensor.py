"""`Tensor`: NumPy's and PyTorch's everyday operators and methods, spelled in primitives."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, Union

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.core.context import context, no_grad
from lockgrad.core.variable import Variable
from lockgrad.errors import RangeError, ShapeError
from lockgrad.ir import dtypes
from lockgrad.ir.dtypes import BOOL, FLOAT64, INT64, Array, DType, Shape
from lockgrad.ir.ops import elementwise as ops
from lockgrad.ir.ops.op import Constant
from lockgrad.ir.ops.reductions import Max, Reduction, Sum
from lockgrad.ir.ops.rows import CheckExponents
from lockgrad.ir.ops.views import Broadcast, Reshape, Transpose

Operand: TypeAlias = Union["Tensor", Array, float]
Axes: TypeAlias = int | Sequence[int] | None

_LARGEST_UNROLLED_POWER = 8
_TRUTH_PRESERVING = (ops.EQUAL, ops.MULTIPLY)  # other arithmetic counts booleans as integers


class Tensor(Variable):
    """An array of numbers that records how it was computed, so that `backward` can find gradients."""

    __slots__ = ()
    __array_priority__ = 1  # `array + tensor` is then the tensor's business
    __hash__ = object.__hash__

    def backward(self, parameters: Iterable["Tensor"] | None = None) -> None:
        """Add this scalar's gradient to the `grad` of every leaf behind it, or of `parameters` alone."""
        from lockgrad.core.autograd import backward

        backward(self, parameters)

    def detach(self) -> "Tensor":
        """The present numbers, through which no gradient flows."""
        return Tensor(self.snapshot(), name=self.name, copy=False)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        wanted = dtypes.supported(dtype)
        return self._unchanged() if wanted == self.dtype else self._named(self.apply(ops.Cast(wanted)))

    def _unchanged(self) -> "Tensor":
        """The result of an op that has nothing to do. It must not follow a parameter's later updates."""
        is_updated = self.is_state or (self.requires_grad and self.origin is None)
        return self._named(self.apply(Reshape(self.shape))) if is_updated else self

    def _named(self, derived: "Tensor") -> "Tensor":
        derived.name = self.name
        return derived

    def __bool__(self) -> bool:
        from lockgrad.core.branches import decide

        return decide(self)

    # Shape

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        sizes = _spread(shape)
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) == 1 and known and self.size % known == 0:
            sizes = tuple(self.size // known if size == -1 else size for size in sizes)
        return self._unchanged() if sizes == self.shape else self._named(self.apply(Reshape(sizes)))

    def flatten(self, start: int = 0) -> "Tensor":
        """Join the axes from `start` on."""
        return self.reshape(*self.shape[:start], math.prod(self.shape[start:]))

    def squeeze(self, axis: int) -> "Tensor":
        axis = self._axis(axis)
        return self.reshape([size for at, size in enumerate(self.shape) if at != axis or size != 1])

    def unsqueeze(self, axis: int) -> "Tensor":
        axis = axis + self.ndim + 1 if axis < 0 else axis
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def permute(self, *order: int | Sequence[int]) -> "Tensor":
        return self.apply(Transpose(tuple(map(self._axis, _spread(order)))))

    def transpose(self, first: int, second: int) -> "Tensor":
        """Swap two axes."""
        order = list(range(self.ndim))
        order[self._axis(first)], order[self._axis(second)] = second, first
        return self.permute(order)

    @property
    def T(self) -> "Tensor":  # noqa: N802
        return self.permute(range(self.ndim)[::-1])

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        return self._unchanged() if tuple(shape) == self.shape else self.apply(Broadcast(tuple(shape)))

    def __getitem__(self, key: Any) -> "Tensor":
        from lockgrad.core.indexing import index

        return self._named(index(self, key))

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"a tensor of {list(self.shape)} has no axis {axis}")
        return axis % self.ndim

    # Reductions

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        counted = self if self.dtype.kind == "f" else self.astype(INT64)
        return counted._reduce(Sum(self._axes(axis)), keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        if self.dtype == INT64:  # Their sum could wrap around.
            return self.astype(FLOAT64).mean(axis, keepdims).astype(context.default_float)
        return self.sum(axis, keepdims) / math.prod(self.shape[each] for each in self._axes(axis))

    def var(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        """The biased variance."""
        if self.dtype.kind != "f":  # Float32 would round large integers before they are subtracted.
            return self.astype(FLOAT64).var(axis, keepdims).astype(context.default_float)
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        """The largest elements. Of several equal ones, the first gets the gradient."""
        if self.dtype.kind in "bu":
            return self.astype(INT64).max(axis, keepdims).astype(self.dtype)
        return self._reduce(Max(self._axes(axis)), keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        # The least integer has no negative, but `~` reverses the order of them all.
        return -(-self).max(axis, keepdims) if self.dtype.kind == "f" else ~(~self).max(axis, keepdims)

    def argmax(self, axis: int = -1) -> "Tensor":
        """The place of the first largest element along an axis. A NaN counts as the largest."""
        with no_grad():
            marks = (self == self.max(axis, keepdims=True)) | (self != self)
        _, first = Max(self._axes(axis)).first_marked(marks)
        return (self.shape[axis] - first.astype(INT64)).squeeze(axis)

    def any(self, axis: Axes = None) -> "Tensor":
        return self.astype(BOOL).sum(axis) > 0

    def all(self, axis: Axes = None) -> "Tensor":
        return ~(~self.astype(BOOL)).any(axis)

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        listed = range(self.ndim) if axis is None else _spread((axis,))
        return tuple(sorted(set(map(self._axis, listed))))

    def _reduce(self, op: Reduction, keepdims: bool) -> "Tensor":
        result = self.apply(op) if op.axes else self
        kept = [size for axis, size in enumerate(result.shape) if keepdims or axis not in op.axes]
        return result.reshape(kept)

    # Element by element

    def where(self, condition: Operand, other: Operand) -> "Tensor":
        """These elements where `condition` holds, and `other`'s elsewhere."""
        return as_tensor(condition).astype(BOOL).apply(ops.WHERE, *promote(self, other))

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> "Tensor":
        result = self
        for op, bound, outward in ((ops.MAXIMUM, min, -math.inf), (ops.MINIMUM, max, math.inf)):
            if bound is not None and _infinity_beyond(result, bound) != outward:
                result = elementwise(op, result, bound)
        return result

    def softmax(self, axis: int = -1) -> "Tensor":
        powers = below_largest(self, axis).exp()
        return powers * (1 / powers.sum(axis, keepdims=True))

    def log_softmax(self, axis: int = -1) -> "Tensor":
        shifted = below_largest(self, axis)
        return shifted - shifted.exp().sum(axis, keepdims=True).log()

    def __eq__(self, other: Any) -> Any:
        return other is not None and _compare(ops.EQUAL, self, other)

    def __matmul__(self, other: "Tensor | Array") -> "Tensor":
        from lockgrad.core.products import matmul

        return matmul(self, as_tensor(other))

    # fmt: off
    def __add__(self, other: Operand) -> "Tensor": return elementwise(ops.ADD, self, other)
    def __radd__(self, other: Operand) -> "Tensor": return elementwise(ops.ADD, other, self)
    def __sub__(self, other: Operand) -> "Tensor": return elementwise(ops.SUBTRACT, self, other)
    def __rsub__(self, other: Operand) -> "Tensor": return elementwise(ops.SUBTRACT, other, self)
    def __mul__(self, other: Operand) -> "Tensor": return elementwise(ops.MULTIPLY, self, other)
    def __rmul__(self, other: Operand) -> "Tensor": return elementwise(ops.MULTIPLY, other, self)
    def __truediv__(self, other: Operand) -> "Tensor": return elementwise(ops.DIVIDE, self, other)
    def __rtruediv__(self, other: Operand) -> "Tensor": return elementwise(ops.DIVIDE, other, self)
    def __pow__(self, exponent: Operand) -> "Tensor": return _power(self, exponent)
    def __rpow__(self, base: Operand) -> "Tensor": return _power(base, self)
    def __floordiv__(self, other: Operand) -> "Tensor": return elementwise(ops.FLOOR_DIVIDE, self, other)
    def __rfloordiv__(self, other: Operand) -> "Tensor": return elementwise(ops.FLOOR_DIVIDE, other, self)
    def __mod__(self, other: Operand) -> "Tensor": return elementwise(ops.REMAINDER, self, other)
    def __rmod__(self, other: Operand) -> "Tensor": return elementwise(ops.REMAINDER, other, self)
    def __rmatmul__(self, other: Array) -> "Tensor": return as_tensor(other) @ self
    def __neg__(self) -> "Tensor": return elementwise(ops.NEGATE, self)
    def __abs__(self) -> "Tensor": return elementwise(ops.ABSOLUTE, self)

    def __lt__(self, other: Any) -> "Tensor": return _compare(ops.LESS, self, other)
    def __le__(self, other: Any) -> "Tensor": return _compare(ops.LESS_EQUAL, self, other)
    def __gt__(self, other: Any) -> "Tensor": return _compare(ops.LESS, other, self)
    def __ge__(self, other: Any) -> "Tensor": return _compare(ops.LESS_EQUAL, other, self)
    def __ne__(self, other: Any) -> Any: return other is None or ~(self == other)
    def __and__(self, other: Operand) -> "Tensor": return _logical(ops.AND, self, other)
    def __or__(self, other: Operand) -> "Tensor": return _logical(ops.OR, self, other)
    def __invert__(self) -> "Tensor": return _logical(ops.NOT, self)
    __rand__, __ror__ = __and__, __or__

    def abs(self) -> "Tensor": return elementwise(ops.ABSOLUTE, self)
    def sqrt(self) -> "Tensor": return elementwise(ops.SQRT, self)
    def exp(self) -> "Tensor": return elementwise(ops.EXP, self)
    def log(self) -> "Tensor": return elementwise(ops.LOG, self)
    def sin(self) -> "Tensor": return elementwise(ops.SIN, self)
    def cos(self) -> "Tensor": return elementwise(ops.COS, self)
    def tanh(self) -> "Tensor": return elementwise(ops.TANH, self)
    def erf(self) -> "Tensor": return elementwise(ops.ERF, self)
    def floor(self) -> "Tensor": return self.apply(ops.FLOOR) if self.dtype.kind == "f" else self
    def relu(self) -> "Tensor": return elementwise(ops.RELU, self)
    def sigmoid(self) -> "Tensor": return elementwise(ops.SIGMOID, self)
    # fmt: on


def constant(number: float, dtype: DType) -> Tensor:
    """A scalar that is written into compiled code."""
    if not dtypes.fits(number, dtype):
        least, most = dtypes.bounds(dtype)
        raise RangeError(
            f"{number} does not fit {dtype}, which holds {least} to {most}; "
            "give the tensor a wider type with `astype`"
        )
    return Tensor.generate(Constant(float(number) if dtype.kind == "f" else number, dtype))


def as_tensor(operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand.astype(context.default_float) if operand.is_number else operand
    return (
        constant(operand, dtypes.of_number(operand, context.default_float))
        if isinstance(operand, int | float)
        else Tensor(operand)
    )


def promote(*operands: Operand, at_least: DType | None = None) -> list[Tensor]:
    """The operands as tensors of one type.

    A float scalar yields to a tensor with axes, so a float64 rate leaves a float32 weight in float32.
    An integer scalar does not, since a narrower type would wrap its value.
    """
    given = list(map(_operand, operands))
    specs = [each.spec for each in given if isinstance(each, Tensor) and not each.is_number]
    floats = {dtype for _, dtype in specs if dtype.kind == "f"}
    if len(floats) == 1:  # The usual case, and eager mode asks at every op.
        dtype = floats.pop()
    else:
        dtype = dtypes.common(
            [dtype for shape, dtype in specs if shape or dtype.kind != "f"],
            [dtype for shape, dtype in specs if not shape],
            [dtypes.of_number(each, context.default_float) for each in given if not isinstance(each, Tensor)],
            [context.default_float for each in given if isinstance(each, Tensor) and each.is_number],
            [] if at_least is None else [at_least],
        )
    tensors = [each if isinstance(each, Tensor) else constant(each, dtype) for each in given]
    return [each if each.dtype == dtype else each.astype(dtype) for each in tensors]


def elementwise(op: ops.Elementwise, *operands: Operand) -> Tensor:
    at_least = context.default_float if op.needs_float else None if op in _TRUTH_PRESERVING else INT64
    first, *others = promote(*operands, at_least=at_least)
    return first.apply(op, *others)


def as_float(x: Tensor) -> Tensor:
    """`x` itself if it holds floats, and otherwise its numbers in the default float type."""
    return x if x.dtype.kind == "f" else x.astype(context.default_float)


def below_largest(x: Tensor, axis: int) -> Tensor:
    """Floats: `x` minus its largest element along an axis. No gradient flows through that element."""
    if x.dtype.kind != "f":
        return below_largest(x.astype(FLOAT64), axis).astype(context.default_float)
    with no_grad():
        largest = x.max(axis, keepdims=True)
    return x - largest


def _operand(given: Operand) -> Tensor | float:
    """A tensor, or a Python number. A NumPy scalar counts as a number."""
    if isinstance(given, np.generic):
        given = given.item()
    return given if isinstance(given, int | float | Tensor) else Tensor(given)


def _infinity_beyond(x: Tensor | float, given: Operand) -> float | None:
    """If `given` is an integer outside the range of `x`'s type: the infinity on that side."""
    number = _operand(given)
    if isinstance(x, Tensor) and isinstance(number, int) and not dtypes.fits(number, _counted_type(x)):
        return math.inf if number > 0 else -math.inf
    return None


def _counted_type(x: Tensor) -> DType:
    return INT64 if x.dtype == BOOL else x.dtype


def _compare(op: ops.Elementwise, left: Operand, right: Operand) -> Tensor:
    """A comparison as exact as NumPy's: integers meet floats in float64, and a number may have any size."""
    a, b = _operand(left), _operand(right)
    if any(isinstance(x, Tensor) and x.dtype.kind != "f" for x in (a, b)):
        a, b = _infinity_beyond(b, a) or a, _infinity_beyond(a, b) or b
        if any(x.dtype.kind == "f" if isinstance(x, Tensor) else isinstance(x, float) for x in (a, b)):
            a, b = (x.astype(FLOAT64) if isinstance(x, Tensor) else x for x in (a, b))
    return elementwise(op, a, b)


def _power(base: Operand, exponent: Operand) -> Tensor:
    """Integers stay integers, unless the exponent is a negative Python number."""
    given = _operand(exponent)
    negative = isinstance(given, int) and given < 0
    a, b = promote(base, given, at_least=context.default_float if negative else INT64)
    whole = a.dtype.kind != "f"
    if not isinstance(given, Tensor):
        if given == 0.5:
            return a.sqrt()
        if whole or given in range(1, _LARGEST_UNROLLED_POWER + 1):
            return _multiplied_out(a, int(given))
    if whole and b.dtype.kind == "i":
        check = CheckExponents()
        checked = b.astype(INT64).clamp(max=check.limit - 1).apply(check)
        b = b.clamp(min=checked.astype(b.dtype))  # It is `b`, but the power now waits for the check.
    return a.apply(ops.INTEGER_POWER if whole else ops.POWER, b)


def _multiplied_out(base: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return (base if exponent else constant(1, base.dtype)).broadcast_to(base.shape)
    root = base if exponent < 4 else _multiplied_out(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _logical(op: ops.Elementwise, *operands: Operand) -> Tensor:
    first, *others = promote(*operands)
    if first.dtype.kind == "f":
        raise ShapeError(f"`{op}` takes booleans or integers, not {first.dtype}")
    return first.apply(op, *others)


def _spread(arguments: Sequence[int | Sequence[int]]) -> Shape:
    """Sizes or axes, whether they were given one by one or as one sequence."""
    listed: Any = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments
    return tuple(map(int, listed))

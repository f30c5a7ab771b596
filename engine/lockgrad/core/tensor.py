"""`Tensor`, and the functions that its operators need: type promotion, products and lookups."""

import math
import operator
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeAlias, Union, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lockgrad.core.autograd import GradFn, SparseGradient, as_grad, backward, first_marked, record_op
from lockgrad.core.context import Trace, context, no_grad, once
from lockgrad.core.einsum import contract
from lockgrad.core.mutable_array import ArrayValue, MutableArray, as_array, evaluate
from lockgrad.core.storage import Deferred, aligned_copy
from lockgrad.errors import GradientError, RangeError, ShapeError, user_line
from lockgrad.ir import dtypes
from lockgrad.ir.dtypes import BOOL, FLOAT64, INT64, Array, DType, Shape, Spec
from lockgrad.ir.ops import elementwise as ops
from lockgrad.ir.ops.op import Arange, Constant, Input, Op
from lockgrad.ir.ops.reductions import Max, Reduction, Sum
from lockgrad.ir.ops.rows import CheckBounds, CheckExponents, Take
from lockgrad.ir.ops.views import Broadcast, Reshape, Transpose

Operand: TypeAlias = Union["Tensor", Array, float]
Axes: TypeAlias = int | Sequence[int] | None
Method: TypeAlias = Callable[..., "Tensor"]

_LARGEST_UNROLLED_POWER = 8
_TRUTH_PRESERVING = (ops.EQUAL, ops.MULTIPLY)  # other arithmetic counts booleans as integers


class Tensor(MutableArray):
    """An array of numbers that records how it was computed, so that `backward` can find gradients."""

    __slots__ = ("grad_buffer", "grad_fn", "is_stored", "lasting_grad", "no_gradient", "requires_grad")
    __array_priority__ = 1  # `array + tensor` is then the tensor's business
    __hash__ = object.__hash__

    is_state: ClassVar[bool] = False
    """Whether the class is for a model's lasting state, as parameters and buffers are."""
    is_number: ClassVar[bool] = False
    """Whether the class stands for a Python float, which takes the type of the tensors that it meets."""

    # These are functions of the modules that import this one, and `core/methods.py` sets them.
    __getitem__: ClassVar[Method]
    gather: ClassVar[Method]
    scatter_add: ClassVar[Method]
    split: ClassVar[Callable[..., tuple["Tensor", ...]]]
    tril: ClassVar[Method]
    triu: ClassVar[Method]
    sort: ClassVar[Callable[..., tuple["Tensor", "Tensor"]]]
    topk: ClassVar[Callable[..., tuple["Tensor", "Tensor"]]]
    cumsum: ClassVar[Method]
    logsumexp: ClassVar[Method]
    var: ClassVar[Method]
    std: ClassVar[Method]
    norm: ClassVar[Method]
    log1p: ClassVar[Method]
    expm1: ClassVar[Method]
    sign: ClassVar[Method]
    isnan: ClassVar[Method]
    clone: ClassVar[Method]

    def __init__(
        self,
        data: "ArrayLike | Tensor | ArrayValue",
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        name: str | None = None,
        *,
        copy: bool = True,
    ) -> None:
        """The tensor keeps the numbers that `data` has now. `copy=False` promises that they never change."""
        self.no_gradient: str | None = None
        """Why `backward` must refuse it: it depends on a parameter in a way that its history lacks."""
        if isinstance(data, Tensor):
            if not (requires_grad or self.is_state):
                data._refuse_to_drop_gradient("`Tensor(...)`")
                self.no_gradient = data.no_gradient
            data, copy = (data if dtype is None else data.astype(dtype)).snapshot(), False
        MutableArray.__init__(self, data, dtype, name, copy)
        if requires_grad and self.dtype.kind != "f":
            raise ShapeError(f"only float tensors have gradients, and this one holds {self.dtype}")
        self.requires_grad = requires_grad
        self.grad_fn: GradFn | None = None
        self.is_stored = False
        """Whether it is a `grad` or an entry of a `state_dict`, which `+=` and its kin write to."""
        self.grad_buffer: Tensor | None = None
        """Where compiled functions leave its gradient, so that a call allocates nothing."""
        self.lasting_grad: Gradient | None = None
        """Its `grad` outside any step. While that is the `grad_buffer`, reading `grad` takes a snapshot."""
        if context.python_state is not None and not self.traced:
            context.python_state.new_tensors.add(self)

    @staticmethod
    def wrap(value: ArrayValue) -> "Tensor":
        """A plain tensor that holds this very value, with no copy."""
        return Tensor(value, copy=False)

    def apply(self, op: Op, *others: "Tensor") -> "Tensor":
        """Run a primitive on this tensor and `others`: compute it, or record it while tracing."""
        inputs = (self, *others)
        return _run(op, inputs) if context.trace is None else once(lambda: _run(op, inputs))

    @staticmethod
    def generate(op: Op) -> "Tensor":
        """Run a primitive that has no inputs."""
        return _run(op, ())

    def __bool__(self) -> bool:
        if context.trace is not None:
            return context.trace.decide(lambda: as_condition(self).node)
        context.has_branched = True
        return bool(as_condition(self).item())

    # Gradients

    def backward(self, parameters: Iterable["Tensor"] | None = None) -> None:
        """Add this scalar's gradient to the `grad` of every leaf behind it, or of `parameters` alone."""
        if isinstance(parameters, Tensor):  # PyTorch's first argument, whose rows are no leaves
            raise GradientError("`backward` takes no gradient; write `(y * gradient).sum().backward()`")
        backward(self, parameters)

    @property
    def grad(self) -> "Gradient | None":
        """What `backward` has summed up."""
        if (own := context.gradients) is not None:
            trace = context.trace
            return once(lambda: own.get(self) if self in own or not trace else trace.first_gradient(self))
        if self.lasting_grad is not None and self.lasting_grad is self.grad_buffer:
            self.lasting_grad = as_grad(self.lasting_grad)
        return self.lasting_grad

    @grad.setter
    def grad(self, gradient: "Gradient | None") -> None:
        if context.gradients is None:
            self.lasting_grad = gradient
        else:
            context.gradients[self] = gradient

    def detach(self) -> "Tensor":
        """The present numbers, through which no gradient flows."""
        return Tensor(self.snapshot(), name=self.name, copy=False)

    def __getstate__(self) -> object:
        """For `copy` and `pickle`: the present numbers, in memory that neither tensor will write to."""
        attributes, slots = cast(tuple[Any, dict[str, Any]], super().__getstate__())
        if context.trace is None:
            slots["lasting_grad"], _ = self.grad, self.array
        return attributes, slots | {"value": self.snapshot(), "owned": False, "grad_buffer": None}

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._refuse_to_drop_gradient("NumPy, or a list given to `Tensor(...)`,")
        return np.array(self.array, dtype)

    def _refuse_to_drop_gradient(self, reader: str) -> None:
        if self.requires_grad and context.records_gradients:
            raise GradientError(
                f"{user_line()}: {reader} would cut this tensor off from its gradient; use tensor ops, such "
                "as `lockgrad.stack`, or take the numbers alone with `.numpy()`, `.item()` or `.detach()`"
            )

    # Writing

    def assign(self, value: "ArrayLike | Tensor | Deferred") -> Self:
        """Replace the numbers, as an optimizer does. The shape and type stay; no gradient flows."""
        if self.grad_fn is not None:
            raise ShapeError("cannot assign to a tensor that a gradient flows through; detach it first")
        shape = value.spec.shape if isinstance(value, Tensor | Deferred) else np.shape(value)
        if shape != self.shape:
            raise ShapeError(f"cannot assign {list(shape)} to a tensor of {list(self.shape)}")
        if isinstance(value, Deferred):
            self.value = Deferred(self.spec, value.elements)
        elif context.trace is not None:
            source = value if isinstance(value, Tensor) else self.wrap(as_array(value, self.dtype, copy=True))
            self._assign_traced(lambda: source.astype(self.dtype).node)
        elif context.device and not self.on_host and isinstance(value, Tensor):
            self.move_into(value.astype(self.dtype)._on(context.device).copy())
        else:
            self.value, self.owned = aligned_copy(as_array(value, self.dtype)), True
        return self

    def _update(self, symbol: str, combine: Callable[[Any, Any], Any], other: Any) -> Any:
        """`+=` and its kin write to what holds state, such as a parameter. Otherwise they rebind the name."""
        if not (self.is_state or self.is_stored or (self.requires_grad and self.grad_fn is None)):
            return NotImplemented
        result = combine(self, other)
        if result.requires_grad:
            raise GradientError(
                f"{user_line()}: no gradient can flow through `{symbol}`, which writes to this tensor; if "
                "none should, do this under `lockgrad.no_grad()`, and else give the result a name of its own"
            )
        if result.dtype.kind == "f" != self.dtype.kind:
            raise ShapeError(f"`{symbol}` gives {result.dtype}, which a tensor of {self.dtype} cannot hold")
        return self.assign(result)

    # fmt: off
    def __iadd__(self, other: Operand) -> Any: return self._update("+=", operator.add, other)
    def __isub__(self, other: Operand) -> Any: return self._update("-=", operator.sub, other)
    def __imul__(self, other: Operand) -> Any: return self._update("*=", operator.mul, other)
    def __itruediv__(self, other: Operand) -> Any: return self._update("/=", operator.truediv, other)
    def __ifloordiv__(self, other: Operand) -> Any: return self._update("//=", operator.floordiv, other)
    def __imod__(self, other: Operand) -> Any: return self._update("%=", operator.mod, other)
    def __ipow__(self, other: Operand) -> Any: return self._update("**=", operator.pow, other)
    def __imatmul__(self, other: "Tensor | Array") -> Any: return self._update("@=", operator.matmul, other)
    def __iand__(self, other: Operand) -> Any: return self._update("&=", operator.and_, other)
    def __ior__(self, other: Operand) -> Any: return self._update("|=", operator.or_, other)
    # fmt: on

    # Type

    def astype(self, dtype: DTypeLike) -> "Tensor":
        wanted = dtypes.supported(dtype)
        return self._unchanged() if wanted == self.dtype else self._named(self.apply(ops.Cast(wanted)))

    def _unchanged(self) -> "Tensor":
        """The result of an op that has nothing to do. It must not follow a parameter's later updates."""
        is_updated = self.is_state or (self.requires_grad and self.grad_fn is None)
        return self._named(self.apply(Reshape(self.shape))) if is_updated else self

    def _named(self, derived: "Tensor") -> "Tensor":
        derived.name = self.name
        return derived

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
        axis = self.checked_axis(axis)
        return self.reshape([size for at, size in enumerate(self.shape) if at != axis or size != 1])

    def unsqueeze(self, axis: int) -> "Tensor":
        if not -self.ndim - 1 <= axis <= self.ndim:
            raise ShapeError(f"a tensor of {list(self.shape)} cannot get a new axis {axis}")
        axis %= self.ndim + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def permute(self, *order: int | Sequence[int]) -> "Tensor":
        return self.apply(Transpose(tuple(map(self.checked_axis, _spread(order)))))

    def transpose(self, first: int, second: int) -> "Tensor":
        """Swap two axes."""
        order = list(range(self.ndim))
        order[self.checked_axis(first)], order[self.checked_axis(second)] = second, first
        return self.permute(order)

    @property
    def T(self) -> "Tensor":  # noqa: N802
        return self.permute(range(self.ndim)[::-1])

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        return self._unchanged() if tuple(shape) == self.shape else self.apply(Broadcast(tuple(shape)))

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def checked_axis(self, axis: int) -> int:
        """An axis of this tensor, counted from the first."""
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
        _, first = first_marked(Max(self._axes(axis)), marks)
        place: Tensor = self.shape[axis] - first.astype(INT64)
        return place.squeeze(axis)

    def any(self, axis: Axes = None) -> "Tensor":
        return self.astype(BOOL).sum(axis) > 0

    def all(self, axis: Axes = None) -> "Tensor":
        return ~(~self.astype(BOOL)).any(axis)

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        listed = range(self.ndim) if axis is None else _spread((axis,))
        return tuple(sorted(set(map(self.checked_axis, listed))))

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
    def __matmul__(self, other: "Tensor | Array") -> "Tensor": return _matmul(self, as_tensor(other))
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


Gradient: TypeAlias = Tensor | SparseGradient


def _run(op: Op, inputs: tuple[Tensor, ...]) -> Tensor:
    value, operands = evaluate(op, inputs)
    result = Tensor(value, copy=False)
    if context.records_gradients and result.dtype.kind == "f":
        record_op(result, op, inputs, operands)
    return result


# Making tensors, and their types


def placeholder(trace: Trace, name: str, shape: Shape, dtype: DTypeLike) -> Tensor:
    """A tensor that stands for an input of each step."""
    trace.inputs[name] = trace.record(Input(name, Spec(tuple(shape), dtypes.supported(dtype))))
    return Tensor(trace.inputs[name], name=name)


def arange(count: int) -> Tensor:
    """The integers from 0 up to `count`."""
    return Tensor.generate(Arange(count))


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


def as_condition(condition: Tensor) -> Tensor:
    """The boolean scalar that an `if` on this tensor tests."""
    if condition.size != 1:
        raise ShapeError(
            f"{user_line()}: a condition must be a single number, not {list(condition.shape)}; "
            "reduce it with a sum, a mean or the like"
        )
    return condition.reshape(()).astype(BOOL)


def as_float(x: Tensor) -> Tensor:
    """`x` itself if it holds floats, and otherwise its numbers in the default float type."""
    return x if x.dtype.kind == "f" else x.astype(context.default_float)


def below_largest(x: Tensor, axis: int) -> Tensor:
    """`x` minus its largest element along an axis, as floats. No gradient flows through that element."""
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
    if not isinstance(x, Tensor) or not isinstance(number, int):
        return None
    fits = dtypes.fits(number, INT64 if x.dtype == BOOL else x.dtype)
    return None if fits else math.inf if number > 0 else -math.inf


def _compare(op: ops.Elementwise, left: Operand, right: Operand) -> Tensor:
    """A comparison as exact as NumPy's: integers meet floats in float64, and a number may have any size."""
    a, b = _operand(left), _operand(right)
    if any(isinstance(x, Tensor) and x.dtype.kind != "f" for x in (a, b)):
        a, b = _infinity_beyond(b, a) or a, _infinity_beyond(a, b) or b
        if any(x.dtype.kind == "f" if isinstance(x, Tensor) else isinstance(x, float) for x in (a, b)):
            a, b = (x.astype(FLOAT64) if isinstance(x, Tensor) else x for x in (a, b))
    return elementwise(op, a, b)


def _power(base: Operand, exponent: Operand) -> Tensor:
    """`base ** exponent`. Integers stay integers, unless the exponent is a negative Python number."""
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


# Products


def einsum(formula: str, *operands: Operand) -> Tensor:
    """A sum of products in NumPy's notation, such as `einsum("bik,bkj->bij", a, b)`."""
    if not operands or any(isinstance(each, list | tuple) for each in operands):
        raise ShapeError('einsum takes its tensors one by one, as in `einsum("ik,kj->ij", a, b)`')
    tensors = promote(*operands)
    dtype = tensors[0].dtype
    # Narrower integers wrap around to the same values at the end, so kernels need only one integer type.
    wide = tensors if dtype.kind == "f" else [each.astype(INT64) for each in tensors]
    result: Tensor = contract(formula, wide)
    return result.astype(dtype)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, by NumPy's rules."""
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-min(2, right.ndim)]:
        raise ShapeError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    if left.ndim > 2 and right.ndim > 2:
        batch = ops.broadcast_shape(left.shape[:-2], right.shape[:-2])
        left, right = (each.broadcast_to(batch + each.shape[-2:]) for each in (left, right))
    left_batch, right_batch = (string.ascii_lowercase[: max(each.ndim - 2, 0)] for each in (left, right))
    rows, columns = "m" * (left.ndim > 1), "n" * (right.ndim > 1)
    formula = f"{left_batch}{rows}k,{right_batch}k{columns}->{left_batch or right_batch}{rows}{columns}"
    return einsum(formula, left, right)


# Rows of a table


def take(table: Tensor, ids: Operand, sparse: bool = False) -> Tensor:
    """The table's rows at `ids`; zeros for an id outside it. `checked_ids` refuses those."""
    rows = table.apply(Take(sparse), whole_numbers(as_tensor(ids)))
    rows.name = table.name
    return rows


def checked_ids(ids: Tensor, limit: int, role: str = "ids") -> Tensor:
    """The ids, once each is known to lie below `limit`. The error names their field, else their role."""
    return whole_numbers(ids).apply(CheckBounds(limit, ids.name or role))


def whole_numbers(ids: Tensor) -> Tensor:
    if ids.dtype.kind == "f":
        raise ShapeError(f"`{ids.name or 'ids'}` must hold whole numbers to pick rows, not {ids.dtype}")
    return ids.astype(INT64)

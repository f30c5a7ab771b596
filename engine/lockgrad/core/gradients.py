"""The table of gradient rules, and the sparse gradients that a lookup's rule may give.

Rules are written in tensor ops, so tracing a backward pass is what compiles it. They use nothing but the
methods of the tensors that they are given, which lets `Tensor` import this module.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from lockgrad.core.context import Trace, changed
from lockgrad.errors import GradientError
from lockgrad.ir.dtypes import INT32, Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops import elementwise as ops
from lockgrad.ir.ops.op import Arange, Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.rows import FirstOccurrence, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Fold, Pad, Reshape, Slice, Transpose, Windows

AnyTensor: TypeAlias = Any
"""A `Tensor`, in the modules that `Tensor` itself is built on."""
AnyGradient: TypeAlias = Any
"""A `Tensor` or a `SparseGradient`."""

_NO_ROW = -1


def _zero(op: Op, g: AnyTensor, *values: AnyTensor) -> AnyTensor:
    return full_like(g, 0)


def _unchanged(op: Op, g: AnyTensor, *values: AnyTensor) -> AnyTensor:
    return g


def _silu(op: Op, g: AnyTensor, y: AnyTensor, x: AnyTensor) -> AnyTensor:
    share = x.sigmoid()
    return g * share * (1 + x.clamp(-ops.SATURATED, ops.SATURATED) * (1 - share))


def _max(op: Max, g: AnyTensor, y: AnyTensor, x: AnyTensor) -> AnyTensor:
    countdown, first = first_marked(op, x == y)
    return g.where(countdown == first, 0)


def _take(op: Take, g: AnyTensor, y: AnyTensor, table: AnyTensor, ids: AnyTensor) -> AnyGradient:
    ids, rows = ids.reshape(ids.size), g.reshape(ids.size, *table.shape[1:])
    return SparseGradient(ids, rows, len(table)) if op.sparse else rows.apply(ScatterAdd(len(table)), ids)


# For each op, a rule for each input; the last rule also serves any further inputs. A rule takes the op, the
# gradient g of its result, the result y, and the inputs. What it gives may keep a broadcast shape.
RULES: dict[ops.Elementwise | type[Op], list[Any]] = {
    ops.ADD: [_unchanged],
    ops.SUBTRACT: [_unchanged, lambda op, g, y, a, b: -g],
    ops.MULTIPLY: [lambda op, g, y, a, b: g * b, lambda op, g, y, a, b: g * a],
    ops.DIVIDE: [lambda op, g, y, a, b: g / b, lambda op, g, y, a, b: -g * y / b],
    ops.FLOOR_DIVIDE: [_zero],
    ops.REMAINDER: [_unchanged, lambda op, g, y, a, b: -g * (a // b)],
    ops.POWER: [
        lambda op, g, y, a, b: (g * b * a ** (b - 1)).where(b != 0, 0),
        lambda op, g, y, a, b: (g * y * a.log()).where((y != 0) & ((a != 0) | (b != 0)), 0),
    ],
    ops.MAXIMUM: [lambda op, g, y, a, b: g.where(a >= b, 0), lambda op, g, y, a, b: g.where(a < b, 0)],
    ops.MINIMUM: [lambda op, g, y, a, b: g.where(a <= b, 0), lambda op, g, y, a, b: g.where(a > b, 0)],
    ops.WHERE: [_zero, lambda op, g, y, c, a, b: g.where(c, 0), lambda op, g, y, c, a, b: g.where(~c, 0)],
    ops.NEGATE: [lambda op, g, y, x: -g],
    ops.ABSOLUTE: [lambda op, g, y, x: g.where(x > 0, (-g).where(x < 0, 0))],
    ops.SQRT: [lambda op, g, y, x: g * 0.5 / y],
    ops.EXP: [lambda op, g, y, x: g * y],
    ops.LOG: [lambda op, g, y, x: g / x],
    ops.SIN: [lambda op, g, y, x: g * x.cos()],
    ops.COS: [lambda op, g, y, x: -g * x.sin()],
    ops.TANH: [lambda op, g, y, x: g * (1 - y * y)],
    ops.ERF: [lambda op, g, y, x: g * (2 / math.sqrt(math.pi)) * (-x * x).exp()],
    ops.FLOOR: [_zero],
    ops.RELU: [lambda op, g, y, x: g.where(y > 0, 0)],
    ops.ELU: [lambda op, g, y, x: g.where(y > 0, g * (y + 1))],
    ops.SIGMOID: [lambda op, g, y, x: g * y * (1 - y)],
    ops.SILU: [_silu],
    ops.GELU: [lambda op, g, y, x: g * x.apply(ops.GELU_SLOPE)],
    ops.LOGISTIC_LOSS: [
        lambda op, g, y, logit, target: g * (logit.sigmoid() - target),
        lambda op, g, y, logit, target: -g * logit,
    ],
    ops.Cast: [lambda op, g, y, x: g.astype(x.dtype)],
    ops.Merge: [_unchanged],
    Reshape: [lambda op, g, y, x: g.reshape(x.shape)],
    Transpose: [lambda op, g, y, x: g.permute(op.inverse)],
    Broadcast: [_unchanged],
    Slice: [lambda op, g, y, x: g.apply(Pad(op.starts, x.shape))],
    Pad: [lambda op, g, y, x: g.apply(Slice(op.starts, x.shape))],
    Windows: [lambda op, g, y, x: g.apply(Fold(op.stride, x.shape[1:3]))],
    Fold: [lambda op, g, y, windows: g.apply(Windows(windows.shape[3:5], op.stride))],
    Sum: [lambda op, g, y, x: g.broadcast_to(x.shape)],
    Max: [_max],
    Einsum: [
        lambda op, g, y, left, right: g.apply(Einsum(op.result, op.right, op.left), right),
        lambda op, g, y, left, right: left.apply(Einsum(op.left, op.result, op.right), g),
    ],
    Take: [_take],
    ScatterAdd: [lambda op, g, y, rows, ids: g.apply(Take(), ids)],
}


def input_gradient(op: Op, position: int, gradient: AnyTensor, *values: AnyTensor) -> AnyGradient:
    """The gradient of the input at `position`. The values are the op's result, and then its inputs."""
    if rules := RULES.get(op if isinstance(op, ops.Elementwise) else type(op)):
        return rules[min(position, len(rules) - 1)](op, gradient, *values)
    raise GradientError(
        f"the op `{op}` has no gradient rule; `detach()` its inputs if no gradient should pass it"
    )


def first_marked(op: Max, marks: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """The places that `op` reduces, numbered down to 1, and the number of the first where `marks` is true."""
    shape = tuple(size if axis in op.axes else 1 for axis, size in enumerate(marks.shape))
    count = math.prod(shape)
    countdown = count - marks.generate(Arange(count)).reshape(shape).astype(INT32)
    return countdown, countdown.where(marks, 0).apply(op)


@dataclass(frozen=True)
class SparseGradient:
    """The gradient of a table of `count` rows: `rows[i]` belongs to row `ids[i]`. Ids may repeat."""

    ids: AnyTensor
    rows: AnyTensor
    count: int

    def coalesced(self) -> Self:
        """Each id once, with the sum of its rows. Its other places get an id outside the table, and zeros."""
        first = self.ids.apply(FirstOccurrence())
        rows = self.rows.apply(ScatterAdd(len(first)), first)
        return replace(self, ids=self.ids.where(first == self._places(), _NO_ROW), rows=rows)

    def spread(self) -> AnyTensor:
        """A coalesced gradient as a dense one, with a row for each of the table's.

        It is a lookup, which compiles into the loop that reads it: no table of gradients is stored.
        """
        nowhere = full_like(self.ids, _NO_ROW, (self.count,))
        return self.rows.apply(Take(), nowhere.apply(Scatter(), self.ids, self._places()))

    def _places(self) -> AnyTensor:
        return self.ids.generate(Arange(len(self.ids)))


def parts_of(gradient: AnyGradient | None) -> list[AnyTensor]:
    """The tensors that a gradient consists of."""
    if isinstance(gradient, SparseGradient):
        return [gradient.ids, gradient.rows]
    return [] if gradient is None else [gradient]


def with_parts(gradient: AnyGradient, new: Callable[[AnyTensor], AnyTensor]) -> AnyGradient:
    """A gradient of the same kind, with `new(part)` in place of each of its tensors."""
    parts = [*map(new, parts_of(gradient))]
    return SparseGradient(parts[0], parts[1], gradient.count) if len(parts) == 2 else parts[0]


def dense(gradient: AnyGradient) -> AnyTensor:
    return gradient.coalesced().spread() if isinstance(gradient, SparseGradient) else gradient


def add(first: AnyGradient | None, second: AnyGradient) -> AnyGradient:
    """The sum of two gradients of one tensor. It is sparse if both are."""
    if first is None:
        return second
    if isinstance(first, SparseGradient) and isinstance(second, SparseGradient):
        return SparseGradient(_concat(first.ids, second.ids), _concat(first.rows, second.rows), first.count)
    return dense(first) + dense(second)


def of_branches(trace: Trace, branches: Sequence[tuple[Node | None, AnyGradient]]) -> AnyGradient:
    """From each branch's guard and gradient, the gradient of the one that runs; zeros if none does."""

    def merged(part: Callable[[AnyGradient], AnyTensor], otherwise: float) -> AnyTensor:
        operands = []
        for guard, gradient in branches:
            with changed(trace, guard=guard):
                value = part(gradient)
                operands += [value.wrap(guard), value]
        return operands[0].apply(ops.Merge(), *operands[1:], full_like(value, otherwise))

    sparse = [gradient for _, gradient in branches if isinstance(gradient, SparseGradient)]
    if len(sparse) < len(branches):
        return merged(dense, 0)
    length = max(len(gradient.ids) for gradient in sparse)

    def padded(part: AnyTensor, filler: float) -> AnyTensor:
        missing = length - len(part)
        return _concat(part, full_like(part, filler, (missing, *part.shape[1:]))) if missing else part

    ids = merged(lambda gradient: padded(gradient.ids, _NO_ROW), _NO_ROW)
    return SparseGradient(ids, merged(lambda gradient: padded(gradient.rows, 0), 0), sparse[0].count)


def full_like(like: AnyTensor, number: float, shape: Shape | None = None) -> AnyTensor:
    """A constant tensor of `like`'s type, and by default of its shape."""
    scalar = like.generate(Constant(float(number) if like.dtype.kind == "f" else number, like.dtype))
    return scalar.broadcast_to(like.shape if shape is None else shape)


def _concat(first: AnyTensor, second: AnyTensor) -> AnyTensor:
    shape, corner = (len(first) + len(second), *first.shape[1:]), (0,) * (first.ndim - 1)
    return first.apply(Pad((0, *corner), shape)) + second.apply(Pad((len(first), *corner), shape))

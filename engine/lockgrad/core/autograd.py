"""Reverse-mode differentiation: the table of gradient rules, the backward pass, and sparse gradients.

Rules are written in tensor ops, so tracing a backward pass is what compiles it, and recording one gives
gradients of gradients. Gradients are summed in one order, the reverse of creation. This module uses only the
methods of the tensors that it is given, so that `Tensor` can import it.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from lockgrad.core.context import Trace, changed, context, no_grad, once
from lockgrad.core.mutable_array import ArrayValue
from lockgrad.errors import GradientError, ShapeError, user_line
from lockgrad.ir.dtypes import INT32, Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops import elementwise as ops
from lockgrad.ir.ops.lines import CumSum
from lockgrad.ir.ops.op import Arange, Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.rows import FirstOccurrence, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Fold, Pad, Reshape, Slice, Transpose, Windows

AnyTensor: TypeAlias = Any
"""A `Tensor`, which this module cannot name."""
AnyGradient: TypeAlias = Any
"""A `Tensor` or a `SparseGradient`."""
CustomRule = Callable[[int, AnyTensor], AnyGradient | None]
"""A stand-in for an op: from an input's position and the result's gradient, the input's, or None for zero."""

_NO_ROW = -1
_creations = itertools.count()


def _zero(op: Op, g: AnyTensor, *values: AnyTensor) -> AnyTensor:
    return _full_like(g, 0)


def _unchanged(op: Op, g: AnyTensor, *values: AnyTensor) -> AnyTensor:
    return g


def _power_base(op: Op, g: AnyTensor, y: AnyTensor, a: AnyTensor, b: AnyTensor) -> AnyTensor:
    # What `where` drops must be finite too, or the next order would multiply it by zero.
    return (g * b * a ** (b - 1).where(b != 0, 0)).where(b != 0, 0)


def _power_exponent(op: Op, g: AnyTensor, y: AnyTensor, a: AnyTensor, b: AnyTensor) -> AnyTensor:
    counts = (y != 0) & ((a != 0) | (b != 0))
    return (g * y * a.where(counts, 1).log()).where(counts, 0)


def _silu(op: Op, g: AnyTensor, y: AnyTensor, x: AnyTensor) -> AnyTensor:
    share = x.sigmoid()
    return g * share * (1 + x.clamp(-ops.SATURATED, ops.SATURATED) * (1 - share))


def _gelu_curvature(op: Op, g: AnyTensor, y: AnyTensor, x: AnyTensor) -> AnyTensor:
    square = x.clamp(-ops.SATURATED, ops.SATURATED) ** 2
    return g * (2 - square) * (-0.5 * square).exp() * math.sqrt(0.5 / math.pi)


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
    ops.POWER: [_power_base, _power_exponent],
    ops.MAXIMUM: [lambda op, g, y, a, b: g.where(a >= b, 0), lambda op, g, y, a, b: g.where(a < b, 0)],
    ops.MINIMUM: [lambda op, g, y, a, b: g.where(a <= b, 0), lambda op, g, y, a, b: g.where(a > b, 0)],
    ops.WHERE: [_zero, lambda op, g, y, c, a, b: g.where(c, 0), lambda op, g, y, c, a, b: g.where(~c, 0)],
    ops.NEGATE: [lambda op, g, y, x: -g],
    ops.ABSOLUTE: [lambda op, g, y, x: g.where(x > 0, (-g).where(x < 0, 0))],
    ops.SQRT: [lambda op, g, y, x: g * 0.5 / y],
    ops.EXP: [lambda op, g, y, x: g * y],
    ops.LOG: [lambda op, g, y, x: g / x],
    ops.LOG1P: [lambda op, g, y, x: g / (1 + x)],
    ops.EXPM1: [lambda op, g, y, x: g * x.exp()],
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
    ops.GELU_SLOPE: [_gelu_curvature],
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
    Windows: [lambda op, g, y, x: g.apply(Fold(op.stride, x.shape[1:3], op.dilation))],
    Fold: [lambda op, g, y, windows: g.apply(Windows(windows.shape[3:5], op.stride, op.dilation))],
    Sum: [lambda op, g, y, x: g.broadcast_to(x.shape)],
    Max: [_max],
    CumSum: [lambda op, g, y, x: g.apply(CumSum(not op.reverse))],
    Einsum: [
        lambda op, g, y, left, right: g.apply(Einsum(op.result, op.right, op.left), right),
        lambda op, g, y, left, right: left.apply(Einsum(op.left, op.result, op.right), g),
    ],
    Take: [_take],
    ScatterAdd: [lambda op, g, y, rows, ids: g.apply(Take(), ids)],
}


def _input_gradient(op: Op, position: int, gradient: AnyTensor, *values: AnyTensor) -> AnyGradient:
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


# The backward pass


@dataclass(slots=True)
class GradFn:
    """How a tensor was made: all that its backward pass needs."""

    op: Op | CustomRule
    inputs: tuple[AnyTensor, ...]
    values: Sequence[ArrayValue]
    """The inputs as they were then; a parameter may have been assigned since."""
    tracked: Sequence[bool]
    """Whether each input required a gradient then."""
    creation: int
    guard: Node | None
    scope: str
    ends_branch: bool = False
    """Whether it hands on the result of a branch that the data chose."""
    skipped: Collection[AnyTensor] = ()
    """For a compiled call's result: the call's other results that it is computed from."""


def record_op(
    result: AnyTensor, op: Op | CustomRule, inputs: tuple[AnyTensor, ...], values: Sequence[ArrayValue]
) -> None:
    """Let gradients flow from `result` to those of its inputs that require one."""
    for each in inputs:
        result.requires_grad |= each.requires_grad
        result.no_gradient = result.no_gradient or each.no_gradient
    if result.requires_grad:
        result.grad_fn = _grad_fn(op, inputs, values, [each.requires_grad for each in inputs])


def _grad_fn(
    op: Op | CustomRule, inputs: tuple[AnyTensor, ...], values: Sequence[ArrayValue], tracked: Sequence[bool]
) -> GradFn:
    guard = context.trace.guard if context.trace else None
    return GradFn(op, inputs, values, tracked, next(_creations), guard, context.scope, type(op) is ops.Merge)


def backward(loss: AnyTensor, parameters: Iterable[AnyTensor] | None = None) -> None:
    """Add a scalar's gradient to the `grad` of each leaf behind it, or of those among `parameters`."""
    if loss.size != 1:
        raise ShapeError(f"`backward` needs a single number, not {list(loss.shape)}; take a sum or a mean")
    if loss.no_gradient:
        raise GradientError(f"{user_line()}: `backward` cannot differentiate this value: {loss.no_gradient}")
    # A step names its parameters, and may have taken a branch that uses none: their gradients are zero.
    if not loss.requires_grad and parameters is None:
        raise GradientError(
            f"{user_line()}: `backward` needs a value that is computed from a parameter; this one was made "
            "under `no_grad`, from detached or frozen tensors, or outside tensor ops"
        )

    def accumulate() -> None:
        for leaf, total in vjp(loss, _full_like(loss, 1), parameters).items():
            if leaf.requires_grad and leaf.grad_fn is None:
                leaf.grad = as_grad(add_gradients(leaf.grad, total))

    if loss.requires_grad:
        with no_grad():
            once(accumulate)


def as_grad(gradient: AnyGradient) -> AnyGradient:
    """A copy to store in one tensor's `grad`. `backward` refuses any value that is computed from it."""
    if isinstance(gradient, SparseGradient):
        return replace(gradient, rows=as_grad(gradient.rows))
    copy = gradient.detach()
    copy.is_stored = True
    copy.no_gradient = (
        "it is computed from a `.grad`, which has no history; for gradients of gradients use "
        "`lockgrad.grad(..., create_graph=True)`, and for a constant `.grad.detach()`"
    )
    return copy


def vjp(
    result: AnyTensor,
    gradient: AnyTensor,
    inputs: Iterable[AnyTensor] | None = None,
    create_graph: bool = False,
    stops_at: Callable[[AnyTensor], bool] | None = None,
) -> dict[AnyTensor, AnyGradient]:
    """From the gradient of `result`, that of each leaf behind it, or of those of `inputs` that it reaches.

    With `create_graph`, the backward pass is recorded like any computation. `stops_at` is as for `history`.
    """
    made, leaves = history(result, stops_at)
    asked = leaves if inputs is None else set(inputs)
    wanted = set(asked)
    for tensor in made:
        if not wanted.isdisjoint(tensor.grad_fn.inputs):
            wanted.add(tensor)
    sums = {result: gradient}
    with changed(context, records_gradients=create_graph):
        for tensor in reversed(made):
            total = sums.get(tensor) if tensor in asked else sums.pop(tensor, None)
            for position, source in enumerate(tensor.grad_fn.inputs):
                if total is not None and source in wanted and tensor.grad_fn.tracked[position]:
                    sums[source] = _with_share(sums.get(source), tensor, total, position)
    return {tensor: total for tensor, total in sums.items() if total is not None and tensor in asked}


def history(
    result: AnyTensor, stops_at: Callable[[AnyTensor], bool] | None = None
) -> tuple[list[AnyTensor], set[AnyTensor]]:
    """The computed tensors behind `result` in their order of creation, and the leaves.

    A tensor for which `stops_at` holds counts as a leaf.
    """
    seen, leaves, pending = {result}, set(), [result]
    while pending:
        tensor = pending.pop()
        if tensor.grad_fn is None or (stops_at and stops_at(tensor)):
            leaves.add(tensor)
            continue
        for source in itertools.compress(tensor.grad_fn.inputs, tensor.grad_fn.tracked):
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen - leaves, key=lambda each: each.grad_fn.creation), leaves


def _with_share(
    so_far: AnyGradient | None, tensor: AnyTensor, total: AnyGradient, position: int
) -> AnyGradient | None:
    """The gradient so far of one of a tensor's inputs, plus its share of the tensor's `total` gradient."""
    op, source = tensor.grad_fn.op, tensor.grad_fn.inputs[position]
    with _where_made(tensor) as reached:
        total, values = dense(total), operands_of(tensor)
        share = op(position, total) if callable(op) else _input_gradient(op, position, total, tensor, *values)
        if share is None:
            return so_far
        if context.records_gradients:
            # The next order needs an op inside this branch, even where the gradient only passes through.
            share = total.apply(Reshape(total.shape)) if share is total else dense(share)
        if not isinstance(share, SparseGradient):
            share = _sum_broadcast_axes(share, source)
    with _where_made(source) as needed:
        if context.trace and reached is not None and reached is not needed and not isinstance(op, ops.Merge):
            share = merge_gradients(context.trace, [(reached, share)])
        return add_gradients(so_far, share)


def operands_of(tensor: AnyTensor) -> Iterator[AnyTensor]:
    """The inputs of the op that made a tensor, with the numbers that they had then.

    While gradients are recorded, they also have their history.
    """
    grad_fn = tensor.grad_fn
    for source, value, is_tracked in zip(grad_fn.inputs, grad_fn.values, grad_fn.tracked, strict=False):
        if not (is_tracked and context.records_gradients):
            yield tensor.wrap(value)
        elif source.grad_fn:
            yield source
        else:  # A leaf may have been assigned since.
            earlier = tensor.wrap(value)
            earlier.requires_grad = True
            earlier.grad_fn = _grad_fn(Reshape(source.shape), (source,), [value], [True])
            yield earlier


@contextmanager
def _where_made(tensor: AnyTensor) -> Iterator[Node | None]:
    """Record ops in the layer and the branch that made `tensor`. Gives that branch's guard."""
    trace, grad_fn = context.trace, tensor.grad_fn
    if trace is None or grad_fn is None:
        yield trace.guard if trace else None
        return
    guard = trace.joint_guard(grad_fn.guard)
    labels = changed(context, scope=grad_fn.scope, role="backward")
    with changed(trace, guard=guard, differentiating=tensor.value), labels:
        yield guard


def _sum_broadcast_axes(gradient: AnyTensor, source: AnyTensor) -> AnyTensor:
    if gradient.shape == source.shape:
        return gradient
    padded = (1,) * (gradient.ndim - source.ndim) + source.shape
    axes = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
    return gradient.sum(axes, keepdims=True).reshape(source.shape)


# Arithmetic on gradients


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
        nowhere = _full_like(self.ids, _NO_ROW, (self.count,))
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


def add_gradients(first: AnyGradient | None, second: AnyGradient) -> AnyGradient:
    """The sum of two gradients of one tensor. It is sparse if both are."""
    if first is None:
        return second
    if isinstance(first, SparseGradient) and isinstance(second, SparseGradient):
        return SparseGradient(_concat(first.ids, second.ids), _concat(first.rows, second.rows), first.count)
    return dense(first) + dense(second)


def merge_gradients(trace: Trace, branches: Sequence[tuple[Node | None, AnyGradient]]) -> AnyGradient:
    """From each branch's guard and gradient, the gradient of the one that runs; zeros if none does."""

    def merged(part: Callable[[AnyGradient], AnyTensor], otherwise: float) -> AnyTensor:
        operands = []
        for guard, gradient in branches:
            with changed(trace, guard=guard):
                value = part(gradient)
                operands += [value.wrap(guard), value]
        return operands[0].apply(ops.Merge(), *operands[1:], _full_like(value, otherwise))

    sparse = [gradient for _, gradient in branches if isinstance(gradient, SparseGradient)]
    if len(sparse) < len(branches):
        return merged(dense, 0)
    length = max(len(gradient.ids) for gradient in sparse)

    def padded(part: AnyTensor, filler: float) -> AnyTensor:
        missing = length - len(part)
        return _concat(part, _full_like(part, filler, (missing, *part.shape[1:]))) if missing else part

    ids = merged(lambda gradient: padded(gradient.ids, _NO_ROW), _NO_ROW)
    return SparseGradient(ids, merged(lambda gradient: padded(gradient.rows, 0), 0), sparse[0].count)


def _full_like(like: AnyTensor, number: float, shape: Shape | None = None) -> AnyTensor:
    """A constant tensor of `like`'s type, and by default of its shape."""
    scalar = like.generate(Constant(float(number) if like.dtype.kind == "f" else number, like.dtype))
    return scalar.broadcast_to(like.shape if shape is None else shape)


def _concat(first: AnyTensor, second: AnyTensor) -> AnyTensor:
    shape, corner = (len(first) + len(second), *first.shape[1:]), (0,) * (first.ndim - 1)
    return first.apply(Pad((0, *corner), shape)) + second.apply(Pad((len(first), *corner), shape))

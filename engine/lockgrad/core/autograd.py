"""Reverse-mode differentiation. Gradients are summed in one order: the reverse of creation."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lockgrad.core import gradients
from lockgrad.core.context import changed, context, no_grad, once
from lockgrad.core.gradients import AnyGradient, AnyTensor, SparseGradient, input_gradient
from lockgrad.core.mutable_array import ArrayValue
from lockgrad.errors import GradientError, ShapeError, user_line
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.op import Op

_creations = itertools.count()

CustomRule = Callable[[int, AnyTensor], AnyGradient]
"""A compiled call's stand-in for an op: from an input's position and the result's gradient, the input's."""


@dataclass(slots=True)
class GradFn:
    """How a tensor was made: all that its backward pass needs."""

    op: Op | CustomRule
    inputs: tuple[AnyTensor, ...]
    values: tuple[ArrayValue, ...]
    """The inputs as they were then; a parameter may have been assigned since."""
    creation: int
    guard: Node | None
    scope: str


def record_op(
    result: AnyTensor, op: Op | CustomRule, inputs: tuple[AnyTensor, ...], values: Iterable[ArrayValue]
) -> None:
    """Let gradients flow from `result` to those of its inputs that require one."""
    for each in inputs:
        result.requires_grad |= each.requires_grad
        result.no_gradient = result.no_gradient or each.no_gradient
    if result.requires_grad:
        guard = context.trace.guard if context.trace else None
        result.grad_fn = GradFn(op, inputs, tuple(values), next(_creations), guard, context.scope)


def backward(loss: AnyTensor, parameters: Iterable[AnyTensor] | None = None) -> None:
    """The work of `Tensor.backward`."""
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
        for leaf, total in vjp(loss, gradients.full_like(loss, 1), parameters).items():
            leaf.grad = as_grad(gradients.add(leaf.grad, total))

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
        "it is computed from a `.grad`, and gradients of gradients are not supported; "
        "if that gradient is meant as a constant, use `.grad.detach()`"
    )
    return copy


def vjp(
    result: AnyTensor, gradient: AnyTensor, parameters: Iterable[AnyTensor] | None = None
) -> dict[AnyTensor, AnyGradient]:
    """From the gradient of `result`, that of each leaf behind it, or of those among `parameters`."""
    made, leaves = history(result)
    wanted = leaves if parameters is None else leaves & set(parameters)
    for tensor in made:
        if not wanted.isdisjoint(tensor.grad_fn.inputs):
            wanted.add(tensor)
    sums = {result: gradient}
    with no_grad():
        for tensor in reversed(made):
            total = sums.pop(tensor, None)
            for position, source in enumerate(tensor.grad_fn.inputs):
                if total is not None and source in wanted:
                    sums[source] = _with_share(sums.get(source), tensor, total, position)
    return sums


def history(result: AnyTensor) -> tuple[list[AnyTensor], set[AnyTensor]]:
    """The computed tensors behind `result` in their order of creation, and the leaves."""
    seen, pending = {result}, [result]
    while pending:
        grad_fn = pending.pop().grad_fn
        for source in grad_fn.inputs if grad_fn else ():
            if source.requires_grad and source not in seen:
                seen.add(source)
                pending.append(source)
    leaves = {each for each in seen if not each.grad_fn}
    return sorted(seen - leaves, key=lambda each: each.grad_fn.creation), leaves


def _with_share(
    so_far: AnyGradient | None, tensor: AnyTensor, total: AnyGradient, position: int
) -> AnyGradient:
    """The gradient so far of one of a tensor's inputs, plus its share of the tensor's `total` gradient."""
    op, source = tensor.grad_fn.op, tensor.grad_fn.inputs[position]
    with _where_made(tensor.grad_fn) as reached:
        total, values = gradients.dense(total), map(tensor.wrap, tensor.grad_fn.values)
        share = op(position, total) if callable(op) else input_gradient(op, position, total, tensor, *values)
        if not isinstance(share, SparseGradient):
            share = _sum_broadcast_axes(share, source)
    with _where_made(source.grad_fn) as needed:
        if context.trace and reached is not None and reached is not needed and not isinstance(op, Merge):
            share = gradients.of_branches(context.trace, [(reached, share)])
        return gradients.add(so_far, share)


@contextmanager
def _where_made(grad_fn: GradFn | None) -> Iterator[Node | None]:
    """Gradient ops belong to their forward op's layer and branch. Gives that branch's guard."""
    trace = context.trace
    if trace is None or grad_fn is None:
        yield trace.guard if trace else None
        return
    guard, forward = trace.joint_guard(grad_fn.guard), (grad_fn.op, grad_fn.values)
    labels = changed(context, scope=grad_fn.scope, role="backward")
    with changed(trace, guard=guard, differentiating=forward), labels:
        yield guard


def _sum_broadcast_axes(gradient: AnyTensor, source: AnyTensor) -> AnyTensor:
    if gradient.shape == source.shape:
        return gradient
    padded = (1,) * (gradient.ndim - source.ndim) + source.shape
    axes = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
    return gradient.sum(axes, keepdims=True).reshape(source.shape)

"""Reverse-mode differentiation. Gradients are summed in one order: the reverse of creation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lockgrad.core import gradients
from lockgrad.core.branches import both
from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.functions import ones
from lockgrad.core.sparse import Gradient
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import once, user_line
from lockgrad.core.variable import GradFn
from lockgrad.errors import GradientError, ShapeError
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge


def backward(loss: Tensor, parameters: Iterable[Tensor] | None = None) -> None:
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
        for leaf, total in gradients_of(loss, ones(loss.shape, loss.dtype), parameters).items():
            leaf.grad = gradients.published(gradients.add(leaf.grad, total))

    if loss.requires_grad:
        with no_grad():
            once(accumulate)


def gradients_of(
    result: Tensor, gradient: Tensor, parameters: Iterable[Tensor] | None = None
) -> dict[Tensor, Gradient]:
    """From the gradient of `result`, that of each leaf behind it, or of those among `parameters`."""
    with no_grad():
        return _Pass(result, gradient, parameters).run()


class _Pass:
    def __init__(self, result: Tensor, gradient: Tensor, parameters: Iterable[Tensor] | None) -> None:
        self.made, leaves = history(result)
        self.wanted = leaves if parameters is None else leaves & set(parameters)
        for tensor, origin in self.made:
            if not self.wanted.isdisjoint(origin.inputs):
                self.wanted.add(tensor)
        self.sums: dict[Tensor, Gradient] = {result: gradient}

    def run(self) -> dict[Tensor, Gradient]:
        for tensor, origin in reversed(self.made):
            if tensor in self.sums:
                self._distribute(tensor, origin)
        return self.sums

    def _distribute(self, tensor: Tensor, origin: GradFn) -> None:
        """Pass a tensor's finished gradient on to its inputs."""
        total = self.sums.pop(tensor)
        for position, source in enumerate(origin.inputs):
            if source not in self.wanted:
                continue
            with _where_made(origin) as reached:
                values = (Tensor(value, copy=False) for value in origin.values)
                share = origin.op.gradient(position, gradients.dense(total), tensor, *values)
                if isinstance(share, Tensor):
                    share = _sum_broadcast_axes(share, source)
            with _where_made(source.origin) as needed:
                if reached is not None and reached is not needed and not isinstance(origin.op, Merge):
                    assert context.trace is not None
                    share = gradients.of_branches(context.trace, [(reached, share)])
                self.sums[source] = gradients.add(self.sums.get(source), share)


def history(loss: Tensor) -> tuple[list[tuple[Tensor, GradFn]], set[Tensor]]:
    """The computed tensors behind `loss` in their order of creation, and the leaves."""
    seen, pending = {loss}, [loss]
    while pending:
        origin = pending.pop().origin
        for source in origin.inputs if origin else ():
            if source.requires_grad and source not in seen:
                seen.add(source)
                pending.append(source)
    made = [(tensor, tensor.origin) for tensor in seen if tensor.origin]
    return sorted(made, key=lambda pair: pair[1].creation), {each for each in seen if not each.origin}


@contextmanager
def _where_made(origin: GradFn | None) -> Iterator[Node | None]:
    """Gradient ops belong to their forward op's layer and branch. Gives that branch's guard."""
    trace = context.trace
    if trace is None or origin is None:
        yield trace.guard if trace else None
        return
    guard = both(trace, origin.guard)
    backward = changed(context, scope=origin.scope, role="backward")
    with changed(trace, guard=guard, differentiating=origin), backward:
        yield guard


def _sum_broadcast_axes(gradient: Tensor, source: Tensor) -> Tensor:
    if gradient.shape == source.shape:
        return gradient
    padded = (1,) * (gradient.ndim - source.ndim) + source.shape
    axes = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
    return gradient.sum(axes, keepdims=True).reshape(source.shape)

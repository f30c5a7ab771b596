"""Reverse-mode differentiation. Gradients are summed in one order: the reverse of creation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lockgrad.core import gradients
from lockgrad.core.branches import both
from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.errors import ShapeError
from lockgrad.core.functions import full, ones
from lockgrad.core.ops.elementwise import Merge
from lockgrad.core.sparse import NO_ROW, Gradient, RowGradient
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Node, once
from lockgrad.core.variable import Origin


def backward(loss: Tensor, parameters: Iterable[Tensor] | None = None) -> None:
    if loss.size != 1:
        raise ShapeError(f"`backward` needs a single number, not {list(loss.shape)}; take a sum or a mean")
    if not loss.requires_grad:
        return  # The branch that ran used no parameter, so every gradient is zero.
    with no_grad():
        once(lambda: _Pass(loss, parameters).run())


class _Pass:
    def __init__(self, loss: Tensor, parameters: Iterable[Tensor] | None) -> None:
        self.made, leaves = _history(loss)
        self.wanted = leaves if parameters is None else leaves & set(parameters)
        for tensor, origin in self.made:
            if not self.wanted.isdisjoint(origin.inputs):
                self.wanted.add(tensor)
        self.sums: dict[Tensor, Gradient] = {loss: ones(loss.shape, loss.dtype)}

    def run(self) -> None:
        for tensor, origin in reversed(self.made):
            if tensor in self.sums:
                self._distribute(tensor, origin)
        for leaf, total in self.sums.items():
            leaf.grad = gradients.add(leaf.grad, total)

    def _distribute(self, tensor: Tensor, origin: Origin) -> None:
        """Pass a tensor's finished gradient on to its inputs."""
        total = self.sums.pop(tensor)
        for position, source in enumerate(origin.inputs):
            if source not in self.wanted:
                continue
            with _where_made(origin) as reached:
                values = map(Tensor, origin.values)
                share = origin.op.gradient(position, gradients.dense(total), tensor, *values)
                if isinstance(share, Tensor):
                    share = _sum_broadcast_axes(share, source)
            if share is None:
                continue
            with _where_made(source.origin) as needed:
                if reached is not None and reached is not needed and not isinstance(origin.op, Merge):
                    share = _zero_unless(reached, share)
                self.sums[source] = gradients.add(self.sums.get(source), share)


def _history(loss: Tensor) -> tuple[list[tuple[Tensor, Origin]], set[Tensor]]:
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
def _where_made(origin: Origin | None) -> Iterator[Node | None]:
    """Gradient ops belong to their forward op's layer and branch. Gives that branch's guard."""
    trace = context.trace
    if trace is None or origin is None:
        yield trace.guard if trace else None
        return
    guard = both(trace, origin.guard)
    with changed(trace, guard=guard, differentiating=origin), changed(context, scope=origin.scope):
        yield trace.guard


def _zero_unless(guard: Node, gradient: Gradient) -> Gradient:
    def merged(value: Tensor, otherwise: float) -> Tensor:
        return Tensor(guard).apply(Merge(), value, full(value.shape, otherwise, value.dtype))

    if isinstance(gradient, RowGradient):
        return RowGradient(merged(gradient.ids, NO_ROW), merged(gradient.rows, 0), gradient.count)
    return merged(gradient, 0)


def _sum_broadcast_axes(gradient: Tensor, source: Tensor) -> Tensor:
    if gradient.shape == source.shape:
        return gradient
    padded = (1,) * (gradient.ndim - source.ndim) + source.shape
    axes = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
    return gradient.sum(axes, keepdims=True).reshape(source.shape)

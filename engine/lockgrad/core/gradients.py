"""Arithmetic on gradients, which may be dense or rows of a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lockgrad.core.context import changed
from lockgrad.core.functions import arange, concat, full, take
from lockgrad.core.sparse import NO_ROW, Gradient, SparseGradient
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Trace
from lockgrad.core.variable import as_gradient
from lockgrad.ir.dtypes import INT64
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.rows import FirstOccurrence, Scatter, ScatterAdd


def add(first: Gradient | None, second: Gradient) -> Gradient:
    if first is None:
        return second
    if isinstance(first, SparseGradient) and isinstance(second, SparseGradient):
        return SparseGradient(concat([first.ids, second.ids]), concat([first.rows, second.rows]), first.count)
    return dense(first) + dense(second)


def published(gradient: Gradient) -> Gradient:
    """The value for one tensor's `grad`: shared with no other's, and marked as a gradient."""
    if isinstance(gradient, SparseGradient):
        return replace(gradient, rows=as_gradient(gradient.rows.detach()))
    return as_gradient(gradient.detach())


def of_branches(trace: Trace, branches: Sequence[tuple[Node | None, Gradient]]) -> Gradient:
    """From each branch's guard and gradient, the gradient of the one that runs; zeros if none does."""

    def merged(part: Callable[[Any], Tensor], otherwise: float) -> Tensor:
        operands = []
        for guard, gradient in branches:
            assert guard is not None
            with changed(trace, guard=guard):
                operands += [Tensor(guard), part(gradient)]
        last = full(operands[-1].shape, otherwise, operands[-1].dtype)
        return operands[0].apply(Merge(), *operands[1:], last)

    sparse = [gradient for _, gradient in branches if isinstance(gradient, SparseGradient)]
    if len(sparse) < len(branches):
        return merged(dense, 0)
    length = max(len(gradient.ids) for gradient in sparse)

    def padded(part: Tensor, filler: float) -> Tensor:
        missing = length - len(part)
        return concat([part, full((missing, *part.shape[1:]), filler, part.dtype)]) if missing else part

    ids = merged(lambda gradient: padded(gradient.ids, NO_ROW), NO_ROW)
    return SparseGradient(ids, merged(lambda gradient: padded(gradient.rows, 0), 0), sparse[0].count)


def coalesced(gradient: SparseGradient) -> SparseGradient:
    """Each id once, with the sum of its rows. Its other places are left with `NO_ROW` and zeros."""
    ids, length = gradient.ids, len(gradient.ids)
    first = ids.apply(FirstOccurrence())
    rows = gradient.rows.apply(ScatterAdd(length), first)
    return replace(gradient, ids=ids.where(first == arange(length), NO_ROW), rows=rows)


def spread(gradient: SparseGradient) -> Tensor:
    """A coalesced gradient for every row of the table.

    It is a lookup, which compiles into the loop that reads it: nothing table-sized is stored.
    """
    nowhere = full((gradient.count,), NO_ROW, INT64)
    places = nowhere.apply(Scatter(), gradient.ids, arange(len(gradient.ids)))
    return take(gradient.rows, places)


def dense(gradient: Gradient) -> Tensor:
    return spread(coalesced(gradient)) if isinstance(gradient, SparseGradient) else gradient

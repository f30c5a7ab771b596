"""The ops that depend on the order along an axis: `cumsum`, `sort` and `topk`."""

import math
from typing import NamedTuple

from lockgrad.core.indexing import flat_places
from lockgrad.core.tensor import Tensor, take
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import INT64
from lockgrad.ir.ops.lines import ArgSort, CumSum, LineOp


class Sorted(NamedTuple):
    values: Tensor
    indices: Tensor
    """Where each value stood along the axis."""


def cumsum(x: Tensor, axis: int) -> Tensor:
    """The running sums along an axis. Integers and booleans give int64."""
    return _along(x, axis, CumSum())


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Sorted:
    """The elements in order along an axis. Equal ones keep their order, and NaN counts as the largest."""
    return topk(x, x.shape[x.checked_axis(axis)], axis, largest=descending)


def topk(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> Sorted:
    """The `k` largest or least elements along an axis, ordered as `sort` would."""
    axis = x.checked_axis(axis)
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError("k", f"must be from 0 to the axis's size, {x.shape[axis]}, not {k}")
    indices = _along(x, axis, ArgSort(int(k), bool(largest)))
    return Sorted(take(x.reshape(x.size), flat_places(x.shape, axis, indices)), indices)


def _along(x: Tensor, axis: int, op: LineOp) -> Tensor:
    axis = x.checked_axis(axis)
    moved = (x if x.dtype.kind == "f" else x.astype(INT64)).permute(
        *range(axis), *range(axis + 1, x.ndim), axis
    )
    *others, length = moved.shape
    lines = moved.reshape(math.prod(others), length).apply(op)
    return lines.reshape(*others, lines.shape[1]).permute(*range(axis), -1, *range(axis, x.ndim - 1))

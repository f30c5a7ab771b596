"""Functions that make or join tensors."""

import functools
import itertools
from collections.abc import Sequence

from numpy.typing import DTypeLike

from lockgrad.core.context import context
from lockgrad.core.tensor import Operand, Tensor, constant, elementwise, promote
from lockgrad.errors import ShapeError
from lockgrad.ir import dtypes
from lockgrad.ir.dtypes import BOOL
from lockgrad.ir.ops.elementwise import MAXIMUM, MINIMUM, OR
from lockgrad.ir.ops.views import Pad


def full(shape: Sequence[int], value: Tensor | float, dtype: DTypeLike | None = None) -> Tensor:
    wanted = context.default_float if dtype is None else dtypes.supported(dtype)
    scalar = value.astype(wanted) if isinstance(value, Tensor) else constant(value, wanted)
    return scalar.broadcast_to(shape)


def zeros(shape: Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    return full(shape, 1, dtype)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Tensor:
    """`chosen` where `condition` holds, else `otherwise`. Both are computed; an `if` would skip one."""
    first, second = promote(chosen, otherwise)
    return first.where(condition, second)


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise(MAXIMUM, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise(MINIMUM, a, b)


def pad(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros before and after each axis."""
    if len(widths) != x.ndim or any(min(pair) < 0 for pair in widths):
        raise ShapeError(f"cannot pad {list(x.shape)} by {list(widths)}")
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    return x if shape == x.shape else x.apply(Pad(tuple(before for before, _ in widths), shape))


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis. It is a sum of padded parts, which compiles to one loop."""
    parts = promote(*parts)
    rank = parts[0].ndim
    others = {(part.ndim, *part.shape[:axis], *part.shape[axis:][1:]) for part in parts}
    if len(others) > 1 or not -rank <= axis < rank:
        listed = " and ".join(str(list(part.shape)) for part in parts)
        raise ShapeError(f"cannot join {listed} along axis {axis}")
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))

    def placed(part: Tensor, end: int) -> Tensor:
        widths = [(0, 0)] * rank
        widths[axis] = (end - part.shape[axis], ends[-1] - end)
        return pad(part, widths)

    return functools.reduce(
        lambda a, b: a.apply(OR, b) if a.dtype == BOOL else a + b, map(placed, parts, ends)
    )


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concat([part.unsqueeze(axis) for part in parts], axis)

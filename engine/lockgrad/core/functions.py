"""Functions that make, pad or join tensors, and those that work element by element."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.core.context import context
from lockgrad.core.tensor import Operand, Tensor, arange, as_tensor, constant, elementwise, promote, take
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir import dtypes
from lockgrad.ir.dtypes import BOOL, INT64, UINT8
from lockgrad.ir.ops.elementwise import EXPM1, LOG1P, MAXIMUM, MINIMUM, OR
from lockgrad.ir.ops.views import Pad, Reshape
from lockgrad.messages import listed

# For each mode of `pad`: from places that may lie outside an axis, and its last one, the places to read.
_PADDED_PLACES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "reflect": lambda places, last: last - (last - places.abs()).abs(),
    "replicate": lambda places, last: places.clamp(0, last),
    "circular": lambda places, last: places % (last + 1),
}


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


def log1p(x: Operand) -> Tensor:
    """`log(1 + x)`, accurate near zero."""
    return elementwise(LOG1P, x)


def expm1(x: Operand) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""
    return elementwise(EXPM1, x)


def sign(x: Tensor) -> Tensor:
    """1 above zero, -1 below it, and else 0, in `x`'s type."""
    signs = (x > 0).astype(INT64) - (x < 0).astype(INT64)
    return signs.astype(x.dtype).where(True, x)  # So it has a gradient, which is zero.


def isnan(x: Tensor) -> Tensor:
    return as_tensor(x != x)


def clone(x: Tensor) -> Tensor:
    """A new tensor with the present numbers. Unlike `detach`, it passes its gradient on."""
    return x.apply(Reshape(x.shape))


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros above a diagonal. Diagonal 1 lies above the main one."""
    return x.where(_diagonals(x) <= diagonal, zeros((), x.dtype))


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros below a diagonal."""
    return x.where(_diagonals(x) >= diagonal, zeros((), x.dtype))


def _diagonals(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"a tensor of {list(x.shape)} holds no matrix, and so has no diagonal")
    return arange(x.shape[-1]) - arange(x.shape[-2]).unsqueeze(1)


def pad(
    x: Tensor, widths: Sequence[int] | Sequence[tuple[int, int]], mode: str = "constant", value: float = 0
) -> Tensor:
    """Add elements at the ends of the axes; a negative width cuts some off.

    `widths` is PyTorch's flat list, which starts at the last axis, or NumPy's (before, after) for each axis.
    `mode` is `constant`, which adds `value`, or `reflect`, `replicate` or `circular`.
    """
    if mode != "constant" and mode not in _PADDED_PLACES:
        raise ArgumentError("mode", f"must be one of {listed(['constant', *_PADDED_PLACES])}, not {mode!r}")
    if mode != "constant" and value:
        raise ArgumentError("value", f"has no effect in the mode `{mode}`")
    pairs = _width_pairs(x, widths)
    if mode != "constant":
        for axis, (before, after) in enumerate(pairs):
            x = _extended(x, axis, before, after, mode) if before or after else x
        return x
    starts = tuple(max(before, 0) for before, _ in pairs)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
    kept = x[tuple(slice(max(-a, 0), max(n + b, 0)) for n, (a, b) in zip(x.shape, pairs, strict=True))]
    if shape == kept.shape:
        return kept
    padded = kept.apply(Pad(starts, shape))
    if not value:
        return padded
    return padded.where(ones(kept.shape, UINT8).apply(Pad(starts, shape)), full((), value, x.dtype))


def _width_pairs(x: Tensor, widths: Any) -> list[tuple[int, int]]:
    pairs = list(widths)
    if np.ndim(widths) == 1 and len(widths) % 2 == 0:
        pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + [*zip(widths[::2], widths[1::2], strict=True)][::-1]
    is_paired = len(pairs) == x.ndim and all(np.shape(pair) == (2,) for pair in pairs)
    if not is_paired or any(size + sum(pair) < 0 for size, pair in zip(x.shape, pairs, strict=True)):
        raise ShapeError(f"cannot pad {list(x.shape)} by {list(widths)}")
    return [(int(before), int(after)) for before, after in pairs]


def _extended(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """`x` with one axis made longer by copies of its own elements."""
    size = x.shape[axis]
    if not size or (mode == "reflect" and max(before, after) >= size):
        raise ShapeError(f"an axis of size {size} is too short to {mode} {max(before, after)} elements")
    places = _PADDED_PLACES[mode](arange(before + size + after) - before, size - 1)
    return take(x.transpose(0, axis), places).transpose(0, axis)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis. It is a sum of padded parts, which compiles to one loop."""
    parts = promote(*parts)
    rank = parts[0].ndim
    others = {(part.ndim, *part.shape[:axis], *part.shape[axis:][1:]) for part in parts}
    if len(others) > 1 or not -rank <= axis < rank:
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        raise ShapeError(f"cannot join {shapes} along axis {axis}")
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

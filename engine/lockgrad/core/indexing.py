"""`tensor[...]`: integers, slices, `None`, `...`, and one tensor or list of row numbers."""

from typing import Any

import numpy as np

from lockgrad.core.functions import arange, checked_ids, take
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import user_line
from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import BOOL
from lockgrad.ir.ops.views import Slice


def index(x: Tensor, key: Any) -> Tensor:
    parts = _spelled_out(key if isinstance(key, tuple) else (key,), x)
    axis = 0
    for part in parts:
        if part is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(part, slice):
            x, axis = _slice(x, axis, range(x.shape[axis])[part]), axis + 1
        elif isinstance(part, int | np.integer):
            if not -x.shape[axis] <= part < x.shape[axis]:
                raise IndexError(f"{user_line()}: an axis of size {x.shape[axis]} has no index {part}")
            start = int(part) % x.shape[axis]
            x = _slice(x, axis, range(start, start + 1)).squeeze(axis)
        else:
            ids = _as_ids(part, x.shape[axis])
            x, axis = _pick(x, axis, ids), axis + ids.ndim
    return x


def _spelled_out(parts: tuple[Any, ...], x: Tensor) -> list[Any]:
    used = sum(part is not None and part is not ... for part in parts)
    if used > x.ndim:
        raise IndexError(f"{user_line()}: {used} indices are too many for a tensor of {list(x.shape)}")
    if sum(isinstance(part, Tensor | np.ndarray | list) for part in parts) > 1:
        raise ShapeError(f"{user_line()}: only one axis at a time can be indexed by a tensor")
    everything = [slice(None)] * (x.ndim - used)
    return [each for part in parts for each in (everything if part is ... else [part])]


def _as_ids(part: Any, size: int) -> Tensor:
    ids = part if isinstance(part, Tensor) else Tensor(part)
    if ids.dtype == BOOL:
        raise ShapeError(f"{user_line()}: a mask would make the shape depend on the data; use `where`")
    return checked_ids(ids, size, "index")


def _slice(x: Tensor, axis: int, places: range) -> Tensor:
    if places.step != 1:
        return _pick(x, axis, arange(len(places)) * places.step + places.start)
    if len(places) == x.shape[axis]:
        return x
    starts = tuple(places.start if each == axis else 0 for each in range(x.ndim))
    return x.apply(Slice(starts, (*x.shape[:axis], len(places), *x.shape[axis + 1 :])))


def _pick(x: Tensor, axis: int, ids: Tensor) -> Tensor:
    if axis == 0:
        return take(x, ids)
    picked = take(x.permute(axis, *range(axis), *range(axis + 1, x.ndim)), ids)
    moved = ids.ndim + axis
    return picked.permute(*range(ids.ndim, moved), *range(ids.ndim), *range(moved, picked.ndim))

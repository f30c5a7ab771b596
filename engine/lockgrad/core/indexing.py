"""Picking elements: `x[key]` by NumPy's rules, and `gather`, `scatter_add` and `split` by PyTorch's.

Slices are views. All that picks by ids is one `Take` or `ScatterAdd`, with the picked axes joined into one.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lockgrad.core.tensor import Operand, Tensor, arange, checked_ids, promote, take, whole_numbers
from lockgrad.errors import ArgumentError, ShapeError, user_line
from lockgrad.ir.dtypes import BOOL, INT64, Array, Shape
from lockgrad.ir.ops.elementwise import broadcast_shape
from lockgrad.ir.ops.rows import CheckIndex, ScatterAdd
from lockgrad.ir.ops.views import Slice


class _Mask(NamedTuple):
    """Booleans in a key. They are known while a step is traced, so the result's shape is too."""

    marks: Array


_Part = int | slice | Tensor | _Mask | None


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for integers, slices, `None`, `...`, and any number of tensors, arrays and lists of ids."""
    given = [part if part is ... else _as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    result, axis, picks = x, 0, {}
    for part in _without_ellipsis(given, x):
        if part is None:
            result, axis = result.unsqueeze(axis), axis + 1
        elif isinstance(part, slice):
            result, axis = _slice(result, axis, range(result.shape[axis])[part]), axis + 1
        elif isinstance(part, int):
            result = _select(result, axis, part)
        elif isinstance(part, _Mask):
            result, picks[axis] = _masked_rows(result, axis, part.marks)
            axis += 1
        else:
            picks[axis], axis = _checked_index(part, result.shape[axis]), axis + 1
    if picks:
        result = _pick(result, picks, min(picks) if _ids_are_adjacent(given) else 0)
    result.name = x.name
    return x.reshape(x.shape) if result is x else result  # All of a parameter must not follow its updates.


def _as_part(part: Any) -> _Part:
    if part is None or isinstance(part, slice):
        return part
    if isinstance(part, Tensor):
        if part.dtype == BOOL:
            raise ShapeError(f"{user_line()}: a mask would make the shape depend on the data; use `where`")
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    array = np.asarray(part)
    if array.dtype == BOOL:
        return _Mask(array)
    return Tensor(array, None if array.size else INT64)


def _without_ellipsis(parts: list[Any], x: Tensor) -> list[_Part]:
    if sum(part is ... for part in parts) > 1:
        raise IndexError(f"{user_line()}: an index can have only one `...`")
    used = sum(p.marks.ndim if isinstance(p, _Mask) else p is not None and p is not ... for p in parts)
    if used > x.ndim:
        raise IndexError(f"{user_line()}: {used} indices are too many for a tensor of {list(x.shape)}")
    everything = [slice(None)] * (x.ndim - used)
    return [each for part in parts for each in (everything if part is ... else [part])]


def _ids_are_adjacent(parts: list[Any]) -> bool:
    """Whether a key's ids and integers are neighbours. Their axes then stay in place, and else come first."""
    places = [place for place, part in enumerate(parts) if isinstance(part, int | Tensor | _Mask)]
    return places[-1] - places[0] + 1 == len(places)


def _slice(x: Tensor, axis: int, places: range) -> Tensor:
    if places.step != 1:
        return _pick(x, {axis: arange(len(places)) * places.step + places.start}, axis)
    if len(places) == x.shape[axis]:
        return x
    starts = tuple(places.start if each == axis else 0 for each in range(x.ndim))
    return x.apply(Slice(starts, (*x.shape[:axis], len(places), *x.shape[axis + 1 :])))


def _select(x: Tensor, axis: int, place: int) -> Tensor:
    if not -x.shape[axis] <= place < x.shape[axis]:
        raise IndexError(f"{user_line()}: an axis of size {x.shape[axis]} has no index {place}")
    start = place % x.shape[axis]
    return _slice(x, axis, range(start, start + 1)).squeeze(axis)


def _masked_rows(x: Tensor, axis: int, marks: Array) -> tuple[Tensor, Tensor]:
    """`x` with the axes that a mask covers joined into one, and the places along it that are marked."""
    end = axis + marks.ndim
    if x.shape[axis:end] != marks.shape:
        raise IndexError(
            f"{user_line()}: a mask of {list(marks.shape)} does not fit axes of {list(x.shape[axis:end])}"
        )
    return x.reshape(*x.shape[:axis], marks.size, *x.shape[end:]), Tensor(np.flatnonzero(marks))


def _checked_index(ids: Tensor, size: int) -> Tensor:
    """The ids, counted from the start. One that is out of range stays as it is, for the error to show."""
    whole = whole_numbers(ids)
    from_start = (whole + size).where((whole < 0) & (whole >= -size), whole)
    return from_start.apply(CheckIndex(size, ids.name or "index"))


def _pick(x: Tensor, picks: dict[int, Tensor], place: int) -> Tensor:
    """The elements at the ids that `picks` has for some axes. The ids' own axes go to `place`."""
    rank = len(broadcast_shape(*(ids.shape for ids in picks.values())))
    rows, *later = picks.values()
    for axis, ids in zip([*picks][1:], later, strict=True):
        rows = rows * x.shape[axis] + ids
    others = [axis for axis in range(x.ndim) if axis not in picks]
    table = _permuted(x, [*picks, *others])
    if later:
        table = table.reshape(math.prod(table.shape[: len(picks)]), *table.shape[len(picks) :])
    picked = take(table, rows)
    return _permuted(picked, [*range(rank, rank + place), *range(rank), *range(rank + place, picked.ndim)])


def _permuted(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else x.permute(order)


def gather(x: Tensor, axis: int, index: Tensor | ArrayLike) -> Tensor:
    """The elements at `index` along an axis: for axis 1, `result[i, j] = x[i, index[i, j]]`."""
    return take(x.reshape(x.size), _checked_places(x, axis, index))


def scatter_add(x: Tensor, axis: int, index: Tensor | ArrayLike, src: Operand) -> Tensor:
    """`x` with `src` added at `index` along an axis: for axis 1, `result[i, index[i, j]] += src[i, j]`."""
    places = _checked_places(x, axis, index)
    x, terms = promote(x, src)
    terms = terms[tuple(map(slice, places.shape))] if terms.ndim == places.ndim else terms
    if terms.shape not in (places.shape, ()):
        raise ShapeError(f"`src` of {list(terms.shape)} is too small for an index of {list(places.shape)}")
    wide = x.dtype if x.dtype.kind == "f" else INT64
    rows = terms.astype(wide).broadcast_to(places.shape).reshape(places.size)
    sums = rows.apply(ScatterAdd(x.size), places.reshape(places.size))
    return (x.astype(wide) + sums.reshape(x.shape)).astype(x.dtype)


def _checked_places(x: Tensor, axis: int, index: Tensor | ArrayLike) -> Tensor:
    axis, ids = x.checked_axis(axis), index if isinstance(index, Tensor) else Tensor(index)
    if ids.ndim != x.ndim or any(ids.shape[at] > x.shape[at] for at in range(x.ndim) if at != axis):
        raise ShapeError(
            f"an index of {list(ids.shape)} does not fit a tensor of {list(x.shape)} along axis {axis}: "
            "it needs as many axes, and no other may be longer"
        )
    return flat_places(x.shape, axis, checked_ids(ids, x.shape[axis], "index"))


def flat_places(shape: Shape, axis: int, ids: Tensor) -> Tensor:
    """Where the elements that `ids` names along one axis lie in the flattened tensor of this shape."""
    places = ids * math.prod(shape[axis + 1 :])
    for other, size in enumerate(ids.shape):
        if other != axis and size > 1:
            offsets = arange(size) * math.prod(shape[other + 1 :])
            places = places + offsets.reshape(size, *[1] * (ids.ndim - other - 1))
    return places


def split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Cut an axis into pieces of these sizes, or into pieces of one size, of which the last may be short."""
    axis = x.checked_axis(axis)
    length = x.shape[axis]
    if isinstance(sizes, int | np.integer):
        if sizes < 1:
            raise ArgumentError("sizes", f"must be at least 1, not {sizes}")
        bounds = [*range(0, max(length, 1), sizes), length]
    elif sum(sizes) != length or min(sizes, default=0) < 0:
        raise ShapeError(f"pieces of {list(sizes)} do not make up an axis of size {length}")
    else:
        bounds = [0, *itertools.accumulate(sizes)]
    return tuple(x[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(bounds))

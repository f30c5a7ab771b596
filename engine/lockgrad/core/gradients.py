"""Arithmetic on gradients, which may be dense or rows of a table."""

from dataclasses import replace

from lockgrad.core.dtypes import INT64
from lockgrad.core.functions import arange, concat, full, take
from lockgrad.core.ops.rows import AddRows, FirstPlaces, PutRows
from lockgrad.core.sparse import NO_ROW, Gradient, RowGradient
from lockgrad.core.tensor import Tensor


def add(first: Gradient | None, second: Gradient) -> Gradient:
    if first is None:
        return second
    if isinstance(first, RowGradient) and isinstance(second, RowGradient):
        return RowGradient(concat([first.ids, second.ids]), concat([first.rows, second.rows]), first.count)
    return dense(first) + dense(second)


def coalesced(gradient: RowGradient) -> RowGradient:
    """Each id once, with the sum of its rows. Its other places are left with `NO_ROW` and zeros."""
    ids, length = gradient.ids, len(gradient.ids)
    first = ids.apply(FirstPlaces())
    rows = gradient.rows.apply(AddRows(length), first)
    return replace(gradient, ids=ids.where(first == arange(length), NO_ROW), rows=rows)


def spread(gradient: RowGradient) -> Tensor:
    """A coalesced gradient for every row of the table.

    It is a lookup, which compiles into the loop that reads it: nothing table-sized is stored.
    """
    nowhere = full((gradient.count,), NO_ROW, INT64)
    places = nowhere.apply(PutRows(), gradient.ids, arange(len(gradient.ids)))
    return take(gradient.rows, places)


def dense(gradient: Gradient) -> Tensor:
    return spread(coalesced(gradient)) if isinstance(gradient, RowGradient) else gradient

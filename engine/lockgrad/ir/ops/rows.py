"""Primitives that pick rows of a table by their ids.

An id outside the table reads zeros and writes nothing. That keeps native code inside its memory,
and lets -1 pad a list of ids to a fixed length. `CheckBounds` refuses a user's bad id.
"""

import numpy as np

from lockgrad.errors import BoundsError, ShapeError
from lockgrad.ir.dtypes import FLOAT64, INT64, Array, Spec
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import is_long


def _inside(ids: Array, count: int) -> Array:
    return np.asarray((ids >= 0) & (ids < count))


class Take(Op):
    """`table[ids]`. With `sparse`, the table's gradient holds only the rows that were taken."""

    sparse: bool = False

    def spec(self, table: Spec, ids: Spec) -> Spec:
        if not table.shape:
            raise ShapeError("a scalar has no rows to take")
        return Spec(ids.shape + table.shape[1:], table.dtype)

    def compute(self, table: Array, ids: Array) -> Array:
        inside = _inside(ids, len(table))
        if inside.all():
            return np.asarray(table.take(ids, axis=0))
        rows = np.zeros(ids.shape + table.shape[1:], table.dtype)
        rows[inside] = table[ids[inside]]
        return rows


class ScatterAdd(Op):
    """A table of `count` zero rows, to which each row is added at its id, in order."""

    count: int

    def spec(self, rows: Spec, ids: Spec) -> Spec:
        return Spec((self.count, *rows.shape[1:]), rows.dtype)

    def compute(self, rows: Array, ids: Array) -> Array:
        table = np.zeros((self.count, *rows.shape[1:]), rows.dtype)
        inside = _inside(ids, self.count)
        if is_long(len(ids), rows.dtype):
            present, places = np.unique(ids[inside], return_inverse=True)
            table[present] = ScatterAdd(len(present)).compute(rows[inside].astype(FLOAT64), places)
        else:
            np.add.at(table, ids[inside], rows[inside])
        return table


class Scatter(Op):
    """The table with the rows at `ids`, which are distinct, replaced.

    With `in_place`, nothing reads the old table afterwards, so it need not be copied.
    """

    in_place: bool = False

    def spec(self, table: Spec, ids: Spec, rows: Spec) -> Spec:
        if rows.shape != ids.shape + table.shape[1:]:
            raise ShapeError(f"rows of {list(rows.shape)} do not fit a table of {list(table.shape)}")
        return table

    def compute(self, table: Array, ids: Array, rows: Array) -> Array:
        result = table if self.in_place and table.flags.writeable else table.copy()
        inside = _inside(ids, len(table))
        result[ids[inside]] = rows[inside]
        return result


class FirstOccurrence(Op):
    """For each id in a list, the place where that id first stands."""

    def spec(self, ids: Spec) -> Spec:
        return Spec(ids.shape, INT64)

    def compute(self, ids: Array) -> Array:
        _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        return first[inverse].astype(INT64)


class CheckBounds(Op):
    """The ids unchanged, or a `BoundsError` for the first that is not below `limit`."""

    limit: int
    field: str

    def spec(self, ids: Spec) -> Spec:
        return ids

    def compute(self, ids: Array) -> Array:
        outside = ~_inside(ids, self.limit)
        if outside.any():
            raise self.error(int(ids[outside][0]))
        return ids

    def error(self, value: int) -> BoundsError:
        return BoundsError.of(self.field, value, self.limit)


class CheckIndex(CheckBounds):
    """Refuses an index past either end of an axis. Those that count from the end have been turned by then."""

    def error(self, value: int) -> BoundsError:
        return BoundsError(
            f"`{self.field}` holds the value {value}, outside the range {-self.limit} to {self.limit - 1}"
        )


class CheckExponents(CheckBounds):
    """Refuses a negative exponent in an integer power."""

    limit: int = np.iinfo(INT64).max
    field: str = "exponent"

    def error(self, value: int) -> BoundsError:
        return BoundsError(
            f"an integer cannot be raised to the negative power {value}; make the base a float, "
            "as in `2.0 ** exponent`"
        )

"""Choosing the shape of the tile of results that a matmul keeps in registers."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu.codegen.function import lanes_for
from lockgrad.backends.cpu.target import Target
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.ops import ceil_div

_WIDEST_SHARED_PANEL = 32  # columns; threads take whole panels, and wider ones would share out unevenly
_SEQUENCE_TILES = 4  # in a row of the batch, so that short tiles at its end cost little


@dataclass(frozen=True)
class Tiling:
    """The shape of the tile of results that a matmul keeps in registers."""

    lanes: int
    vectors: int
    """A panel of the right operand is this many vectors wide."""
    row_axis: int
    rows: int
    whole_axes: tuple[int, ...]
    """Further row axes, which are so short that one tile takes all of them."""
    sharing: int
    """The number of rows that share one vector for their last columns, if those fill at most half of one."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tiling(loop: Loop, target: Target) -> Tiling:
    assert loop.product
    *outer, column_axis = loop.kept
    lanes = lanes_for(loop.shape[column_axis], target.lanes(loop.product.right.dtype))
    across = ceil_div(loop.shape[column_axis], lanes)
    *others, row_axis = (axis for axis in outer if loop.product.right.strides[axis] == 0)
    length, free = loop.shape[row_axis], target.registers - 1

    def cycles(shape: tuple[int, int, int]) -> tuple[float, int, int]:
        """The time for one term of the whole product, with two loads and two multiply-adds a cycle."""
        rows, vectors, sharing = shape
        tiles = itertools.product(_pieces(length, rows), _pieces(across, vectors))
        total = sum(
            m * n * (max(_sums(h, w, sharing), h + w, 8) + 0.5 + (h + 2 * w) / 8) for (m, h), (n, w) in tiles
        )
        return total, sharing, -rows

    heights = (1, 2, 4, 8, 16) if row_axis == loop.split else range(1, 17)
    widths: Sequence[int] = range(1, 7)
    if loop.split == column_axis:
        widths = [each for each in (1, 2, 4) if each * lanes <= _WIDEST_SHARED_PANEL]
    shapes = [(h, w, 1) for h in heights for w in widths if w <= across]
    if target.blends_for_free and across in widths[1:]:
        last_lanes = lanes_for(loop.shape[column_axis] - (across - 1) * lanes, lanes)
        shapes += [(h, across, lanes // last_lanes) for h in heights]
    fitting = [(h, w, s) for h, w, s in shapes if _sums(h, w, s) + w + (s > 1) <= free and h < 2 * length]
    rows, vectors, sharing = min(fitting, key=cycles)
    whole: list[int] = []
    for axis in reversed(others):
        height = length * math.prod(loop.shape[each] for each in (*whole, axis))
        if rows >= length and axis != loop.split and (height + 1) * vectors <= free:
            whole.append(axis)
    return Tiling(lanes, vectors, row_axis, rows, tuple(whole), sharing)


def _sums(rows: int, vectors: int, sharing: int) -> int:
    """The registers that hold a tile's sums. A term's columns, a factor and any blend need others."""
    return rows * (vectors - 1) + ceil_div(rows, sharing)


def _pieces(length: int, size: int) -> list[tuple[int, int]]:
    """The whole tiles of a length, and its remainder: how many of each there are, and how long they are."""
    return [pair for pair in ((length // size, size), (1, length % size)) if all(pair)]


def end_height(loop: Loop, tiling: Tiling) -> int:
    """The height of the tiles that end a call's rows.

    It is less than a whole tile's for sequences of an odd length, so that threads can share them one by one.
    """
    assert loop.product
    is_sequence = loop.split == tiling.row_axis and loop.row_size >= _SEQUENCE_TILES * tiling.rows
    may_be_packed = loop.product.left.strides[tiling.row_axis] == 1
    return math.gcd(tiling.rows, loop.row_size) if is_sequence and not may_be_packed else tiling.rows


def matmul_grain(loop: Loop, target: Target) -> int:
    tiling = choose_tiling(loop, target)
    sides = {tiling.row_axis: end_height(loop, tiling), loop.kept[-1]: tiling.columns}
    side = 1 if loop.split is None else sides.get(loop.split, 1)
    return side // math.gcd(side, loop.row_size)

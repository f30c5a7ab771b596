"""How a matmul is cut into sections that stay in a core's caches, and which operands are packed.

A section is some rows, some columns and some terms of the sum. A panel of the right operand stays in the
first-level cache while the section's rows of the left operand pass by from the second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu.codegen.tiling import Tiling
from lockgrad.backends.cpu.target import Caches
from lockgrad.compiler.kernel import Address, Loop
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.ops.reductions import RUN

_PANEL_SHARE = 3 / 4  # of the first-level cache
_LEFT_SHARE, _WAITING_SHARE = 1 / 4, 1 / 2  # of the second
_LARGEST_SHARE = 256 << 10  # bytes, since it may lie on the stack
_FEWEST_READS = 3  # of a packed copy, to be worth making
_FEWEST_TERMS = 128  # that a row is counted as, so that a short sum's section is not much taller
_FEWEST_ROWS = 128  # that a section has room for, since each section packs the right operand again
_LONG_ROW = 2048  # bytes; the CPU's own prefetcher does not follow a walk down rows that far apart
MOST_UNROLLED = 4  # terms


@dataclass(frozen=True)
class Sections:
    order: tuple[int, ...]
    """The loop's axes, outermost first."""
    sides: dict[int, int]
    """A section's length along each axis."""
    cut: frozenset[int]
    """The axes along which there are several sections."""
    packs_left: bool
    packs_right: bool
    """Whether an operand's part is copied, in the order in which the tiles read it."""
    fetches_left: bool
    fetches_right: bool
    """Whether its terms lie too far apart for the CPU's own prefetcher."""
    fetches_next_panel: bool
    """Whether the right operand comes from so far that a panel is asked for while the one before is used."""
    fetches_next_tile: bool
    """Whether a tile ends sooner than memory answers, so that the one before prefetches its epilogue."""


def choose_sections(loop: Loop, tiling: Tiling, caches: Caches) -> Sections:
    assert loop.product
    left, right, size = loop.product.left, loop.product.right, loop.product.left.dtype.itemsize
    lengths = dict(enumerate(loop.shape))
    if loop.block and loop.split is not None:
        lengths[loop.split] = loop.block * loop.row_size
    *outer, column_axis = loop.kept
    batch_axes = [axis for axis in outer if right.strides[axis]]
    tiled = [*tiling.whole_axes, tiling.row_axis]
    row_axes = [*(axis for axis in outer if axis not in (*batch_axes, *tiled)), *tiled]
    left_room, waiting_room = (
        min(caches.second * share, _LARGEST_SHARE) / size for share in (_LEFT_SHARE, _WAITING_SHARE)
    )

    if loop.adds_in_runs:
        sides = _run(lengths, loop.reduced)
    else:
        most_terms = min(caches.first * _PANEL_SHARE / (tiling.columns * size), left_room / _FEWEST_ROWS)
        sides = _box(lengths, loop.reduced, most_terms, MOST_UNROLLED)
    terms, is_sum_cut = math.prod(sides.values()), any(sides[axis] < lengths[axis] for axis in sides)
    height = tiling.rows * math.prod(lengths[axis] for axis in tiling.whole_axes)
    sides |= _box(lengths, row_axes, max(left_room / max(terms, _FEWEST_TERMS), height), tiling.rows)
    rows = math.prod(sides[axis] for axis in row_axes)
    most_columns = waiting_room / rows if is_sum_cut else math.inf
    sides |= _box(lengths, [column_axis], most_columns, tiling.columns) | dict.fromkeys(batch_axes, 1)

    def is_scattered(operand: Address, width: int, share: float) -> bool:
        """Whether a strip spreads over more than a share of the first-level cache, and may crowd its sets."""
        stride = operand.strides[-1]
        return stride > width and terms * stride * size > caches.first * share

    far_left, far_right = is_scattered(left, height, 1), is_scattered(right, tiling.columns, _PANEL_SHARE)
    is_transposed = left.strides[tiling.row_axis] == 1 and not tiling.whole_axes
    is_one_stride = sides[loop.reduced[-1]] == terms
    panels = ceil_div(sides[column_axis], tiling.columns)
    # A flat tile mostly loads, and so is slow if the vectors straddle cache lines.
    straddles = tiling.rows < tiling.vectors and panels > 1 and right.strides[-1] % tiling.lanes != 0
    row_bytes = lengths[column_axis] * size
    is_far_result = row_bytes >= _LONG_ROW and loop.result_size * size > caches.second
    return Sections(
        order=(*batch_axes, *row_axes, column_axis, *loop.reduced),
        sides=sides,
        cut=frozenset(axis for axis in sides if sides[axis] < lengths[axis]),
        packs_left=far_left and is_transposed and panels >= _FEWEST_READS,
        packs_right=(far_right or straddles) and rows > _FEWEST_READS * height,
        fetches_left=far_left,
        fetches_right=far_right,
        fetches_next_panel=far_right and is_one_stride and loop.depth * row_bytes > caches.second,
        fetches_next_tile=terms < _FEWEST_TERMS and is_far_result,
    )


def _run(lengths: dict[int, int], axes: Sequence[int]) -> dict[int, int]:
    """The sides of a run of a long sum. They decide its bits, so they depend on nothing but its shape."""
    sides: dict[int, int] = {}
    for axis in reversed(axes):
        sides[axis] = min(lengths[axis], RUN // math.prod(sides.values()))
    return sides


def _box(lengths: dict[int, int], axes: Sequence[int], most: float, unit: int) -> dict[int, int]:
    """The sides of as few equal boxes as hold about `most` elements or fewer, and lie one after another.

    So inner axes are whole, one axis is cut, and outer ones have a side of 1. The last is cut in whole units.
    """
    sides = dict.fromkeys(axes, 1)
    for axis in reversed(axes):
        length, step = lengths[axis], unit if axis == axes[-1] else 1
        count = ceil_div(length, max(int(min(most / math.prod(sides.values()), length)), 1))
        sides[axis] = min(ceil_div(length, count * step) * step, length)
        if count > 1:
            break
    return sides

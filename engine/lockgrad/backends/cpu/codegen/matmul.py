"""Register-tiled matmuls, specialized to their shapes and strides.

One generator serves dense layers, attention and convolution, in all their passes: the operands are
strided views, and both the rows and the sum may span several axes. Each result is one chain of
multiply-adds in the order of the summed axes, however it is tiled or shared among threads.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu.codegen.body import Body, Place, weighted_sum
from lockgrad.backends.cpu.codegen.ir import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.loops import Ranges, blocks, places
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.codegen.signature import KernelFunction, Lanes, lanes_for
from lockgrad.backends.cpu.codegen.vector_math import multiply_add
from lockgrad.backends.cpu.target import Target
from lockgrad.backends.cpu.work import element_cost
from lockgrad.compiler.kernel import Loop, Product
from lockgrad.compiler.layout import row_major
from lockgrad.core.storage import CACHE_LINE

_LARGEST_INLINE_EPILOGUE = 8  # instructions an element; a longer one is not repeated for each row of a tile
_LONG_SUM = 32  # terms: enough work in a tile to hide a fetch behind
_VERY_LONG_SUM, _TERMS_AHEAD = 256, 16
_CORE_CACHE = 1024 * 1024  # bytes
_LARGEST_PACKED_PANEL = 512 * 1024  # bytes, on the stack
_WIDEST_SHARED_PANEL = 32  # columns; threads take whole panels, and wider ones would share out unevenly


@dataclass(frozen=True)
class Tiling:
    lanes: int
    vectors: int
    """A panel of the right operand is this many vectors wide."""
    row_axis: int
    rows: int
    whole_axes: tuple[int, ...]
    """Further row axes, which are so short that one tile takes all of them."""


def choose_tiling(loop: Loop, target: Target) -> Tiling:
    assert loop.product
    *outer, column_axis = loop.kept
    lanes = lanes_for(loop.shape[column_axis], target.lanes(loop.product.right.dtype))
    across = -(-loop.shape[column_axis] // lanes)
    *others, row_axis = (axis for axis in outer if loop.product.right.strides[axis] == 0)
    length, free = loop.shape[row_axis], target.registers - 1

    def cycles(shape: tuple[int, int]) -> tuple[float, int]:
        """For one term of the whole product, with two loads and two multiply-adds a cycle."""
        rows, vectors = shape
        tiles = itertools.product(_pieces(length, rows), _pieces(across, vectors))
        total = sum(m * n * (max(h * w, h + w, 8) + 0.5 + (h + 2 * w) / 8) for (m, h), (n, w) in tiles)
        return total, -rows

    heights = (1, 2, 4, 8, 16) if row_axis == loop.split else range(1, 17)
    widths: Sequence[int] = range(1, 7)
    if loop.split == column_axis:
        widths = [each for each in (1, 2, 4) if each * lanes <= _WIDEST_SHARED_PANEL]
    fitting = [
        (h, w) for h in heights for w in widths if (h + 1) * w <= free and w <= across and h < 2 * length
    ]
    rows, vectors = min(fitting, key=cycles)
    whole: list[int] = []
    for axis in reversed(others):
        height = length * math.prod(loop.shape[each] for each in (*whole, axis))
        if rows >= length and axis != loop.split and (height + 1) * vectors <= free:
            whole.append(axis)
    return Tiling(lanes, vectors, row_axis, rows, tuple(whole))


def _pieces(length: int, size: int) -> list[tuple[int, int]]:
    """(how many, how long) of the pieces that a length is cut into."""
    return [
        (count, piece) for count, piece in ((length // size, size), (1, length % size)) if count and piece
    ]


def matmul_grain(loop: Loop, target: Target) -> int:
    tiling = choose_tiling(loop, target)
    sides = {tiling.row_axis: tiling.rows, loop.kept[-1]: tiling.vectors * tiling.lanes}
    side = 1 if loop.split is None else sides.get(loop.split, 1)
    return side // math.gcd(side, loop.row_size)


def emit_matmul(function: KernelFunction, loop: Loop) -> None:
    assert loop.product
    _Matmul(Body(function, loop, loop.kept[-1]), loop.product).emit()


@dataclass(frozen=True, eq=False)
class _Panel:
    """Some vectors' worth of the right operand's columns."""

    column: Integer
    lanes: list[Lanes]
    start: Pointer
    strides: tuple[int, ...]
    is_packed: bool = False


class _Matmul:
    def __init__(self, body: Body, product: Product) -> None:
        self.body, self.function, self.loop = body, body.function, body.loop
        self.left, self.right = product.left, product.right
        self.tiling = choose_tiling(self.loop, self.function.target)
        self.column_axis = self.loop.kept[-1]
        self.depth = math.prod(self.loop.shape[axis] for axis in self.loop.reduced)

    def emit(self) -> None:
        tiling, loop = self.tiling, self.loop
        untiled = [axis for axis in loop.kept[:-1] if axis not in (tiling.row_axis, *tiling.whole_axes)]
        panel_axes = [axis for axis in untiled if self.right.strides[axis]]
        row_axes = [axis for axis in untiled if axis not in panel_axes]
        for ranges, shift in blocks(self.body):
            for outer in places(self.function, ranges, panel_axes, {}):
                for panel in self._panels(ranges, outer):
                    for place in places(self.function, ranges, row_axes, outer):
                        self._tiles(ranges, place, panel, shift)

    def _panels(self, ranges: Ranges, outer: Place) -> Iterator[_Panel]:
        lanes, length = self.tiling.lanes, self.loop.shape[self.column_axis]
        for column, width in self.function.tiles(
            *ranges[self.column_axis], lanes * self.tiling.vectors, length
        ):
            vectors = [self.function.first_lanes(lanes, left) for left in range(width, 0, -lanes)]
            start = self.body.pointer(self.right, {**outer, self.column_axis: column})
            panel = _Panel(column, vectors, start, self.right.strides)
            yield self._packed(panel, ranges) if self._is_worth_packing(panel) else panel

    def _is_worth_packing(self, panel: _Panel) -> bool:
        """Rows of a panel that lie far apart compete for a few cache sets, and defeat the prefetcher."""
        width, size = len(panel.lanes) * self.tiling.lanes, self.right.dtype.itemsize
        is_scattered = (
            self.right.strides[-1] > width and self.depth * self.right.strides[-1] * size > _CORE_CACHE
        )
        is_reused = self.loop.shape[self.tiling.row_axis] >= 4 * self.tiling.rows and self.loop.block is None
        return is_scattered and is_reused and self.depth * width * size <= _LARGEST_PACKED_PANEL

    def _packed(self, panel: _Panel, ranges: Ranges) -> _Panel:
        count, loop = self.tiling.lanes, self.loop
        shape = (
            *(1,) * len(loop.kept),
            *(loop.shape[axis] for axis in loop.reduced),
            len(panel.lanes) * count,
        )
        packed, strides = (
            Pointer.on_stack(self.function, math.prod(shape), self.right.dtype),
            row_major(shape),
        )
        for term in places(self.function, ranges, loop.reduced, {}):
            source, target = (
                panel.start + weighted_sum(panel.strides, term),
                packed + weighted_sum(strides, term),
            )
            for vector, lanes in enumerate(panel.lanes):
                (target + vector * count).store((source + vector * count).load(count, lanes.mask))
        return _Panel(panel.column, panel.lanes, packed, strides, is_packed=True)

    def _tiles(self, ranges: Ranges, outer: Place, panel: _Panel, shift: Integer) -> None:
        axis, whole = self.tiling.row_axis, self.tiling.whole_axes
        for row, height in self.function.tiles(*ranges[axis], self.tiling.rows, self.loop.shape[axis]):
            sides = {**{each: self.loop.shape[each] for each in whole}, axis: height}
            corner = {**outer, **dict.fromkeys(whole, 0), axis: row, self.column_axis: panel.column}
            offsets = [
                dict(zip(sides, each, strict=True)) for each in itertools.product(*map(range, sides.values()))
            ]
            if self.depth >= _LONG_SUM and self.loop.block is None:
                self._fetch_tile(corner, sides, panel)
            sums = self._multiply(ranges, corner, offsets, panel)
            for offset, products in self._rows_of_tile(sides, offsets, sums):
                place = {**corner, **{each: corner[each] + offset[each] for each in sides}}
                self._finish_row(place, panel, products, shift)

    def _fetch_tile(self, corner: Place, sides: dict[int, int], panel: _Panel) -> None:
        """What the epilogue reads and writes then arrives while the tile is multiplied."""
        for place in places(
            self.function,
            {axis: (corner[axis], corner[axis] + side) for axis, side in sides.items()},
            list(sides),
            corner,
        ):
            for column in range(
                0, len(panel.lanes) * self.tiling.lanes, CACHE_LINE // self.left.dtype.itemsize
            ):
                self.body.fetch({**place, self.column_axis: panel.column + column})

    def _multiply(
        self, ranges: Ranges, corner: Place, offsets: list[dict[int, int]], panel: _Panel
    ) -> list[list[Value]]:
        count = self.tiling.lanes
        zero = self.function.number(0, self.left.dtype).spread(count)
        sums = [[Variable(zero) for _ in panel.lanes] for _ in offsets]
        left_start = self.body.pointer(self.left, corner)
        for term in places(self.function, ranges, self.loop.reduced, {}):
            left = left_start + weighted_sum(self.left.strides, term)
            right = panel.start + weighted_sum(panel.strides, term)
            self._fetch_ahead(left, right, panel)
            columns = [
                (right + vector * count).load(count, None if panel.is_packed else lanes.mask)
                for vector, lanes in enumerate(panel.lanes)
            ]
            for offset, row in zip(offsets, sums, strict=True):
                factor = left[weighted_sum(self.left.strides, offset)].spread(count)
                for total, column in zip(row, columns, strict=True):
                    total.set(multiply_add(factor, column, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _fetch_ahead(self, left: Pointer, right: Pointer, panel: _Panel) -> None:
        """In a long sum, terms that lie on different cache lines outrun the CPU's own prefetcher."""
        if self.depth < _VERY_LONG_SUM:
            return
        line = CACHE_LINE // self.left.dtype.itemsize
        if self.left.strides[-1] >= line:
            (left + _TERMS_AHEAD * self.left.strides[-1]).prefetch()
        if self.right.strides[-1] > 4 * line and not panel.is_packed:
            for column in range(0, len(panel.lanes) * self.tiling.lanes, line):
                (right + _TERMS_AHEAD * self.right.strides[-1] + column).prefetch()

    def _rows_of_tile(
        self, sides: dict[int, int], offsets: list[dict[int, int]], sums: list[list[Value]]
    ) -> Iterator[tuple[Place, list[Value]]]:
        """Each row of sums: straight from the registers, or for a long epilogue in a loop over a copy."""
        if element_cost(self.loop) <= _LARGEST_INLINE_EPILOGUE:
            yield from zip(offsets, sums, strict=True)
            return
        count, vectors = self.tiling.lanes, len(sums[0])
        copy = Pointer.on_stack(self.function, len(sums) * vectors * count, self.left.dtype)
        for position, value in enumerate(itertools.chain.from_iterable(sums)):
            (copy + position * count).store(value)
        strides = row_major((*sides.values(), vectors * count))
        for indices in self.function.nest([(0, side) for side in sides.values()]):
            row = copy + weighted_sum(strides, dict(enumerate(indices)))
            yield (
                dict(zip(sides, indices, strict=True)),
                [(row + each * count).load(count) for each in range(vectors)],
            )

    def _finish_row(self, first: Place, panel: _Panel, products: list[Value], shift: Integer) -> None:
        for vector, (lanes, product) in enumerate(zip(panel.lanes, products, strict=True)):
            place = {**first, self.column_axis: panel.column + vector * lanes.count}
            if self.loop.block is None:
                self.body.store_elements(place, lanes, self.body.compute(place, lanes, product))
            else:
                (self.body.pointer(self.loop.stores[0].address, place) + shift).store(product, lanes.mask)

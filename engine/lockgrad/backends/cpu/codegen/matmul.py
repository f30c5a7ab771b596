"""Register-tiled matmuls, specialized to their shapes and strides.

One generator serves dense layers, attention and convolution, in all their passes: the operands are
strided views, and both the rows and the sum may span several axes. Each result is one chain of
multiply-adds in the order of the summed axes, however it is tiled or shared among threads.
A long sum is one chain for each run of its terms, and the runs are then added in order.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import (
    Body,
    KernelFunction,
    Lanes,
    Point,
    Ranges,
    lanes_for,
    weighted_sum,
)
from lockgrad.backends.cpu.codegen.loops import blocks
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.codegen.vector_math import multiply_add
from lockgrad.backends.cpu.target import Target, element_cost
from lockgrad.compiler.kernel import Address, Loop
from lockgrad.compiler.layout import row_major
from lockgrad.compiler.ops import ceil_div
from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.ops.reductions import RUN, total_type

_WIDEST_SHARED_PANEL = 32  # columns; threads take whole panels, and wider ones would share out unevenly
_LARGEST_INLINE_EPILOGUE = 8  # instructions an element; a longer one is not repeated for each row of a tile
_LONG_SUM = 32  # terms: enough work in a tile to hide a fetch behind
_VERY_LONG_SUM, _TERMS_AHEAD = 256, 16
_LINES_AHEAD_IN_A_SET = 4
_UNROLLED_MULTIPLY_ADDS = 24
_CACHE_WAY = 4096  # bytes; addresses that far apart share a set of the first-level cache
_CORE_CACHE = 1024 * 1024  # bytes
_LARGEST_PACKED_PANEL = 512 * 1024  # bytes, on the stack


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

    def cycles(shape: tuple[int, int]) -> tuple[float, int]:
        """The time for one term of the whole product, with two loads and two multiply-adds a cycle."""
        rows, vectors = shape
        tiles = itertools.product(_pieces(length, rows), _pieces(across, vectors))
        total = sum(m * n * (max(h * w, h + w, 8) + 0.5 + (h + 2 * w) / 8) for (m, h), (n, w) in tiles)
        return total, -rows

    heights = (1, 2, 4, 8, 16) if row_axis == loop.split else range(1, 17)
    widths: Sequence[int] = range(1, 7)
    if loop.split == column_axis:
        widths = [each for each in (1, 2, 4) if each * lanes <= _WIDEST_SHARED_PANEL]
    shapes = itertools.product(heights, widths)
    fitting = [(h, w) for h, w in shapes if (h + 1) * w <= free and w <= across and h < 2 * length]
    rows, vectors = min(fitting, key=cycles)
    whole: list[int] = []
    for axis in reversed(others):
        height = length * math.prod(loop.shape[each] for each in (*whole, axis))
        if rows >= length and axis != loop.split and (height + 1) * vectors <= free:
            whole.append(axis)
    return Tiling(lanes, vectors, row_axis, rows, tuple(whole))


def _pieces(length: int, size: int) -> list[tuple[int, int]]:
    """The whole tiles of a length, and its remainder: how many of each there are, and how long they are."""
    return [pair for pair in ((length // size, size), (1, length % size)) if all(pair)]


def matmul_grain(loop: Loop, target: Target) -> int:
    tiling = choose_tiling(loop, target)
    sides = {tiling.row_axis: tiling.rows, loop.kept[-1]: tiling.columns}
    side = 1 if loop.split is None else sides.get(loop.split, 1)
    return side // math.gcd(side, loop.row_size)


@dataclass(frozen=True, eq=False)
class Panel:
    """A strip of the right operand's columns, a few vectors wide."""

    column: Integer
    lanes: list[Lanes]
    start: Pointer
    strides: tuple[int, ...]

    @property
    def width(self) -> int:
        """The number of columns, with any lanes that are masked off."""
        return sum(each.count for each in self.lanes)

    def at(self, term: Point) -> Pointer:
        return self.start + weighted_sum(self.strides, term)

    def load(self, term: Point) -> list[Value]:
        start = self.at(term)
        return [(start + n * each.count).load(each.count, each.mask) for n, each in enumerate(self.lanes)]

    def store(self, term: Point, vectors: list[Value]) -> None:
        self.at(term).store_all(vectors)


@dataclass(frozen=True, eq=False)
class Tile:
    """Some rows of the left operand times a panel."""

    corner: Point
    sides: dict[int, int]
    """Its length along each row axis."""
    panel: Panel
    sums: list[list[Variable]]
    """The accumulators: for each row, one for each of the panel's vectors."""

    @property
    def offsets(self) -> list[dict[int, int]]:
        """The offset of each row from the corner."""
        indices = itertools.product(*map(range, self.sides.values()))
        return [dict(zip(self.sides, each, strict=True)) for each in indices]


class Matmul:
    def __init__(self, function: KernelFunction, loop: Loop) -> None:
        assert loop.product
        self.function, self.loop, self.column_axis = function, loop, loop.kept[-1]
        self.body = Body(function, loop, self.column_axis)
        self.left, self.right = loop.product.left, loop.product.right
        self.tiling = choose_tiling(loop, function.target)
        self.depth = loop.depth
        self.line = CACHE_LINE // self.left.dtype.itemsize

    def emit(self) -> None:
        tiling, loop = self.tiling, self.loop
        untiled = [axis for axis in loop.kept[:-1] if axis not in (tiling.row_axis, *tiling.whole_axes)]
        panel_axes = [axis for axis in untiled if self.right.strides[axis]]
        row_axes = [axis for axis in untiled if axis not in panel_axes]
        for ranges, shift in blocks(self.body):
            for outer in self.function.nest(ranges, panel_axes, {}):
                for panel in self.panels(ranges, outer):
                    source = self._packed(panel, ranges) if self._is_worth_packing(panel) else panel
                    for point in self.function.nest(ranges, row_axes, outer):
                        for tile in self.tiles(ranges, point, panel):
                            self._multiply(tile, source, ranges)
                            self.finish(tile, shift)

    def panels(self, ranges: Ranges, outer: Point) -> Iterator[Panel]:
        lanes, axis = self.tiling.lanes, self.column_axis
        for column, width in self.function.tiles(*ranges[axis], self.tiling.columns, self.loop.shape[axis]):
            vectors = [self.function.first_lanes(lanes, left) for left in range(width, 0, -lanes)]
            start = self.body.pointer(self.right, {**outer, axis: column})
            yield Panel(column, vectors, start, self.right.strides)

    def room_for(self, panel: Panel, first_term: Point, terms: int) -> Panel:
        """Memory on the stack for so many of the panel's terms, one after another."""
        loop, width = self.loop, panel.width
        strides = row_major((*(1,) * len(loop.kept), *(loop.shape[axis] for axis in loop.reduced), width))
        start = Pointer.on_stack(self.function, terms * width, self.right.dtype)
        whole = [Lanes(self.tiling.lanes)] * len(panel.lanes)
        return Panel(panel.column, whole, start + -weighted_sum(strides, first_term), strides)

    def tiles(self, ranges: Ranges, outer: Point, panel: Panel) -> Iterator[Tile]:
        """Loop over the tiles of a panel. Their sums start at zero."""
        axis, whole = self.tiling.row_axis, self.tiling.whole_axes
        zero = self.function.number(0, self.left.dtype).spread(self.tiling.lanes)
        for row, height in self.function.tiles(*ranges[axis], self.tiling.rows, self.loop.shape[axis]):
            sides = {**{each: self.loop.shape[each] for each in whole}, axis: height}
            corner = {**outer, **dict.fromkeys(whole, 0), axis: row, self.column_axis: panel.column}
            sums = [[Variable(zero) for _ in panel.lanes] for _ in range(math.prod(sides.values()))]
            yield Tile(corner, sides, panel, sums)

    def add_term(self, tile: Tile, term: Point, columns: list[Value]) -> None:
        left = self.body.pointer(self.left, tile.corner) + weighted_sum(self.left.strides, term)
        for offset, row in zip(tile.offsets, tile.sums, strict=True):
            factor = left[weighted_sum(self.left.strides, offset)].spread(self.tiling.lanes)
            for total, column in zip(row, columns, strict=True):
                total.set(multiply_add(factor, column, total.get()))

    def unroll_factor(self, multiply_adds: int) -> int:
        """How far to unroll the sum, so that counting takes few of the CPU's slots from the arithmetic."""
        tiling, shape = self.tiling, self.loop.shape
        each = tiling.rows * tiling.vectors * math.prod(shape[axis] for axis in tiling.whole_axes)
        return next((n for n in (4, 2) if round(multiply_adds / each) >= n and shape[-1] % n == 0), 1)

    def fetch_left(self, tile: Tile, term: Point) -> None:
        """Prefetch a later term. Terms on different cache lines outrun the CPU's own prefetcher."""
        if self.left.strides[-1] >= self.line:
            (self.body.pointer(self.left, {**tile.corner, **term}) + self._ahead(self.left)).prefetch()

    def fetch_right(self, panel: Panel, term: Point) -> None:
        for column in range(0, panel.width, self.line):
            (panel.at(term) + (self._ahead(self.right) + column)).prefetch()

    def fetch_row(self, tile: Tile, row: Point) -> None:
        """Prefetch what the epilogue reads and writes in a row, while the tile is multiplied."""
        for column in range(0, tile.panel.width, self.line):
            self.body.fetch({**row, self.column_axis: tile.panel.column + column})

    def finish(self, tile: Tile, shift: Integer = 0) -> None:
        """Run the epilogue on the finished sums."""
        for offset, products in self._rows_of(tile):
            first = {**tile.corner, **{axis: tile.corner[axis] + offset[axis] for axis in tile.sides}}
            for vector, (lanes, product) in enumerate(zip(tile.panel.lanes, products, strict=True)):
                point = {**first, self.column_axis: tile.panel.column + vector * lanes.count}
                if self.loop.block is None:
                    self.body.store_elements(point, lanes, self.body.compute(point, lanes, product))
                else:
                    (self.body.pointer(self.loop.stores[0].address, point) + shift).store(product, lanes.mask)

    def _is_worth_packing(self, panel: Panel) -> bool:
        """Whether to copy a panel: rows that lie far apart crowd a few cache sets, and defeat prefetching."""
        width, stride, size = panel.width, self.right.strides[-1], self.right.dtype.itemsize
        is_scattered = stride > width and self.depth * stride * size > _CORE_CACHE
        is_reused = self.loop.shape[self.tiling.row_axis] >= 4 * self.tiling.rows and self.loop.block is None
        return is_scattered and is_reused and self.depth * width * size <= _LARGEST_PACKED_PANEL

    def _packed(self, panel: Panel, ranges: Ranges) -> Panel:
        packed = self.room_for(panel, {}, self.depth)
        for term in self.function.nest(ranges, self.loop.reduced, {}):
            packed.store(term, panel.load(term))
        return packed

    def _multiply(self, tile: Tile, source: Panel, ranges: Ranges) -> None:
        if self.depth >= _LONG_SUM and self.loop.block is None:
            rows = {axis: (tile.corner[axis], tile.corner[axis] + side) for axis, side in tile.sides.items()}
            for row in self.function.nest(rows, list(rows), tile.corner):
                self.fetch_row(tile, row)
        if not self.loop.adds_in_runs:
            self._add_terms(tile, source, ranges, {})
            return
        axis, length, terms = self._run_shape()
        wide = total_type(self.loop.block_length // terms, self.left.dtype)
        sums = list(itertools.chain.from_iterable(tile.sums))
        totals = [Variable(self.function.number(0, wide).spread(self.tiling.lanes)) for _ in sums]
        for outer in self.function.nest(ranges, [each for each in self.loop.reduced if each < axis], {}):
            for start in self.function.loop(*ranges[axis], length):
                run = (start, self.function.smaller(start + length, ranges[axis][1]))
                self._add_terms(tile, source, {**ranges, axis: run}, outer)
                for total, partial in zip(totals, sums, strict=True):
                    total.set(total.get() + partial.get().astype(wide))
                    partial.set(0)
        for total, partial in zip(totals, sums, strict=True):
            partial.set(total.get().astype(self.left.dtype))

    def _run_shape(self) -> tuple[int, int, int]:
        """The summed axis that is cut into runs, a run's length along it, and the terms in a run."""
        inner = 1
        for axis in reversed(self.loop.reduced):
            if inner * self.loop.shape[axis] > RUN:
                break
            inner *= self.loop.shape[axis]
        return axis, RUN // inner, RUN // inner * inner

    def _add_terms(self, tile: Tile, source: Panel, ranges: Ranges, fixed: Point) -> None:
        """Add the terms in these ranges to the tile's sums. `fixed` has the index of some outer axes."""
        *outer, last = (axis for axis in self.loop.reduced if axis not in fixed)
        is_whole = last != self.loop.split
        times = self.unroll_factor(_UNROLLED_MULTIPLY_ADDS) if is_whole and self.depth >= _LONG_SUM else 1
        for point in self.function.nest(ranges, outer, fixed):
            for index in self.function.unrolled(*ranges[last], times):
                term = {**point, last: index}
                if self.depth >= _VERY_LONG_SUM:
                    self.fetch_left(tile, term)
                    if source.strides[last] > 4 * self.line:
                        self.fetch_right(source, term)
                self.add_term(tile, term, source.load(term))

    def _ahead(self, operand: Address) -> int:
        """How many elements ahead to prefetch. Terms that crowd a few cache sets would evict each other."""
        stride = operand.strides[-1]
        sets = _CACHE_WAY // math.gcd(_CACHE_WAY, stride * operand.dtype.itemsize)
        return min(_TERMS_AHEAD, _LINES_AHEAD_IN_A_SET * sets) * stride

    def _rows_of(self, tile: Tile) -> Iterator[tuple[Point, list[Value]]]:
        """Each row of sums: straight from the registers, or for a long epilogue in a loop over a copy."""
        sums = [[total.get() for total in row] for row in tile.sums]
        if element_cost(self.loop) <= _LARGEST_INLINE_EPILOGUE:
            yield from zip(tile.offsets, sums, strict=True)
            return
        count, vectors = self.tiling.lanes, len(sums[0])
        copy = Pointer.on_stack(self.function, len(sums) * tile.panel.width, self.left.dtype)
        copy.store_all(itertools.chain.from_iterable(sums))
        strides = row_major((*tile.sides.values(), tile.panel.width))
        for offset in self.function.nest({x: (0, side) for x, side in tile.sides.items()}, [*tile.sides], {}):
            row = copy + weighted_sum(strides, dict(enumerate(offset.values())))
            yield offset, [(row + each * count).load(count) for each in range(vectors)]

"""A matmul's innermost parts: strips of its operands, and the tile of sums that is kept in registers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import (
    Body,
    KernelFunction,
    Lanes,
    Point,
    weighted_sum,
)
from lockgrad.backends.cpu.codegen.pointers import MOST_LANES, Pointer
from lockgrad.backends.cpu.codegen.vector_math import multiply_add
from lockgrad.backends.cpu.target import element_cost
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.layout import row_major
from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.dtypes import DType, Shape

_LARGEST_INLINE_EPILOGUE = 8  # instructions an element; a longer one is not repeated for each row of a tile
_TERMS_AHEAD, _LINES_AHEAD_IN_A_SET = 16, 4
_CACHE_WAY = 4096  # bytes; addresses that far apart share a set of the first-level cache


def in_each_line(width: int, stride: int, dtype: DType) -> list[int]:
    """An offset in each cache line of `width` elements, in rows that may not start on a line."""
    line = CACHE_LINE // dtype.itemsize
    last = [width - 1] if stride % line and (width - 1) % line else []
    return [*range(0, width, line), *last]


@dataclass(frozen=True, eq=False)
class Strip:
    """The terms of a tile's rows or of a panel's columns: in the operand itself, or in a packed copy."""

    start: Pointer
    strides: Shape
    lanes: Sequence[Lanes] = ()
    """The vectors that make up one term, if it lies in one piece."""

    @property
    def width(self) -> int:
        """The number of elements in a term, with any lanes that are masked off."""
        return sum(each.count for each in self.lanes)

    def at(self, term: Point) -> Pointer:
        return self.start + weighted_sum(self.strides, term)

    def load(self, term: Point) -> list[Value]:
        start = self.at(term)
        return [(start + n * each.count).load(each.count, each.mask) for n, each in enumerate(self.lanes)]

    def fetch_after(self, term: Point) -> None:
        """Prefetch a later term; only a little later if terms crowd a few sets and would evict each other."""
        stride, size = self.strides[-1], self.start.dtype.itemsize
        sets = _CACHE_WAY // math.gcd(_CACHE_WAY, stride * size)
        self.fetch(term, min(_TERMS_AHEAD, _LINES_AHEAD_IN_A_SET * sets) * stride)

    def fetch(self, term: Point, shift: Integer) -> None:
        """Prefetch what lies so many elements after a term."""
        start = self.at(term) + shift
        for offset in in_each_line(max(self.width, 1), self.strides[-1], self.start.dtype):
            (start + offset).prefetch()


@dataclass(frozen=True, eq=False)
class Tile:
    """Some rows of the left operand times a panel."""

    function: KernelFunction
    corner: Point
    sides: dict[int, int]
    """Its length along each row axis."""
    panel: Strip
    sums: list[list[Variable]]
    """The accumulators: for each row, one for each of the panel's vectors."""
    sharing: int = 1
    """The number of neighbouring rows whose last sums lie side by side in one accumulator."""

    @property
    def offsets(self) -> list[dict[int, int]]:
        """The offset of each row from the corner."""
        indices = itertools.product(*map(range, self.sides.values()))
        return [dict(zip(self.sides, each, strict=True)) for each in indices]

    def row(self, offset: Point) -> Point:
        """The first element of the row at this offset."""
        return {**self.corner, **{axis: self.corner[axis] + offset[axis] for axis in self.sides}}

    def each_row(self) -> Iterator[Point]:
        """Loop over the offsets of a tile's rows."""
        return self.function.nest({x: (0, side) for x, side in self.sides.items()}, [*self.sides], {})

    def row_number(self, offset: Point) -> Integer:
        return weighted_sum(row_major(tuple(self.sides.values())), dict(enumerate(offset.values())))

    @contextmanager
    def sharing_ends(self, rows: int) -> Iterator["Tile"]:
        """A form of this tile to add terms to, in which each group of `rows` rows has one last accumulator.

        With 10 columns in vectors of 8, four rows put their last 2 sums side by side, and take 5
        multiply-adds a term in place of 8. On leaving, each row gets its sums back.
        """
        if rows == 1:
            yield self
            return
        width = self.panel.lanes[0].count // rows
        groups = [[row[-1] for row in self.sums[at : at + rows]] for at in range(0, len(self.sums), rows)]
        ends = [Variable(_blended([_repeated(x.get(), 0, width) for x in each], width)) for each in groups]
        sums = [[*row[:-1], ends[number // rows]] for number, row in enumerate(self.sums)]
        yield replace(self, sums=sums, sharing=rows)
        for group, end in zip(groups, ends, strict=True):
            for place, total in enumerate(group):
                total.set(_repeated(end.get(), place * width, width))

    def add_term(self, left: Pointer, strides: Shape, columns: list[Value]) -> None:
        lanes, offsets = self.panel.lanes[0].count, self.offsets
        *whole, last = columns
        last = last if self.sharing == 1 else _repeated(last, 0, lanes // self.sharing)
        for first in range(0, len(offsets), self.sharing):
            factors = []
            for offset, row in zip(offsets[first : first + self.sharing], self.sums[first:], strict=False):
                factors.append(left[weighted_sum(strides, offset)].spread(lanes))
                for total, column in zip(row[:-1], whole, strict=True):
                    total.set(multiply_add(factors[-1], column, total.get()))
            end = self.sums[first][-1]
            end.set(multiply_add(_blended(factors, lanes // self.sharing), last, end.get()))

    def finish(self, body: Body, shift: Integer) -> None:
        """Run the epilogue on the finished sums."""
        axis = body.loop.kept[-1]
        for offset, column, lanes, product in self._results(body.loop):
            point = {**self.row(offset), axis: self.corner[axis] + column}
            if body.loop.block is None:
                body.store_elements(point, lanes, body.compute(point, lanes, product))
            else:
                (body.pointer(body.loop.stores[0].address, point) + shift).store(product, lanes.mask)

    def _results(self, loop: Loop) -> Iterator[tuple[Point, int, Lanes, Value]]:
        """Each vector of sums, after the offsets of its row and column in the tile.

        A short epilogue takes them straight from the registers. A long one loops over the rows of a copy, and
        takes a row as one long vector: LLVM then interleaves its parts, which hides their latencies.
        """
        sums, panel = [[total.get() for total in row] for row in self.sums], self.panel
        if element_cost(loop) <= _LARGEST_INLINE_EPILOGUE:
            for offset, row in zip(self.offsets, sums, strict=True):
                for number, (lanes, product) in enumerate(zip(panel.lanes, row, strict=True)):
                    yield offset, number * lanes.count, lanes, product
            return
        copy = Pointer.on_stack(self.function, len(sums) * panel.width, panel.start.dtype)
        copy.store_all(itertools.chain.from_iterable(sums))
        whole = sum(each.count for each in panel.lanes if each.mask is None)
        parts = {x: Lanes(min(whole - x, MOST_LANES)) for x in range(0, whole, MOST_LANES)}
        if whole < panel.width:
            parts[whole] = panel.lanes[-1]
        for row_offset in self.each_row():
            start = copy + self.row_number(row_offset) * panel.width
            for column, lanes in parts.items():
                yield row_offset, column, lanes, (start + column).load(lanes.count)


def _repeated(vector: Value, start: int, width: int) -> Value:
    """A vector that is filled with so many of this one's lanes, again and again."""
    return vector.shuffle(vector, [start + lane % width for lane in range(vector.lanes)])


def _blended(vectors: list[Value], width: int) -> Value:
    """The first `width` lanes of the first vector, the next of the second, and so on."""
    result, lanes = vectors[0], vectors[0].lanes
    for place, vector in enumerate(vectors[1:], 1):
        result = result.shuffle(vector, [lane + lanes * (lane // width == place) for lane in range(lanes)])
    return result

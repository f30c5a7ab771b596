"""Register-tiled matmuls, specialized to their shapes and strides.

One generator serves dense layers, batches and convolutions, in all their passes: the operands are
strided views, and both the rows and the sum may span several axes. Its loops are, from the outside in:
sections, panels of columns, tiles of rows, and terms.

Until a result's last section, its sum waits on the stack. So each result is one chain of multiply-adds in
the order of the summed axes, however it is cut or shared among threads. In a long sum, each section is a
run: it starts at zero, and is then added to what waits.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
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
from lockgrad.backends.cpu.codegen.pointers import MOST_LANES, Pointer
from lockgrad.backends.cpu.codegen.sections import MOST_UNROLLED, choose_sections
from lockgrad.backends.cpu.codegen.tiles import Strip, Tile, in_each_line
from lockgrad.backends.cpu.codegen.tiling import choose_tiling, end_height
from lockgrad.compiler.kernel import Address, Loop
from lockgrad.compiler.layout import row_major
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.ops.reductions import total_type

_LONG_SUM = 32  # terms: enough work in a tile to hide a fetch behind, and to be worth unrolling


def strip_length(terms: int) -> int:
    """The terms that a packed strip has room for, with one or more to spare.

    It is an odd multiple of four, so that neighbouring strips start in different sets of the cache.
    """
    return ((terms // 4 + 1) | 1) * 4


@dataclass(frozen=True, eq=False)
class Section:
    """Some rows, some columns and some terms of the sum."""

    corner: Point
    ranges: Ranges
    begins_sum: Value | None
    ends_sum: Value | None
    """Both are `None` where each section has whole sums."""


class Matmul:
    def __init__(self, function: KernelFunction, loop: Loop) -> None:
        assert loop.product
        self.function, self.loop, self.column_axis = function, loop, loop.kept[-1]
        self.body = Body(function, loop, self.column_axis)
        self.left, self.right, self.dtype = loop.product.left, loop.product.right, loop.product.left.dtype
        self.tiling = tiling = choose_tiling(loop, function.target)
        self.sections = choose_sections(loop, tiling, function.target.caches)
        self.sides = self.sections.sides
        self.terms = math.prod(self.sides[axis] for axis in loop.reduced)
        """The number of terms in a section."""
        self.untiled = [x for x in loop.kept[:-1] if x not in (tiling.row_axis, *tiling.whole_axes)]
        lengths = (loop.shape[-1], self.sides[loop.reduced[-1]], loop.block_length)
        self.unrolled = math.gcd(MOST_UNROLLED, *lengths) if self.terms >= _LONG_SUM else 1
        """So many terms make a turn of the inner loop, so that counting takes few of the CPU's slots."""

    def emit(self) -> None:
        function, tiling = self.function, self.tiling
        waiting = self._room_to_wait()
        packed_panel = Pointer.on_stack(function, self.terms * tiling.columns, self.dtype)
        for ranges, shift in blocks(self.body):
            for section in self._sections(ranges):
                packed_rows = self._pack_left(section) if self.sections.packs_left else None
                used = Variable(function.number(0))
                for column, panel in self._panels(section):
                    whole = [Lanes(tiling.lanes)] * len(panel.lanes)
                    packed = self._packed(packed_panel, section, panel.width, whole)
                    for corner, height in self._row_tiles(section):
                        tile = self._new_tile({**corner, self.column_axis: column}, height, panel)
                        rows = self._rows(section, corner, packed_rows)
                        for _ in self._continued(tile, section, waiting + used.get(), shift):
                            with tile.sharing_ends(tiling.sharing) as compact:
                                self._multiply(compact, rows, packed, section)
                        used.set(used.get() + len(tile.sums) * panel.width)

    def _room_to_wait(self) -> Pointer:
        """Memory for a section's unfinished sums."""
        *rows, columns = (self.sides[axis] for axis in self.loop.kept)
        count = math.prod(rows) * ceil_div(columns, self.tiling.lanes) * self.tiling.lanes
        runs = ceil_div(self.loop.block_length, self.terms) if self.loop.adds_in_runs else 1
        is_needed = not self.sections.cut.isdisjoint(self.loop.reduced)
        return Pointer.on_stack(self.function, count * is_needed, total_type(runs, self.dtype))

    def _sections(self, whole: Ranges) -> Iterator[Section]:
        function, sides = self.function, self.sides
        cut = [axis for axis in self.sections.order if axis in self.sections.cut]
        for starts in function.nest(whole, cut, {}, tuple(sides[axis] for axis in cut)):
            ranges = dict(whole)
            for axis, start in starts.items():
                ranges[axis] = start, function.smaller(start + sides[axis], whole[axis][1])
            summed = [axis for axis in cut if axis in self.loop.reduced]
            begins = self._all_equal([(ranges[axis][0], whole[axis][0]) for axis in summed])
            ends = self._all_equal([(ranges[axis][1], whole[axis][1]) for axis in summed])
            yield Section({axis: start for axis, (start, _) in ranges.items()}, ranges, begins, ends)

    def _all_equal(self, pairs: Sequence[tuple[Integer, Integer]]) -> Value | None:
        equal = [self.function.number(first) == second for first, second in pairs]
        return functools.reduce(operator.and_, equal) if equal else None

    def _points(self, section: Section, axes: Sequence[int]) -> Iterator[Point]:
        """Loop over these axes of a section."""
        fixed = {axis: section.corner[axis] for axis in axes if self.sides[axis] == 1}
        return self.function.nest(section.ranges, [axis for axis in axes if axis not in fixed], fixed)

    def _panels(self, section: Section) -> Iterator[tuple[Integer, Strip]]:
        """Loop over the panels, which are a few vectors wide. Each comes with its first column."""
        function, lanes, axis = self.function, self.tiling.lanes, self.column_axis
        batch = {each: section.corner[each] for each in self.untiled}
        start, stop = section.ranges[axis]
        for column, width in function.tiles(start, stop, self.tiling.columns, self.loop.shape[axis]):
            vectors = [function.first_lanes(lanes, left) for left in range(width, 0, -lanes)]
            yield column, self._strip(self.right, {**batch, axis: column}, vectors)

    def _row_tiles(self, section: Section) -> Iterator[tuple[Point, int]]:
        """Loop over the first row and the height of each tile."""
        axis = self.tiling.row_axis
        for point in self._points(section, self.untiled):
            for row, height in self._heights(*section.ranges[axis]):
                yield {**point, **dict.fromkeys(self.tiling.whole_axes, 0), axis: row}, height

    def _heights(self, start: Integer, stop: Integer) -> Iterator[tuple[Integer, int]]:
        """Loop over the tiles in a range of rows, with any shorter ones at its end."""
        function, rows, short = self.function, self.tiling.rows, end_height(self.loop, self.tiling)
        if short == rows:
            yield from function.tiles(start, stop, rows, self.loop.shape[self.tiling.row_axis])
            return
        end = stop - ((stop - start) & (rows - 1))
        yield from ((row, rows) for row in function.loop(start, end, rows))
        yield from ((row, short) for row in function.loop(end, stop, short))

    def _new_tile(self, corner: Point, height: int, panel: Strip) -> Tile:
        sides = {axis: self.loop.shape[axis] for axis in self.tiling.whole_axes}
        sides[self.tiling.row_axis] = height
        zero = self.function.number(0, self.dtype).spread(self.tiling.lanes)
        sums = [[Variable(zero) for _ in panel.lanes] for _ in range(math.prod(sides.values()))]
        return Tile(self.function, corner, sides, panel, sums)

    def _strip(self, operand: Address, corner: Point, lanes: Sequence[Lanes] = ()) -> Strip:
        return Strip(self.body.pointer(operand, corner), operand.strides, lanes)

    def _packed(self, room: Pointer, section: Section, width: int, lanes: Sequence[Lanes] = ()) -> Strip:
        """A strip whose terms in this section lie one after another, each of `width` elements."""
        kept, reduced = self.loop.kept, self.loop.reduced
        strides = (*(1,) * len(kept), *row_major((*(self.sides[axis] for axis in reduced), width))[:-1])
        return Strip(room + -weighted_sum(strides, {x: section.corner[x] for x in reduced}), strides, lanes)

    def _rows(self, section: Section, corner: Point, packed_rows: Pointer | None) -> Strip:
        """The strip of the tile at this corner."""
        if packed_rows is None:
            return self._strip(self.left, corner)
        room = packed_rows + self._place_of(corner, section) * strip_length(self.terms)
        return self._packed(room, section, self.tiling.rows)

    def _place_of(self, row: Point, section: Section) -> Integer:
        """A row's number in its section, counting in whole tiles."""
        place: Integer = 0
        for axis in (*self.untiled, *self.tiling.whole_axes, self.tiling.row_axis):
            place = place * self._packed_side(axis) + row[axis] - section.corner[axis]
        return place

    def _packed_side(self, axis: int) -> int:
        unit = self.tiling.rows if axis == self.tiling.row_axis else 1
        return ceil_div(self.sides[axis], unit) * unit

    def _pack_left(self, section: Section) -> Pointer:
        """Copy a transposed left operand into a strip for each tile, reading it in memory order."""
        function, count = self.function, lanes_for(self.tiling.rows, MOST_LANES)
        rows = math.prod(map(self._packed_side, self.loop.kept[:-1]))
        room = Pointer.on_stack(function, rows * strip_length(self.terms), self.dtype)
        for term in self._points(section, self.loop.reduced):
            for corner, height in self._row_tiles(section):
                source = self._strip(self.left, corner, [function.first_lanes(count, height)])
                source.fetch_after(term)
                # Spare lanes fall on the next term, which is written later.
                self._rows(section, corner, room).at(term).store_all(source.load(term))
        return room

    def _continued(self, tile: Tile, section: Section, waiting: Pointer, shift: Integer) -> Iterator[None]:
        """Around the adding of a section's terms: take up the waiting sums, then leave or finish them."""
        function, lanes = self.function, self.tiling.lanes
        if section.begins_sum is None or section.ends_sum is None:
            yield
            tile.finish(self.body, shift)
            return
        sums = list(itertools.chain.from_iterable(tile.sums))
        if self.loop.adds_in_runs:
            yield
            totals = [Variable(partial.get().astype(waiting.dtype)) for partial in sums]
            with function.when(~section.begins_sum):
                for position, total in enumerate(totals):
                    total.set(total.get() + (waiting + position * lanes).load(lanes))
        else:
            totals = sums
            with function.when(~section.begins_sum):
                for position, total in enumerate(totals):
                    total.set((waiting + position * lanes).load(lanes))
            yield
        for ends in function.branches(section.ends_sum):
            if ends:
                for partial, total in zip(sums, totals, strict=True):
                    partial.set(total.get().astype(self.dtype))
                tile.finish(self.body, shift)
            else:
                waiting.store_all(total.get() for total in totals)

    def _multiply(self, tile: Tile, rows: Strip, packed: Strip, section: Section) -> None:
        """The first tile packs the panel as it goes, so that the copying hides behind its arithmetic."""
        function, sections, tiling = self.function, self.sections, self.tiling
        *outer, last = self.loop.reduced
        is_whole = (tile.sides[tiling.row_axis], len(packed.lanes)) == (tiling.rows, tiling.vectors)
        is_first = self._all_equal([(tile.corner[x], section.corner[x]) for x in self.loop.kept[:-1]])
        assert is_first is not None
        for stretch in self._stretches(tile, section):
            for packs in function.branches(is_first) if sections.packs_right else [False]:
                panel = packed if sections.packs_right and not packs else tile.panel
                times = 1 if packs else self.unrolled if is_whole else math.gcd(self.unrolled, 2)
                for point in self._points(stretch, outer):
                    for index in function.unrolled(*stretch.ranges[last], times):
                        term = {**point, last: index}
                        if sections.fetches_left and not sections.packs_left:
                            rows.fetch_after(term)
                        if sections.fetches_right and panel is tile.panel:
                            panel.fetch_after(term)
                        columns = panel.load(term)
                        if packs:
                            packed.at(term).store_all(columns)
                        tile.add_term(rows.at(term), rows.strides, columns)

    def _stretches(self, tile: Tile, section: Section) -> Iterator[Section]:
        """A stretch of the terms for each of the tile's rows, before which that row's epilogue is prefetched.

        Asking for all rows at once would fill the CPU's queue of cache misses, and stall the arithmetic.
        """
        function, reduced = self.function, self.loop.reduced
        ahead = self.tiling.rows if self.sections.fetches_next_tile else 0
        if (self.terms < _LONG_SUM and not ahead) or self.loop.block is not None:
            yield section
            return
        axis = next(each for each in reduced if self.sides[each] > 1)
        unit = self.unrolled if axis == reduced[-1] else 1
        length = ceil_div(self.sides[axis], len(tile.sums) * unit) * unit
        first, end = section.ranges[axis]
        for offset in tile.each_row():
            row = tile.row(offset)
            later = {**row, self.tiling.row_axis: row[self.tiling.row_axis] + ahead}
            with nullcontext() if section.ends_sum is None else function.when(section.ends_sum):
                for column in in_each_line(tile.panel.width, self.loop.shape[self.column_axis], self.dtype):
                    self.body.fetch({**later, self.column_axis: row[self.column_axis] + column})
            if self.sections.fetches_next_panel:
                self._fetch_next_panel(tile.panel, section, row)
            start = first + tile.row_number(offset) * length
            ranges = {**section.ranges, axis: (start, function.smaller(start + length, end))}
            yield Section(section.corner, ranges, None, None)

    def _fetch_next_panel(self, panel: Strip, section: Section, row: Point) -> None:
        """Prefetch this row's share of the terms of the panel that follows."""
        ranges = (section.ranges[axis] for axis in self.loop.kept[:-1])
        # A call may have fewer rows than a section holds.
        rows = math.prod(stop - start for start, stop in ranges)
        share = self.function.number(rows + (self.terms - 1)) // rows
        first, term = self._place_of(row, section) * share, {x: section.corner[x] for x in self.loop.reduced}
        for each in self.function.loop(first, self.function.smaller(first + share, self.terms)):
            panel.fetch(term, each * panel.strides[-1] + panel.width)

"""Large matmuls, cut into sections that stay in a core's cache.

A section is some rows, some columns and some terms of the sum. Until a result's last section, its sum
waits on the stack. So it is still one chain of multiply-adds, with the same bits as without sections.
In a long sum, each section is a run: it starts at zero, and is then added to what waits.
"""

import itertools
from collections.abc import Iterator

from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import Ranges
from lockgrad.backends.cpu.codegen.matmul import Matmul, Panel, Tile
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.ops.reductions import total_type

_ROW, _COLUMN, _TERM = range(3)
# A panel of this many terms stays in the first-level cache, and a whole section in the second.
_LONGEST_SIDES = (128, 192, 128)
_FEWEST_ROWS, _FEWEST_TERMS = 32, 64  # with fewer, a panel is not worth packing
_LARGE_OPERAND = 1 << 14  # elements
_UNROLLED_MULTIPLY_ADDS = 48  # more than in small matmuls: the time to compile them pays here


def needs_sections(loop: Loop) -> bool:
    if len(loop.shape) != 3 or loop.block is not None:
        return False
    rows, columns, terms = loop.shape
    return rows >= _FEWEST_ROWS and terms >= _FEWEST_TERMS and columns * terms >= _LARGE_OPERAND


def _section_side(length: int, longest: int, unit: int) -> int:
    """The length, in whole units, of as few equal sections as are about `longest` or shorter."""
    return ceil_div(length, ceil_div(length, longest) * unit) * unit


class SectionedMatmul:
    def __init__(self, matmul: Matmul) -> None:
        self.matmul, self.function = matmul, matmul.function
        self.unrolled = matmul.unroll_factor(_UNROLLED_MULTIPLY_ADDS)
        units = (matmul.tiling.rows, matmul.tiling.columns, self.unrolled)
        self.sides = tuple(map(_section_side, matmul.loop.shape, _LONGEST_SIDES, units))

    def emit(self) -> None:
        matmul, function = self.matmul, self.function
        dtype = total_type(matmul.depth // self.sides[_TERM], matmul.left.dtype)
        waiting = Pointer.on_stack(function, self.sides[_ROW] * self.sides[_COLUMN], dtype)
        for section in self._sections():
            used = Variable(function.number(0))
            for panel in matmul.panels(section, {}):
                packed = matmul.room_for(panel, {_TERM: section[_TERM][0]}, self.sides[_TERM])
                for tile in matmul.tiles(section, {}, panel):
                    self._compute(tile, packed, section, waiting + used.get())
                    used.set(used.get() + len(tile.sums) * panel.width)

    def _sections(self) -> Iterator[Ranges]:
        whole = {axis: self.matmul.body.range(axis) for axis in (_ROW, _COLUMN, _TERM)}
        for corner in self.function.nest(whole, list(whole), {}, self.sides):
            yield {
                axis: (start, self.function.smaller(start + self.sides[axis], whole[axis][1]))
                for axis, start in corner.items()
            }

    def _compute(self, tile: Tile, packed: Panel, section: Ranges, waiting: Pointer) -> None:
        function, lanes = self.function, self.matmul.tiling.lanes
        first, end = map(function.number, section[_TERM])
        is_last = end >= self.matmul.depth
        if self.sides[_TERM] >= self.matmul.depth:
            self._multiply(tile, packed, section, is_last)
            self.matmul.finish(tile)
            return
        sums = list(itertools.chain.from_iterable(tile.sums))
        in_runs = self.matmul.loop.adds_in_runs
        if not in_runs:
            with function.when(first > 0):
                for position, total in enumerate(sums):
                    total.set((waiting + position * lanes).load(lanes))
        self._multiply(tile, packed, section, is_last)
        if in_runs:
            sums = self._with_earlier_runs(sums, waiting, first > 0)
        for finishes in function.branches(is_last):
            if not finishes:
                waiting.store_all(total.get() for total in sums)
                continue
            if in_runs:
                for partial, total in zip(itertools.chain.from_iterable(tile.sums), sums, strict=True):
                    partial.set(total.get().astype(self.matmul.left.dtype))
            self.matmul.finish(tile)

    def _with_earlier_runs(self, sums: list[Variable], waiting: Pointer, any_ran: Value) -> list[Variable]:
        lanes = self.matmul.tiling.lanes
        totals = [Variable(partial.get().astype(waiting.dtype)) for partial in sums]
        with self.function.when(any_ran):
            for position, total in enumerate(totals):
                total.set(total.get() + (waiting + position * lanes).load(lanes))
        return totals

    def _multiply(self, tile: Tile, packed: Panel, section: Ranges, is_last: Value) -> None:
        """The first tile packs the panel as it goes, so that the copying hides behind its arithmetic."""
        function, matmul = self.function, self.matmul
        is_first = function.number(tile.corner[_ROW]) == section[_ROW][0]
        is_whole = (len(tile.sums), len(packed.lanes)) == (matmul.tiling.rows, matmul.tiling.vectors)
        for start, stop in self._stretches(tile, section, is_last):
            for packs in function.branches(is_first):
                for term in function.unrolled(start, stop, self.unrolled if is_whole and not packs else 1):
                    matmul.fetch_left(tile, {_TERM: term})
                    columns = (tile.panel if packs else packed).load({_TERM: term})
                    if packs:
                        matmul.fetch_right(tile.panel, {_TERM: term})
                        packed.store({_TERM: term}, columns)
                    matmul.add_term(tile, {_TERM: term}, columns)

    def _stretches(self, tile: Tile, section: Ranges, is_last: Value) -> Iterator[tuple[Integer, Integer]]:
        """A stretch of the terms for each of the tile's rows, before which that row's memory is asked for.

        Asking for all rows at once would fill the CPU's queue of cache misses, and stall the arithmetic.
        """
        (first, end), height = section[_TERM], tile.sides[_ROW]
        length = ceil_div(self.sides[_TERM], height * self.unrolled) * self.unrolled
        for row in self.function.loop(0, height):
            with self.function.when(is_last):
                self.matmul.fetch_row(tile, {_ROW: tile.corner[_ROW] + row})
            start = first + row * length
            yield start, self.function.smaller(start + length, end)

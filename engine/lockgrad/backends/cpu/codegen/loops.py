"""Fused elementwise loops and reductions, vectorized along the last axis, and copies that transpose."""

import functools
import math
import operator
from collections.abc import Callable, Iterator

from lockgrad.backends.cpu.codegen import vector_math
from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable, suffix
from lockgrad.backends.cpu.codegen.function import Body, KernelFunction, Lanes, Point, Ranges, lanes_for
from lockgrad.backends.cpu.codegen.pointers import MOST_LANES
from lockgrad.backends.cpu.target import Target, element_cost
from lockgrad.compiler.kernel import Apply, Loop, Store
from lockgrad.ir.ops.elementwise import MULTIPLY

_COMBINE: dict[str | None, Callable[..., Value]] = {"sum": operator.add, "max": vector_math.maximum}
_WORTH_TILING = 1 << 16  # elements; a tile's code takes several times as long to compile
_TILE_VECTORS = 4  # enough independent sums to hide an addition's latency, and whole cache lines
_LONG_LINE = 512  # elements; in a longer sum, an addition's latency sets the pace
_CHEAP_ELEMENT = 8  # instructions; a costlier element hides that latency by itself
_RUN, _SHORTEST_RUN = 64, 8  # terms that are added in float32 before they join a float64 total
_SHORTEST_SIDE = 4  # of a copy that is worth transposing in square tiles of registers


def blocks(body: Body) -> Iterator[tuple[Ranges, Integer]]:
    """For each block in this call: the range of every axis, and how far on its results lie."""
    function, loop = body.function, body.loop
    ranges = {axis: body.range(axis) for axis in range(len(loop.shape))}
    if loop.block is None or loop.split is None:
        yield ranges, 0
        return
    length = loop.block * loop.row_size
    for start in function.loop(*ranges[loop.split], length):
        stop = function.smaller(start + length, loop.shape[loop.split])
        yield {**ranges, loop.split: (start, stop)}, start // length * loop.result_size


def emit_loop(function: KernelFunction, loop: Loop) -> None:
    if not loop.shape:
        body = Body(function, loop, None)
        body.store_elements({}, Lanes(), body.compute({}, Lanes()))
        return
    nest = _Nest(Body(function, loop, len(loop.shape) - 1))
    for ranges, shift in blocks(nest.body):
        if nest.last in loop.reduced:
            for point in function.nest(ranges, loop.kept, {}):
                nest.reduce_along_vector(ranges, point, shift)
        else:
            for tile in nest.tiles(ranges):
                nest.keep_vectors(ranges, tile, shift)


_Tile = list[tuple[Point, Lanes]]
"""Vectors of the result that are worked on side by side."""
_Totals = dict[Store, Variable]


class _Nest:
    """The loops inside one element, or one row, of the result."""

    def __init__(self, body: Body) -> None:
        self.body, self.function, self.loop = body, body.function, body.loop
        self.last = len(self.loop.shape) - 1
        self.width = lanes_for(self.loop.shape[-1], body.most_lanes)
        self.reduced = [axis for axis in self.loop.reduced if axis != self.last]
        if self.last in self.loop.reduced and min(self.loop.shape[-1], self.loop.block_length) >= _LONG_LINE:
            self.width = min(_TILE_VECTORS * self.width, MOST_LANES)

    def tiles(self, ranges: Ranges) -> Iterator[_Tile]:
        """Loop over the result. A large reduction takes several vectors at a time, and all else one."""
        function, loop, outer = self.function, self.loop, self.loop.kept[:-1]
        if not loop.reduced or self.last == loop.split or math.prod(loop.shape) < _WORTH_TILING:
            for point in function.nest(ranges, outer, {}):
                yield from ([vector] for vector in self._vectors(ranges, point))
            return
        height, length = self._tile_height(), loop.shape[-1]
        for point in function.nest(ranges, outer, {}, (*(1,) * (len(outer) - 1), height)):
            rows = [point, *({**point, outer[-1]: point[outer[-1]] + row} for row in range(1, height))]
            for start, columns in function.tiles(0, length, _TILE_VECTORS * self.width, length):
                yield [
                    ({**row, self.last: start + column}, function.first_lanes(self.width, columns - column))
                    for column in range(0, columns, self.width)
                    for row in rows
                ]

    def _tile_height(self) -> int:
        """Neighbouring results share the loads that do not vary among them, as in a depthwise convolution."""
        loop = self.loop
        if len(loop.kept) < 2 or len(loop.stores) > 1 or (axis := loop.kept[-2]) == loop.split:
            return 1
        shares = any(address.strides[-1] and not address.strides[axis] for address in loop.loaded())
        return next(height for height in (3, 2, 1) if loop.shape[axis] % height == 0) if shares else 1

    def keep_vectors(self, ranges: Ranges, tile: _Tile, shift: Integer) -> None:
        totals = [self._new_totals() for _ in tile]
        for term, partials in self._terms(ranges, totals):
            for (vector, lanes), each in zip(tile, partials, strict=True):
                self._iterate({**vector, **term}, lanes, each, mask=None)
        for (vector, lanes), each in zip(tile, totals, strict=True):
            for store, total in each.items():
                (self.body.pointer(store.address, vector) + shift).store(total.get(), lanes.mask)

    def _terms(self, ranges: Ranges, totals: list[_Totals]) -> Iterator[tuple[Point, list[_Totals]]]:
        """Loop over the reduced axes, with the accumulators that are to take in each term.

        A long sum goes in runs. A run's terms are dealt out to partial sums, which then join the total.
        """
        function, loop = self.function, self.loop
        widens = any(store.total_type(loop.block_length) != store.address.dtype for store in totals[0])
        ways = self._terms_at_once() if self.reduced else 1
        if not (widens or ways > 1) or loop.shape[self.reduced[-1]] < _SHORTEST_RUN:
            yield from ((term, totals) for term in function.nest(ranges, self.reduced, {}))
            return
        axis = self.reduced[-1]
        for run in function.nest(ranges, self.reduced, {}, (*(1,) * (len(self.reduced) - 1), _RUN)):
            partials = [[self._new_totals(_RUN) for _ in totals] for _ in range(ways)]
            stop = function.smaller(run[axis] + _RUN, ranges[axis][1])
            ragged = stop - ((stop - run[axis]) & (ways - 1))
            for index in function.loop(run[axis], ragged, ways):
                yield from (({**run, axis: index + way}, each) for way, each in enumerate(partials))
            for index in function.loop(ragged, stop) if ways > 1 else ():
                yield {**run, axis: index}, partials[0]
            for whole, *parts in zip(totals, *partials, strict=True):
                for store, total in whole.items():
                    values = (part[store].get() for part in parts)
                    _take_in(total, store, functools.reduce(_COMBINE[store.reduction], values))

    def _terms_at_once(self) -> int:
        """How many partial sums each column has: several where too few columns hide an addition's latency."""
        loop = self.loop
        is_narrow = loop.shape[-1] <= _TILE_VECTORS // 2 * self.width
        is_long = math.prod(loop.shape) >= _WORTH_TILING and loop.shape[self.reduced[-1]] >= _LONG_LINE
        return _TILE_VECTORS if is_narrow and is_long and element_cost(loop) <= _CHEAP_ELEMENT else 1

    def reduce_along_vector(self, ranges: Ranges, outer: Point, shift: Integer) -> None:
        totals = self._new_totals()
        for row in self.function.nest(ranges, self.reduced, outer):
            for run, partials in self._runs(ranges, totals):
                for point, lanes in self._vectors(run, row):
                    self._iterate(point, lanes, partials, lanes.mask)
        for store, total in totals.items():
            result = self.body.pointer(store.address, outer) + shift
            result.store(_across_lanes(total.get(), _COMBINE[store.reduction]))

    def _runs(self, ranges: Ranges, totals: _Totals) -> Iterator[tuple[Ranges, _Totals]]:
        """Loop over the runs of a long line. Each is summed in float32, and then joins the float64 total."""
        function, length = self.function, _RUN * self.width
        widens = any(total.get().dtype != store.address.dtype for store, total in totals.items())
        if not widens or self.loop.shape[-1] < length or self.last == self.loop.split:
            yield ranges, totals
            return
        for start in function.loop(*ranges[self.last], length):
            partials = self._new_totals(_RUN)
            yield {self.last: (start, function.smaller(start + length, ranges[self.last][1]))}, partials
            for store, total in totals.items():
                _take_in(total, store, partials[store].get())

    def _vectors(self, ranges: Ranges, outer: Point) -> Iterator[tuple[Point, Lanes]]:
        even = self.last == self.loop.split and self.loop.row_size % self.width == 0
        for index, lanes in self.function.vectors(*ranges[self.last], self.width, even):
            yield {**outer, self.last: index}, lanes

    def _new_totals(self, terms: int | None = None) -> _Totals:
        terms = terms or self.loop.block_length // (self.width if self.last in self.loop.reduced else 1)
        return {
            store: Variable(self.function.number(store.identity, store.total_type(terms)).spread(self.width))
            for store in self.loop.stores
            if store.reduction
        }

    def _iterate(self, point: Point, lanes: Lanes, totals: _Totals, mask: Value | None) -> None:
        values = self.body.compute(point, lanes)
        self.body.store_elements(point, lanes, values)
        for store, total in totals.items():
            value, term, so_far = values[store.term], self.loop.terms[store.term], total.get()
            factors = term.operands if isinstance(term, Apply) and term.op == MULTIPLY else None
            if mask is not None:
                _take_in(total, store, vector_math.where(mask, value, store.identity))
            elif factors and store.reduction == "sum" and so_far.dtype == value.dtype:
                left, right = (values[factor].spread(self.width) for factor in factors)
                total.set(vector_math.multiply_add(left, right, so_far))
            else:
                _take_in(total, store, value)


def _take_in(total: Variable, store: Store, value: Value) -> None:
    so_far = total.get()
    total.set(_COMBINE[store.reduction](so_far, value.astype(so_far.dtype)))


def _across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(vector, range(half)), vector.shuffle(vector, range(half, 2 * half)))
    return vector if vector.lanes == 1 else combine(vector.lane(0), vector.lane(1))


def transposed_axis(loop: Loop) -> int | None:
    """The axis along which a loop reads, if it only copies, and writes along another."""
    source = loop.copied
    if source is None or 1 not in source.strides[:-1] or source.strides[-1] <= 1:
        return None
    axis = source.strides.index(1)
    return axis if min(loop.shape[axis], loop.shape[-1]) >= _SHORTEST_SIDE else None


def transpose_grain(loop: Loop, target: Target) -> int:
    return _side(loop, target) if loop.shape and transposed_axis(loop) == loop.split else 1


def _side(loop: Loop, target: Target) -> int:
    shorter = min(loop.shape[transposed_axis(loop) or 0], loop.shape[-1])
    return lanes_for(shorter, target.lanes(loop.stores[0].address.dtype))


def emit_transpose(function: KernelFunction, loop: Loop) -> None:
    down, across, side = transposed_axis(loop) or 0, len(loop.shape) - 1, _side(loop, function.target)
    body = Body(function, loop, across)
    source, target = loop.addresses()
    ranges = {axis: body.range(axis) for axis in range(len(loop.shape))}
    for outer in function.nest(ranges, [axis for axis in ranges if axis not in (down, across)], {}):
        for row, height in function.tiles(*ranges[down], side, loop.shape[down]):
            for column, width in function.tiles(*ranges[across], side, loop.shape[across]):
                point = {**outer, down: row, across: column}
                reading, writing = body.pointer(source, point), body.pointer(target, point)
                mask = function.first_lanes(side, height).mask
                columns = [(reading + n * source.strides[across]).load(side, mask) for n in range(width)]
                rows = transposed(columns + columns[:1] * (side - width))
                mask = function.first_lanes(side, width).mask
                for each in range(height):
                    (writing + each * target.strides[down]).store(rows[each], mask)


def transposed(vectors: list[Value]) -> list[Value]:
    """Swap the off-diagonal quarters of the square, then those of each quarter, and so on."""
    side = len(vectors)
    span = side // 2
    while span:
        low = [side + lane - span if lane & span else lane for lane in range(side)]
        high = [side + lane if lane & span else lane + span for lane in range(side)]
        vectors = [
            _fenced(vectors[index & ~span].shuffle(vectors[index | span], high if index & span else low))
            for index in range(side)
        ]
        span //= 2
    return vectors


def _fenced(vector: Value) -> Value:
    """Hide a shuffle from LLVM, which would search long, and in vain, for a better chain of them."""
    if vector.dtype.kind != "f":
        return vector
    name = f"llvm.arithmetic.fence.{suffix(vector.dtype, vector.lanes)}"
    return vector.function.call(name, [vector], vector.dtype, vector.lanes)

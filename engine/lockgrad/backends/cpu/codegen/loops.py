"""Fused elementwise loops and reductions, vectorized along the last axis."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lockgrad.backends.cpu.codegen import vector_math
from lockgrad.backends.cpu.codegen.body import Body, Place
from lockgrad.backends.cpu.codegen.ir import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.signature import KernelFunction, Lanes, lanes_for
from lockgrad.compiler.kernel import Loop, Store

Ranges = dict[int, tuple[Integer, Integer]]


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


def places(function: KernelFunction, ranges: Ranges, axes: Sequence[int], outer: Place) -> Iterator[Place]:
    for indices in function.nest([ranges[axis] for axis in axes]):
        yield {**outer, **dict(zip(axes, indices, strict=True))}


def emit_loop(function: KernelFunction, loop: Loop) -> None:
    if not loop.shape:
        body = Body(function, loop, None)
        body.store_elements({}, Lanes(), body.compute({}, Lanes()))
        return
    nest = _Nest(Body(function, loop, len(loop.shape) - 1))
    for ranges, shift in blocks(nest.body):
        for place in places(function, ranges, [axis for axis in loop.kept if axis != nest.last], {}):
            (nest.reduce_along_vector if nest.last in loop.reduced else nest.keep_vector)(
                ranges, place, shift
            )


class _Nest:
    """The loops inside one element, or one row, of the result."""

    def __init__(self, body: Body) -> None:
        self.body, self.function, self.loop = body, body.function, body.loop
        self.last = len(self.loop.shape) - 1
        self.width = lanes_for(self.loop.shape[-1], body.most_lanes)
        self.reduced = [axis for axis in self.loop.reduced if axis != self.last]

    def keep_vector(self, ranges: Ranges, outer: Place, shift: Integer) -> None:
        for vector, lanes in self._vectors(ranges, outer):
            totals = self._new_totals()
            for place in places(self.function, ranges, self.reduced, vector):
                self._turn(place, lanes, totals, mask=None)
            for store, total in totals.items():
                (self.body.pointer(store.address, vector) + shift).store(total.get(), lanes.mask)

    def reduce_along_vector(self, ranges: Ranges, outer: Place, shift: Integer) -> None:
        totals = self._new_totals()
        for row in places(self.function, ranges, self.reduced, outer):
            for place, lanes in self._vectors(ranges, row):
                self._turn(place, lanes, totals, lanes.mask)
        for store, total in totals.items():
            (self.body.pointer(store.address, outer) + shift).store(
                _across_lanes(total.get(), _combiner(store))
            )

    def _vectors(self, ranges: Ranges, outer: Place) -> Iterator[tuple[Place, Lanes]]:
        even = self.last == self.loop.split and self.loop.row_size % self.width == 0
        for index, lanes in self.function.vectors(*ranges[self.last], self.width, even):
            yield {**outer, self.last: index}, lanes

    def _new_totals(self) -> dict[Store, Variable]:
        terms = self.loop.block_length // (self.width if self.last in self.loop.reduced else 1)
        return {
            store: Variable(self.function.number(_neutral(store), store.total_type(terms)).spread(self.width))
            for store in self.loop.stores
            if store.reduction
        }

    def _turn(self, place: Place, lanes: Lanes, totals: dict[Store, Variable], mask: Value | None) -> None:
        values = self.body.compute(place, lanes)
        self.body.store_elements(place, lanes, values)
        for store, total in totals.items():
            value = (
                values[store.term]
                if mask is None
                else vector_math.where(mask, values[store.term], _neutral(store))
            )
            so_far = total.get()
            total.set(_combiner(store)(so_far, value.astype(so_far.dtype)))


def _neutral(store: Store) -> float:
    if store.reduction == "sum":
        return 0
    return -math.inf if store.address.dtype.kind == "f" else int(np.iinfo(store.address.dtype).min)


def _combiner(store: Store) -> Callable[[Value, Value], Value]:
    return operator.add if store.reduction == "sum" else vector_math.maximum


def _across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(vector, range(half)), vector.shuffle(vector, range(half, 2 * half)))
    return vector if vector.lanes == 1 else combine(vector.lane(0), vector.lane(1))

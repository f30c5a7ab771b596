"""A kernel's LLVM function: its arguments, its loops over vectors and tiles, and a fused loop's body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.codegen import vector_math
from lockgrad.backends.cpu.codegen.builder import Function, Integer, Value
from lockgrad.backends.cpu.codegen.pointers import Pointer, PrefixMask
from lockgrad.backends.cpu.target import Target
from lockgrad.compiler.kernel import Address, Apply, Index, Load, Loop, Number, Term
from lockgrad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Shape

Point = Mapping[int, Integer]
"""A point in a loop nest: an index for each axis. An axis that is left out has index zero."""
Ranges = Mapping[int, tuple[Integer, Integer]]

_FETCH_AHEAD_BYTES = 1024  # of a table's rows: enough to keep the memory system busy


@dataclass(frozen=True, eq=False)
class Lanes:
    """The neighbouring elements that are worked on at once."""

    count: int = 1
    mask: Value | None = None
    """At the ragged end of an axis, the lanes that lie inside it."""


class KernelFunction(Function):
    """The function `kernel(call, bases)`, given its record in the call table and the step's addresses."""

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(name, ["ptr %call", "ptr %bases"])
        self.target = target
        self.record, self.bases = Pointer(self, "%call", INT64), Pointer(self, "%bases", INT64)
        self.first_row, self.end_row = self.record[table.FIRST_ROW], self.record[table.END_ROW]

    def argument(self, position: int, dtype: DType) -> Pointer:
        return Pointer.at(address_in(self.record + (table.ARGUMENTS + 2 * position), self.bases), dtype)

    def first_lanes(self, count: int, live: Integer) -> Lanes:
        if not isinstance(live, int):
            return Lanes(count, self.numbers(range(count), INT32) < live.astype(INT32))
        if live >= count:
            return Lanes(count)
        mask = self.numbers((lane < live for lane in range(count)), BOOL)
        if self.target.has_mask_registers:
            return Lanes(count, mask)
        return Lanes(count, PrefixMask(self, mask.text, BOOL, count, live))

    def vectors(
        self, start: Integer, stop: Integer, count: int, even: bool = False
    ) -> Iterator[tuple[Integer, Lanes]]:
        """Loop over a range in vectors of `count` lanes. With `even`, it is known to hold whole ones."""
        if even or count == 1:
            yield from ((index, Lanes(count)) for index in self.loop(start, stop, count))
            return
        left = (stop - start) & (count - 1)
        ragged = stop - left
        yield from self.vectors(start, ragged, count, even=True)
        if isinstance(left, Value):
            with self.when(left != 0):
                yield ragged, self.first_lanes(count, left)
        elif left:
            yield ragged, self.first_lanes(count, left)

    def tiles(self, start: Integer, stop: Integer, size: int, length: int) -> Iterator[tuple[Integer, int]]:
        """Loop over (first index, size) of the tiles in a range of an axis of this length.

        The range starts on a tile, and ends on one or at the axis's end: only the last tile can be short.
        """
        left = length % size
        whole = length - left
        if whole:
            yield from ((index, size) for index in self.loop(start, self.smaller(stop, whole), size))
        if left and isinstance(stop, Value):
            with self.when(stop > whole):
                yield whole, left
        elif left:
            yield whole, left

    def unrolled(self, start: Integer, stop: Integer, times: int) -> Iterator[Integer]:
        """A loop whose body is written several times over. The range must hold whole turns."""
        for index in self.loop(start, stop, times):
            yield from (index + each for each in range(times))

    def nest(self, ranges: Ranges, axes: Sequence[int], outer: Point, steps: Shape = ()) -> Iterator[Point]:
        """Write loops over these axes, the first outermost. Each point also holds the indices of `outer`."""
        if not axes:
            yield outer
            return
        for index in self.loop(*ranges[axes[0]], *steps[:1]):
            yield from self.nest(ranges, axes[1:], {**outer, axes[0]: index}, steps[1:])


def address_in(pair: Pointer, bases: Pointer) -> Value:
    """Decode an address that a table gives as two words: a column of the step's bases, and an offset."""
    return bases[pair[0]] + pair[1]


def lanes_for(length: int, most: int) -> int:
    """The lanes of a vector along an axis of this length: `most`, or fewer if the axis is short."""
    return min(most, 1 << (length - 1).bit_length())


class Body:
    """Writes a fused loop's terms and stores, for one vector of elements."""

    def __init__(self, function: KernelFunction, loop: Loop, vector_axis: int | None) -> None:
        self.function, self.loop, self.vector_axis = function, loop, vector_axis
        dtypes = {address.argument: address.dtype for address in loop.addresses()}
        self.arguments = {position: function.argument(position, dtype) for position, dtype in dtypes.items()}
        self.most_lanes = function.target.lanes(FLOAT64 if FLOAT64 in dtypes.values() else FLOAT32)
        self.invariant: dict[int, Value] = {}
        for position, term in enumerate(loop.terms):
            if self._is_invariant(term):
                self.invariant[position] = self._evaluate(term, {}, Lanes(), self.invariant)

    def range(self, axis: int) -> tuple[Integer, Integer]:
        """The indices of an axis that this call covers."""
        if axis != self.loop.split or self.loop.rows == 1:
            return 0, self.loop.shape[axis]
        return self.function.first_row * self.loop.row_size, self.function.end_row * self.loop.row_size

    def compute(self, point: Point, lanes: Lanes, product: Value | None = None) -> dict[int, Value]:
        values = dict(self.invariant) if product is None else {0: product, **self.invariant}
        for position, term in enumerate(self.loop.terms):
            if position not in values:
                values[position] = self._evaluate(term, point, lanes, values)
        return values

    def store_elements(self, point: Point, lanes: Lanes, values: Mapping[int, Value]) -> None:
        """Do the stores that are no reductions."""
        for store in self.loop.stores:
            if store.reduction is None:
                address, value = store.address, values[store.term].spread(lanes.count)
                pointer, offsets, mask = self._locate(address, point, lanes, values)
                if offsets is None:
                    pointer.store(value, mask)
                else:
                    pointer.scatter(offsets, value, mask)

    def fetch(self, point: Point) -> None:
        """Ask for the cache lines that the elements at this point will be loaded from or stored to."""
        written = [store.address for store in self.loop.stores if store.reduction is None]
        read = [term.address for term in self.loop.terms if isinstance(term, Load)]
        for address in (*written, *read):
            if address.row is None and all(address.strides[axis] for axis in self.loop.kept):
                self.pointer(address, point).prefetch(to_write=address in written)

    def pointer(self, address: Address, point: Point) -> Pointer:
        return self.arguments[address.argument] + weighted_sum(address.strides, point) + address.offset

    def _is_invariant(self, term: Term) -> bool:
        if isinstance(term, Load):
            return not any(term.address.strides) and term.address.mask is None
        if isinstance(term, Apply):
            return all(operand in self.invariant for operand in term.operands)
        return isinstance(term, Number)

    def _evaluate(self, term: Term, point: Point, lanes: Lanes, values: Mapping[int, Value]) -> Value:
        match term:
            case Number(value, dtype):
                return self.function.number(value, dtype)
            case Index(strides, offset, dtype):
                first = self.function.number(weighted_sum(strides, point) + offset).astype(dtype)
                stride = self._vector_stride(strides, lanes)
                if not stride:
                    return first
                return first + self.function.numbers(range(0, stride * lanes.count, stride), dtype)
            case Load(address):
                return self._load(address, point, lanes, values)
            case Apply(op, operands):
                result: Value = op.evaluate(vector_math, *(values[operand] for operand in operands))
                return result
        raise AssertionError("the matmul kernel computes a product itself")

    def _load(self, address: Address, point: Point, lanes: Lanes, values: Mapping[int, Value]) -> Value:
        lookups = (values[term] for term in (address.row, address.mask) if term is not None)
        varies = self._vector_stride(address.strides, lanes) or any(each.lanes > 1 for each in lookups)
        lanes = lanes if varies else Lanes()
        pointer, offsets, mask = self._locate(address, point, lanes, values)
        if offsets is not None:
            return pointer.gather(offsets, mask)
        if address.row is not None:
            self._fetch_ahead(address, self.loop.terms[address.row], point)
        return pointer.load(lanes.count, mask)

    def _locate(
        self, address: Address, point: Point, lanes: Lanes, values: Mapping[int, Value]
    ) -> tuple[Pointer, Value | None, Value | None]:
        """The first lane's pointer, each lane's offset from it unless they are adjacent, and the mask."""
        pointer, stride = self.pointer(address, point), self._vector_stride(address.strides, lanes)
        row_offset = None if address.row is None else values[address.row] * address.row_stride
        if row_offset is not None and row_offset.lanes == 1:
            pointer, row_offset = pointer + row_offset, None
        offsets = None
        if lanes.count > 1 and (stride != 1 or row_offset is not None):
            offsets = self.function.numbers((stride * lane for lane in range(lanes.count)), INT64)
            offsets = offsets if row_offset is None else offsets + row_offset
        mask = None if address.mask is None else values[address.mask]
        if lanes.mask is not None:
            mask = lanes.mask if mask is None else mask & lanes.mask
        return pointer, offsets, mask

    def _fetch_ahead(self, address: Address, ids: Term, point: Point) -> None:
        """Prefetch a later row of a table. Rows picked by id follow no pattern that the CPU could guess."""
        if not isinstance(ids, Load) or not any(ids.address.strides):
            return
        axis = max(axis for axis, stride in enumerate(ids.address.strides) if stride)
        distance = min(max(_FETCH_AHEAD_BYTES // max(address.row_stride * address.dtype.itemsize, 1), 1), 16)
        later = self.function.smaller(point[axis] + distance, self.range(axis)[1] - 1)
        row = self.pointer(ids.address, {**point, axis: later}).load()
        (self.pointer(address, point) + vector_math.where(row < 0, 0, row) * address.row_stride).prefetch()

    def _vector_stride(self, strides: Shape, lanes: Lanes) -> int:
        return 0 if lanes.count == 1 or self.vector_axis is None else strides[self.vector_axis]


def weighted_sum(strides: Shape, point: Point) -> Integer:
    terms = [index * strides[axis] for axis, index in point.items() if strides[axis]]
    return sum(terms[1:], terms[0]) if terms else 0

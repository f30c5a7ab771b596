"""The body of a fused loop: its terms and its stores, for one vector of elements."""

from collections.abc import Mapping

from lockgrad.backends.cpu.codegen import vector_math
from lockgrad.backends.cpu.codegen.ir import Integer, Value
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.codegen.signature import KernelFunction, Lanes
from lockgrad.compiler.kernel import Address, Apply, Index, Load, Loop, Number, Term
from lockgrad.core.dtypes import FLOAT32, FLOAT64, INT64, Shape

Place = Mapping[int, Integer]
"""An index for each axis; zero for one that is left out."""

_FETCH_AHEAD_BYTES = 1024  # of a table's rows: enough to keep the memory system busy


class Body:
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

    def compute(self, place: Place, lanes: Lanes, product: Value | None = None) -> dict[int, Value]:
        values = dict(self.invariant) if product is None else {0: product, **self.invariant}
        for position, term in enumerate(self.loop.terms):
            if position not in values:
                values[position] = self._evaluate(term, place, lanes, values)
        return values

    def store_elements(self, place: Place, lanes: Lanes, values: Mapping[int, Value]) -> None:
        """Do the stores that are no reductions."""
        for store in self.loop.stores:
            if store.reduction is None:
                address, value = store.address, values[store.term].spread(lanes.count)
                pointer, offsets, mask = self._locate(address, place, lanes, values)
                if offsets is None:
                    pointer.store(value, mask)
                else:
                    pointer.scatter(offsets, value, mask)

    def fetch(self, place: Place) -> None:
        """Ask for the cache lines that the elements at this place will be loaded from or stored to."""
        written = [store.address for store in self.loop.stores if store.reduction is None]
        read = [term.address for term in self.loop.terms if isinstance(term, Load)]
        for address in (*written, *read):
            if address.row is None and all(address.strides[axis] for axis in self.loop.kept):
                self.pointer(address, place).prefetch(to_write=address in written)

    def pointer(self, address: Address, place: Place) -> Pointer:
        return self.arguments[address.argument] + weighted_sum(address.strides, place) + address.offset

    def _is_invariant(self, term: Term) -> bool:
        if isinstance(term, Load):
            return not any(term.address.strides) and term.address.mask is None
        return isinstance(term, Number) or (
            isinstance(term, Apply) and all(operand in self.invariant for operand in term.operands)
        )

    def _evaluate(self, term: Term, place: Place, lanes: Lanes, values: Mapping[int, Value]) -> Value:
        match term:
            case Number(value, dtype):
                return self.function.number(value, dtype)
            case Index(strides, offset, dtype):
                first = self.function.number(weighted_sum(strides, place) + offset).astype(dtype)
                stride = self._vector_stride(strides, lanes)
                return (
                    first + self.function.numbers(range(0, stride * lanes.count, stride), dtype)
                    if stride
                    else first
                )
            case Load(address):
                return self._load(address, place, lanes, values)
            case Apply(op, operands):
                result: Value = op.evaluate(vector_math, *(values[operand] for operand in operands))
                return result
        raise AssertionError("the matmul kernel computes a product itself")

    def _load(self, address: Address, place: Place, lanes: Lanes, values: Mapping[int, Value]) -> Value:
        varies = self._vector_stride(address.strides, lanes) or any(
            values[term].lanes > 1 for term in (address.row, address.mask) if term is not None
        )
        lanes = lanes if varies else Lanes()
        pointer, offsets, mask = self._locate(address, place, lanes, values)
        if offsets is not None:
            return pointer.gather(offsets, mask)
        if address.row is not None:
            self._fetch_ahead(address, self.loop.terms[address.row], place)
        return pointer.load(lanes.count, mask)

    def _locate(
        self, address: Address, place: Place, lanes: Lanes, values: Mapping[int, Value]
    ) -> tuple[Pointer, Value | None, Value | None]:
        """The first lane's pointer, each lane's offset from it unless they are adjacent, and the mask."""
        pointer, stride = self.pointer(address, place), self._vector_stride(address.strides, lanes)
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

    def _fetch_ahead(self, address: Address, ids: Term, place: Place) -> None:
        """Rows picked by id follow no pattern that the CPU could guess, so ask for a later one now."""
        if not isinstance(ids, Load) or not any(ids.address.strides):
            return
        axis = max(axis for axis, stride in enumerate(ids.address.strides) if stride)
        distance = min(max(_FETCH_AHEAD_BYTES // max(address.row_stride * address.dtype.itemsize, 1), 1), 16)
        later = self.function.smaller(place[axis] + distance, self.range(axis)[1] - 1)
        row = self.pointer(ids.address, {**place, axis: later}).load()
        (self.pointer(address, place) + vector_math.where(row < 0, 0, row) * address.row_stride).prefetch()

    def _vector_stride(self, strides: Shape, lanes: Lanes) -> int:
        return 0 if lanes.count == 1 or self.vector_axis is None else strides[self.vector_axis]


def weighted_sum(strides: Shape, place: Place) -> Integer:
    parts = [index * strides[axis] for axis, index in place.items() if strides[axis]]
    return sum(parts[1:], parts[0]) if parts else 0

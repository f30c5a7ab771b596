"""Typed pointers in LLVM IR, with their loads, stores, atomics and prefetches."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lockgrad.backends.cpu.codegen.builder import Function, Integer, Operand, Value, suffix, type_name
from lockgrad.ir.dtypes import BOOL, INT64, UINT8, DType

MOST_LANES = 32
_WIDEST_VECTOR = f"[{MOST_LANES * INT64.itemsize} x i8]"
_ZEROS = f"@zeros = internal constant {_WIDEST_VECTOR} zeroinitializer, align 64"


@dataclass(frozen=True, eq=False)
class PrefixMask(Value):
    """A constant mask of a vector's first `live` lanes, which plain, shorter loads and stores can reach."""

    live: int = 0

    def pieces(self) -> list[range]:
        """The live lanes, in runs whose lengths are powers of two."""
        sizes = [1 << bit for bit in reversed(range(self.live.bit_length())) if self.live >> bit & 1]
        return list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


@dataclass(frozen=True, eq=False)
class Pointer:
    function: Function
    text: str
    dtype: DType

    @classmethod
    def at(cls, address: Value, dtype: DType = INT64) -> "Pointer":
        return cls(address.function, address.function.named(f"inttoptr {address} to ptr"), dtype)

    @classmethod
    def on_stack(cls, function: Function, count: int, dtype: DType) -> "Pointer":
        return cls(function, function.stack_slot(f"[{count * dtype.itemsize} x i8]"), dtype)

    @property
    def address(self) -> Value:
        return self.function.value(f"ptrtoint ptr {self.text} to i64", INT64)

    @property
    def _stored(self) -> DType:
        """The type in memory, where a boolean takes a byte."""
        return UINT8 if self.dtype == BOOL else self.dtype

    def __add__(self, elements: Integer) -> "Pointer":
        if isinstance(elements, int) and elements == 0:
            return self
        return Pointer(self.function, self._offset(self.function.number(elements)), self.dtype)

    def __getitem__(self, index: Integer) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Integer, value: Operand) -> None:
        (self + index).store(self.function.number(value, self.dtype))

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Load a vector. Lanes that are masked off are zero, and their memory is not touched."""
        if mask is None:
            kind = type_name(self._stored, lanes)
            loaded = self.function.value(f"load {kind}, ptr {self.text}, {self._align}", self._stored, lanes)
        elif isinstance(mask, PrefixMask) and len(mask.pieces()) == 1:
            return _padded(self.load(mask.live), mask.lanes)
        elif mask.lanes == 1:
            self.function.declarations.add(_ZEROS)
            return self._unless(mask, "@zeros").load(lanes)
        else:
            loaded = self._masked_load("load", "p0", f"ptr {self._align} {self.text}", mask)
        return loaded.astype(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        stored = value.astype(self._stored)
        if mask is None:
            self.function.emit(f"store {stored}, ptr {self.text}, {self._align}")
        elif isinstance(mask, PrefixMask):
            for piece in mask.pieces():
                part = value.shuffle(value, piece) if len(piece) > 1 else value.lane(piece.start)
                (self + piece.start).store(part)
        elif mask.lanes == 1:
            self._unless(mask, self.function.stack_slot(_WIDEST_VECTOR)).store(value)
        else:
            name = f"llvm.masked.store.{suffix(self._stored, value.lanes)}.p0"
            self.function.call_void(name, [stored, f"ptr {self._align} {self.text}", mask])

    def store_all(self, vectors: Iterable[Value]) -> None:
        """Store the vectors one after another."""
        for position, vector in enumerate(vectors):
            (self + position * vector.lanes).store(vector)

    def gather(self, offsets: Value, mask: Value | None) -> Value:
        pointers, mask = self._each_lane(offsets, mask)
        return self._masked_load("gather", f"v{mask.lanes}p0", pointers, mask).astype(self.dtype)

    def scatter(self, offsets: Value, value: Value, mask: Value | None) -> None:
        pointers, mask = self._each_lane(offsets, mask)
        name = f"llvm.masked.scatter.{suffix(self._stored, mask.lanes)}.v{mask.lanes}p0"
        self.function.call_void(name, [value.astype(self._stored), pointers, mask])

    def load_shared(self) -> Value:
        """An atomic load. Once it sees a `store_shared`, it sees all that the storing thread did before."""
        return self.function.value(f"load atomic i64, ptr {self.text} acquire, align 8", INT64)

    def store_shared(self, value: int) -> None:
        self.function.emit(f"store atomic i64 {value}, ptr {self.text} release, align 8")

    def exchange_if(self, expected: int, value: Integer) -> Value:
        """Atomically store `value` if the word holds `expected`. Gives whether it did."""
        new = self.function.number(value)
        outcome = self.function.named(f"cmpxchg ptr {self.text}, i64 {expected}, {new} acq_rel acquire")
        return self.function.value(f"extractvalue {{ i64, i1 }} {outcome}, 1", BOOL)

    def take_number(self) -> Value:
        """Atomically add one to the word. Gives what it held."""
        return self.function.value(f"atomicrmw add ptr {self.text}, i64 1 monotonic", INT64)

    def prefetch(self, to_write: bool = False) -> None:
        """Ask for the cache line. Any address is harmless."""
        arguments = [f"ptr {self.text}", f"i32 {int(to_write)}", "i32 3", "i32 1"]
        self.function.call_void("llvm.prefetch.p0", arguments)

    @property
    def _align(self) -> str:
        return f"align {self.dtype.itemsize}"

    def _offset(self, elements: Value) -> str:
        return self.function.named(f"getelementptr {type_name(self._stored)}, ptr {self.text}, {elements}")

    def _unless(self, condition: Value, harmless: str) -> "Pointer":
        return replace(self, text=self.function.named(f"select {condition}, ptr {self.text}, ptr {harmless}"))

    def _each_lane(self, offsets: Value, mask: Value | None) -> tuple[str, Value]:
        mask = self.function.number(True, BOOL) if mask is None else mask
        return f"<{offsets.lanes} x ptr> {self._align} {self._offset(offsets)}", mask.spread(offsets.lanes)

    def _masked_load(self, kind: str, pointer_suffix: str, pointer: str, mask: Value) -> Value:
        zeros = self.function.number(0, self._stored).spread(mask.lanes)
        name = f"llvm.masked.{kind}.{suffix(self._stored, mask.lanes)}.{pointer_suffix}"
        return self.function.call(name, [pointer, mask, zeros], self._stored, mask.lanes)


def _padded(value: Value, lanes: int) -> Value:
    """A vector of so many lanes, with zeros after the value's own."""
    vector = value.spread(max(value.lanes, 2))
    zeros = value.function.number(0, value.dtype).spread(vector.lanes)
    return vector.shuffle(zeros, [lane if lane < value.lanes else vector.lanes for lane in range(lanes)])

"""What every kernel's function is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.codegen.ir import Function, Integer, Value
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.target import Target
from lockgrad.core.dtypes import BOOL, INT32, INT64, DType


@dataclass(frozen=True, eq=False)
class Lanes:
    """The neighbouring elements that are worked on at once."""

    count: int = 1
    mask: Value | None = None
    """At the ragged end of an axis, the lanes that lie inside it."""


class KernelFunction(Function):
    """`kernel(call, bases)`: its record in the call table, and the addresses of this step's inputs."""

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
        return Lanes(
            count, None if live >= count else self.numbers((lane < live for lane in range(count)), BOOL)
        )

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

    def nest(
        self, ranges: Sequence[tuple[Integer, Integer] | tuple[Integer, Integer, int]]
    ) -> Iterator[tuple[Integer, ...]]:
        """Loops within loops, the first outermost."""
        if not ranges:
            yield ()
            return
        for index in self.loop(*ranges[0]):
            for inner in self.nest(ranges[1:]):
                yield (index, *inner)


def address_in(pair: Pointer, bases: Pointer) -> Value:
    """The table gives an address as two words: which of the step's bases, and an offset from it."""
    return bases[pair[0]] + pair[1]


def lanes_for(length: int, most: int) -> int:
    """No more lanes than an axis of this length needs."""
    return min(most, 1 << (length - 1).bit_length())

"""The CPU kernels that go along each line of a matrix. Each call owns some of the lines."""

from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import KernelFunction
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.ir.ops.lines import ArgSort, CumSum, LineOp


def emit_lines(function: KernelFunction, op: LineOp, length: int, x: Pointer, result: Pointer) -> None:
    for line in function.loop(function.first_row, function.end_row):
        match op:
            case CumSum():
                _running_sums(function, op, length, x + line * length, result + line * length)
            case ArgSort(count):
                _Heap(function, op, x + line * length, result + line * count).sort(length)


def _running_sums(function: KernelFunction, op: CumSum, length: int, x: Pointer, result: Pointer) -> None:
    wide = op.total_type(x.dtype)
    total = Variable(function.number(0, wide))
    for step in function.loop(0, length):
        place = length - 1 - step if op.reverse else step
        total.set(total.get() + x[place].astype(wide))
        result[place] = total.get().astype(x.dtype)


class _Heap:
    """A heapsort of places, in the result's own memory. Its root is the one that comes last.

    It keeps only `count` places, so a top-k of n elements takes n log k steps at most.
    """

    def __init__(self, function: KernelFunction, op: ArgSort, keys: Pointer, places: Pointer) -> None:
        self.function, self.op, self.keys, self.places = function, op, keys, places

    def sort(self, length: int) -> None:
        function, places, count = self.function, self.places, self.op.count
        for step in function.loop(0, count):
            self._sink(count - 1 - step, count - 1 - step, count)
        for place in function.loop(count, length):
            with function.when(self._precedes(function.number(place), places[0])):
                self._sink(place, 0, count)
        for step in function.loop(1, count):
            size = count - step
            moved = places[size]
            places[size] = places[0]
            self._sink(moved, 0, size)

    def _sink(self, place: Integer, start: Integer, size: Integer) -> None:
        """Put a place into the heap, at the slot `start` or below it."""
        function, places = self.function, self.places
        slot = Variable(function.number(start))
        with function.forever() as done:
            left = slot.get() * 2 + 1
            function.go_on_if(left < size, done)
            right = function.select(left + 1 < size, left + 1, left)
            child = function.select(self._precedes(places[left], places[right]), right, left)
            function.go_on_if(self._precedes(function.number(place), places[child]), done)
            places[slot.get()] = places[child]
            slot.set(child)
        places[slot.get()] = place

    def _precedes(self, first: Value, second: Value) -> Value:
        a, b = self.keys[first], self.keys[second]
        a, b = (b, a) if self.op.descending else (a, b)
        precedes: Value = _is_less(a, b) | (~_is_less(b, a) & (first < second))
        return precedes


def _is_less(a: Value, b: Value) -> Value:
    less: Value = (a < b) | ((a == a) & (b != b))
    return less

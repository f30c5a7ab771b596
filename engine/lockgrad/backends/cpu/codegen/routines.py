"""The CPU kernels that are no plain loops: scatter-add, checks and hashes of ids, fold, and foreign calls."""

import math

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.codegen.attention import emit_attention
from lockgrad.backends.cpu.codegen.builder import Integer, Variable
from lockgrad.backends.cpu.codegen.function import KernelFunction, address_in, lanes_for
from lockgrad.backends.cpu.codegen.lines import emit_lines
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.codegen.winograd import emit_from_components, emit_to_components
from lockgrad.compiler.kernel import Routine
from lockgrad.compiler.ops import Attention
from lockgrad.compiler.winograd import FromComponents, ToComponents
from lockgrad.ir.dtypes import BOOL, INT32, INT64, Shape
from lockgrad.ir.ops.foreign import CALL_WORDS, ForeignCalls
from lockgrad.ir.ops.lines import LineOp
from lockgrad.ir.ops.rows import CheckBounds, FirstOccurrence, ScatterAdd
from lockgrad.ir.ops.views import Fold

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # in 64 bits: multiplying by it spreads ids over the top bits


def emit_routine(function: KernelFunction, routine: Routine) -> None:
    pointers = [function.argument(position, spec.dtype) for position, spec in enumerate(routine.arguments)]
    first, last = routine.arguments[0], routine.arguments[-1]
    match routine.op:
        case ScatterAdd():
            _add_rows(function, first.shape, *pointers)
        case CheckBounds(limit):
            _check(function, limit, first.size, *pointers)
        case FirstOccurrence():
            _first_places(function, first.size, last.size, *pointers)
        case Fold() as fold:
            _fold(function, fold, first.shape, *pointers)
        case LineOp() as op:
            emit_lines(function, op, first.shape[1], *pointers)
        case ToComponents() as transform:
            emit_to_components(function, transform, first.shape, *pointers)
        case FromComponents() as inverse:
            emit_from_components(function, inverse, first.shape, *pointers)
        case Attention():
            emit_attention(function, routine)
        case ForeignCalls():
            _foreign_calls(function, *pointers)


def _clear(function: KernelFunction, start: Pointer, count: Integer) -> None:
    size = function.number(count * start.dtype.itemsize)
    function.call_void("llvm.memset.p0.i64", [f"ptr {start.text}", "i8 0", size, "i1 false"])


def _add_into(function: KernelFunction, target: Pointer, source: Pointer, length: int) -> None:
    for index, lanes in function.vectors(0, length, lanes_for(length, function.target.lanes(target.dtype))):
        old, extra = ((each + index).load(lanes.count, lanes.mask) for each in (target, source))
        (target + index).store(old + extra.astype(target.dtype), lanes.mask)


def _add_rows(function: KernelFunction, shape: Shape, rows: Pointer, ids: Pointer, result: Pointer) -> None:
    """Each call owns some rows of the result, and goes through all ids in order for those."""
    width, first, end = math.prod(shape[1:]), function.first_row, function.end_row
    _clear(function, result + first * width, (end - first) * width)
    for place in function.loop(0, shape[0]):
        row = ids[place]
        with function.when((row >= first) & (row < end)):
            _add_into(function, result + row * width, rows + place * width, width)


def _check(function: KernelFunction, limit: int, count: int, ids: Pointer, result: Pointer) -> None:
    width = lanes_for(count, function.target.lanes(INT64))
    outside = Variable(function.number(False, BOOL).spread(width))
    for index, lanes in function.vectors(0, count, width):
        values = (ids + index).load(width, lanes.mask)
        (result + index).store(values, lanes.mask)
        outside.set(outside.get() | (values < 0) | (values >= limit))
    with function.when(outside.get().any_lane()):
        for index in function.loop(0, count):
            value = ids[index]
            with function.when((value < 0) | (value >= limit)):
                # Only the first thread to find a bad id gets to describe it.
                control = Pointer.at(function.bases[table.CONTROL])
                call = function.record.address
                with function.when((control + table.FAULT_CALL).exchange_if(0, call)):
                    control[table.FAULT_VALUE] = value
                function.emit("ret void")
                function.place(function.new_label())


def _first_places(
    function: KernelFunction, count: int, slots: int, ids: Pointer, result: Pointer, seen: Pointer
) -> None:
    """Find each id's first index. `seen` is a linearly probed hash table of indices plus one, or zeros."""
    _clear(function, seen, slots)
    for place in function.loop(0, count):
        wanted = ids[place]
        slot = Variable(wanted * _GOLDEN_RATIO >> 32)
        result[place] = place
        with function.forever() as done:
            entry = seen + (slot.get() & (slots - 1))
            earlier = entry.load().astype(INT64) - 1
            with function.when(earlier < 0):
                entry.store(function.number(place + 1).astype(INT32))
            function.go_on_if(earlier >= 0, done)
            found = ids[earlier] == wanted
            result[place] = function.select(found, earlier, place)
            function.go_on_if(~found, done)
            slot.set(slot.get() + 1)


def _fold(function: KernelFunction, fold: Fold, shape: Shape, windows: Pointer, images: Pointer) -> None:
    _, rows, columns, height, width, channels = shape
    line = fold.picture[1] * channels
    tall, wide = fold.dilation
    runs = 1 if wide == 1 else width  # A line of a window is one run in the picture, unless it has gaps.
    area, run = fold.picture[0] * line, width // runs * channels
    for image in function.loop(function.first_row, function.end_row):
        _clear(function, images + image * area, area)
        # With a window's lines innermost, neighbouring turns write different lines and need not wait.
        for point in function.nest({0: (0, rows), 1: (0, columns), 2: (0, height)}, range(3), {}):
            row, column, down = point.values()
            source = (((image * rows + row) * columns + column) * height + down) * (runs * run)
            target = image * area + (row * fold.stride[0] + down * tall) * line
            target += column * fold.stride[1] * channels
            for across in function.loop(0, runs) if runs > 1 else [0]:
                _add_into(
                    function, images + target + across * wide * channels, windows + source + across * run, run
                )


def _foreign_calls(function: KernelFunction, table_address: Pointer, *buffers: Pointer) -> None:
    bases = Pointer.on_stack(function, 1 + len(buffers), INT64)
    bases[0] = 0
    for number, buffer in enumerate(buffers, 1):
        bases[number] = buffer.address
    cursor = Variable(table_address[0])
    with function.forever() as done:
        call = Pointer.at(cursor.get())
        function.go_on_if(call[0] != 0, done)
        arguments = ", ".join(str(address_in(call + word, bases)) for word in range(1, CALL_WORDS, 2))
        function.emit(f"call void {Pointer.at(call[0]).text}({arguments})")
        cursor.set(cursor.get() + CALL_WORDS * INT64.itemsize)

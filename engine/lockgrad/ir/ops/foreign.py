"""The primitive through which a step calls C functions, such as MPI's."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.ops.op import Op

MOST_ARGUMENTS = 9
CALL_WORDS = 1 + 2 * MOST_ARGUMENTS
"""A function's address, and then a `BufferOffset` for each argument. The unused ones are zero."""

_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * MOST_ARGUMENTS)


class BufferOffset(NamedTuple):
    """An address in one of the op's buffers. In buffer 0, the offset is a plain number."""

    buffer: int
    offset: int = 0


ForeignCall = tuple[int, Sequence[BufferOffset | int]]
"""A function's address, and its arguments."""


class ForeignCalls(Op):
    """Makes the calls that its first input lists, in order, on row-major buffers.

    That input holds the address of a `call_table`. So compiled code holds no address, and can be cached.
    The buffers count from 1: the other inputs, the result, and the scratch memory.
    """

    result: Spec
    scratch_bytes: int

    def spec(self, *inputs: Spec) -> Spec:
        return self.result

    def compute(self, table: Array, *inputs: Array | None) -> Array:
        result = np.empty(*self.result)
        # An input from a branch that did not run is only waited for, and never read.
        buffers = [np.ascontiguousarray(0 if each is None else each) for each in inputs]
        buffers += [result, np.empty(self.scratch_bytes, np.uint8)]
        bases = [0, *(buffer.ctypes.data for buffer in buffers)]
        address = int(table)
        while (words := (ctypes.c_int64 * CALL_WORDS).from_address(address)[:])[0]:
            places = zip(words[1::2], words[2::2], strict=True)
            _FUNCTION(words[0])(*(bases[buffer] + offset for buffer, offset in places))
            address += 8 * CALL_WORDS
        return result

    def __str__(self) -> str:
        return "foreign_calls"


def call_table(calls: Sequence[ForeignCall]) -> Array:
    """A row for each call, and one of zeros."""
    table = np.zeros((len(calls) + 1, CALL_WORDS), np.uint64)
    for row, (function, arguments) in zip(table, calls, strict=False):
        places = (each if isinstance(each, BufferOffset) else BufferOffset(0, each) for each in arguments)
        row[: 1 + 2 * len(arguments)] = [function, *(word % 2**64 for place in places for word in place)]
    return table

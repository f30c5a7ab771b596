"""Counting what a rank sends, from the arguments that MPI's own functions are called with."""

import contextlib
import ctypes
import functools
from dataclasses import dataclass
from unittest import mock

from mpi4py import MPI

from lockgrad.ir.ops.foreign import MOST_ARGUMENTS
from lockgrad.shard import transport

_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * MOST_ARGUMENTS)
# For each collective, the places of its counts, its data type and its communicator among its arguments.
_PLACES = {
    "MPI_Allreduce": (2, 3, 5),
    "MPI_Bcast": (1, 2, 4),
    "MPI_Reduce_scatter": (2, 3, 5),
    "MPI_Allgatherv": (1, 2, 7),
    "MPI_Alltoallv": (1, 3, 8),
}


@dataclass
class Traffic:
    calls: int = 0
    bytes: float = 0


@contextlib.contextmanager
def counted():
    """The traffic of the steps that are prepared and run in a `with` block."""
    traffic, real_address = Traffic(), transport.function_address

    @functools.cache
    def counting(name):
        real = _FUNCTION(real_address(name))

        def call(*arguments):
            if name in _PLACES:
                counts, element, group = (arguments[place] for place in _PLACES[name])
                elements = _elements(name, counts, MPI.Comm.fromhandle(group))
                traffic.bytes += elements * MPI.Datatype.fromhandle(element).size
                traffic.calls += 1
            real(*arguments)

        return _FUNCTION(call)

    with mock.patch.object(
        transport, "function_address", lambda name: ctypes.cast(counting(name), ctypes.c_void_p).value
    ):
        yield traffic


def _elements(name, counts, group):
    others = group.size - 1
    match name:
        case "MPI_Allreduce":
            return 2 * counts * others / group.size
        case "MPI_Bcast":
            return counts * others * (group.rank == 0)
        case "MPI_Allgatherv":
            return counts * others
    for_each_rank = (ctypes.c_int * group.size).from_address(counts)
    return sum(for_each_rank) - for_each_rank[group.rank]

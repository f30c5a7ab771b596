"""Collectives as calls of MPI's C functions, which compiled and interpreted steps both make by address."""

import ctypes
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from lockgrad.ir.dtypes import BOOL, Array, DType
from lockgrad.ir.ops.foreign import BufferOffset, ForeignCall, call_table
from lockgrad.shard.collectives import Message, Segment, Side
from lockgrad.shard.layout import Mesh, MeshAxes


@functools.cache
def function_address(name: str) -> int:
    """The address of a C function, in the very MPI library that mpi4py has loaded."""
    return int(ctypes.cast(getattr(ctypes.CDLL(MPI.__file__), name), ctypes.c_void_p).value or 0)


class Transport:
    """Turns messages into tables of MPI calls. Every rank must do so in the same order."""

    def __init__(self, communicator: MPI.Intracomm, mesh: Mesh) -> None:
        self.communicator, self._mesh = communicator, mesh
        self._groups: dict[MeshAxes, MPI.Comm] = {}
        self._types: dict[object, MPI.Datatype] = {}
        self._arrays: list[Array] = []
        """The arrays that the calls point into, kept alive."""

    def table_address(self, message: Message) -> int:
        sent, received, scratch = message.sent, message.received, message.scratch
        source = sent.run or scratch
        target = received.run or BufferOffset(scratch.buffer, sent.staging_bytes)
        calls = [
            *self._copies(sent, message.dtype, source, packing=True),
            *self._exchange(message, source, target),
            *self._copies(received, message.dtype, target, packing=False),
        ]
        return self._keep(call_table(calls))

    def close(self) -> None:
        """Free the communicators and data types. MPI has room for only a few thousand communicators."""
        if not MPI.Is_finalized():
            for group in self._groups.values():
                group.free()
            for datatype in self._types.values():
                datatype.free()

    def _exchange(self, message: Message, source: BufferOffset, target: BufferOffset) -> list[ForeignCall]:
        element, count = _element(message.dtype).handle, message.sent.counts[0]
        copy = _call("memcpy", target, source, count * message.dtype.itemsize)
        if message.kind == "check":
            return [copy]
        # The terms of a lookup in a table of booleans are booleans, which MPI does not add.
        total = (MPI.LOR if message.dtype == BOOL else MPI.SUM).handle
        group = self._group(message.axes).handle
        if message.kind == "broadcast":
            return [copy, _call("MPI_Bcast", target, count, element, 0, group)]
        if message.kind == "all_reduce":
            return [_call("MPI_Allreduce", source, target, count, element, total, group)]
        sent, received = self._counts(message.sent), self._counts(message.received)
        if message.kind == "reduce_scatter":
            return [_call("MPI_Reduce_scatter", source, target, sent[0], element, total, group)]
        if message.kind == "all_gather":
            return [_call("MPI_Allgatherv", source, count, element, target, *received, element, group)]
        return [_call("MPI_Alltoallv", source, *sent, element, target, *received, element, group)]

    def _copies(
        self, side: Side, dtype: DType, staging: BufferOffset, packing: bool
    ) -> Iterator[ForeignCall]:
        for segment in () if side.run else side.segments:
            size = segment.box.size * dtype.itemsize
            if start := side.start_of(segment):
                yield _call("memcpy", *((staging, start) if packing else (start, staging)), size)
            else:  # A gather among one rank is MPI's way to copy from one data type to another.
                boxed = (segment.place, 1, self._box_type(segment, dtype))
                flat = (staging, segment.box.size, _element(dtype).handle)
                ends = (*boxed, *flat) if packing else (*flat, *boxed)
                yield _call("MPI_Allgather", *ends, MPI.COMM_SELF.handle)
            staging = BufferOffset(staging.buffer, staging.offset + size)

    def _group(self, axes: MeshAxes) -> MPI.Comm:
        if axes not in self._groups:
            rank = self.communicator.rank
            group = self._groups[axes] = self.communicator.Split(self._mesh.peers(rank, axes)[0], rank)
            group.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # Nothing reads what the calls return.
        return self._groups[axes]

    def _box_type(self, segment: Segment, dtype: DType) -> int:
        key = (segment.shape, segment.box, dtype)
        if key not in self._types:
            boxed = _element(dtype).Create_subarray(segment.shape, segment.box.shape, segment.box.starts)
            self._types[key] = boxed.Commit()
        return self._types[key].handle

    def _counts(self, side: Side) -> tuple[int, int]:
        """The addresses of the slots' lengths, and of their starts."""
        starts = list(itertools.accumulate(side.counts, initial=0))
        return self._keep(np.array(side.counts, np.intc)), self._keep(np.array(starts, np.intc))

    def _keep(self, array: Array) -> int:
        self._arrays.append(array)
        return int(array.ctypes.data)


def _call(name: str, *arguments: BufferOffset | int) -> ForeignCall:
    return function_address(name), arguments


def _element(dtype: DType) -> MPI.Datatype:
    return MPI.Datatype.fromcode(dtype.char)

"""The pieces of split tensors that one rank holds. No whole tensor is ever in memory."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from lockgrad.core.dtypes import Array, DType, Shape, Spec
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.shard.layout import Box, Layout, Mesh
from lockgrad.shard.requests import ShardError

if TYPE_CHECKING:
    from mpi4py import MPI

_BLOCK = 1 << 20  # elements


class Rows(Protocol):
    """A tensor that gives a range of its rows on request, or all of itself for `()`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, rows: slice | tuple[()], /) -> Any: ...


class Piece:
    """Takes over from a split tensor, which then has a shape but no numbers."""

    def __init__(self, whole: Tensor, box: Box) -> None:
        self.whole, self.box = whole, box
        self.tensor = Tensor(Deferred.filled(Spec(box.shape, whole.dtype), 0), name=whole.name)
        self.tensor.on_host = whole.on_host
        self._emptied = Deferred(whole.spec, _refuse)

    def refresh(self) -> None:
        """Take this rank's share of the initial value, or of one that was assigned since."""
        value = self.whole.value
        if value is not self._emptied:
            self.load(_Computed(value) if isinstance(value, Deferred) else self.whole.array)

    def load(self, source: Rows) -> None:
        array, (rows, *others) = self.tensor.writable_array(), self.box.slices
        step = max(_BLOCK // math.prod(source.shape[1:]), 1)
        for start in range(rows.start, rows.stop if array.size else 0, step):
            stop = min(start + step, rows.stop)
            array[start - rows.start : stop - rows.start] = source[start:stop][:, *others]
        self.whole.value = self._emptied


@dataclass(frozen=True)
class _Computed:
    value: Deferred

    @property
    def shape(self) -> Shape:
        return self.value.spec.shape

    @property
    def dtype(self) -> DType:
        return self.value.spec.dtype

    def __getitem__(self, rows: slice | tuple[()], /) -> Array:
        wanted = _range(rows, self.shape[0])
        first, elements = wanted.start * math.prod(self.shape[1:]), self.value.elements
        block = Spec((len(wanted), *self.shape[1:]), self.dtype)
        return Deferred(block, lambda start, stop: elements(first + start, first + stop)).materialize()


@dataclass(frozen=True)
class Gathered:
    """The whole of a split tensor. All the ranks must ask for the same rows together."""

    piece: Piece
    layout: Layout
    mesh: Mesh
    communicator: "MPI.Intracomm"

    @property
    def shape(self) -> Shape:
        return self.piece.whole.shape

    @property
    def dtype(self) -> DType:
        return self.piece.whole.dtype

    def __getitem__(self, rows: slice | tuple[()], /) -> Array:
        wanted = _range(rows, self.shape[0])
        block = Box((wanted.start, *(0 for _ in self.shape[1:])), (len(wanted), *self.shape[1:]))
        boxes = [self.mesh.box(self.shape, self.layout, rank) for rank in range(self.mesh.devices)]
        senders = {box: rank for rank, box in enumerate(boxes)}  # One of those that hold the same piece.
        self.piece.refresh()
        mine, sends = self.piece.box.part(block), senders[self.piece.box] == self.communicator.rank
        parts = self.communicator.allgather(self.piece.tensor.array[mine.slices] if sends else None)
        result = np.empty(block.shape, self.dtype)
        for box, rank in senders.items():
            if (part := block.part(box)).size:
                result[part.slices] = parts[rank]
        return result


def _range(rows: slice | tuple[()], count: int) -> range:
    return range(count)[rows] if isinstance(rows, slice) else range(count)


def _refuse(start: int, stop: int) -> NoReturn:
    raise ShardError("this tensor is split over the devices; read it through its partition's `rows`")

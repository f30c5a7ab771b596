"""One rank's side of a collective: which boxes of which buffers it sends, and where it receives."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lockgrad.core.dtypes import DType, Shape
from lockgrad.core.ops.foreign import Place
from lockgrad.core.storage import CACHE_LINE
from lockgrad.shard.layout import Box, Mesh, MeshAxes
from lockgrad.shard.packing import Pack
from lockgrad.shard.requests import ShardError
from lockgrad.shard.transfers import Kind, Transfer

_MOST_ELEMENTS = 2**31 - 1  # MPI counts in C's `int`


class Segment(NamedTuple):
    """A box within a row-major array, which starts at `place`."""

    place: Place
    shape: Shape
    box: Box


@dataclass(frozen=True)
class Side:
    """What is sent, or what is received. MPI sees it as one run of elements."""

    slots: list[list[Segment]]
    """One for each peer, or a single one where all peers get or give the same."""
    itemsize: int

    @cached_property
    def segments(self) -> list[Segment]:
        return [segment for slot in self.slots for segment in slot if segment.box.size]

    @cached_property
    def counts(self) -> list[int]:
        return [sum(segment.box.size for segment in slot) for slot in self.slots]

    @cached_property
    def run(self) -> Place | None:
        """Where that run starts, if the segments already lie in a row. If not, they need copying."""
        places = list(map(self.start_of, self.segments))
        for (place, segment), following in zip(
            zip(places, self.segments, strict=True), places[1:], strict=False
        ):
            if not place or following != (place.buffer, place.offset + segment.box.size * self.itemsize):
                return None
        return places[0] if places else None

    @property
    def staging_bytes(self) -> int:
        return 0 if self.run else (sum(self.counts) * self.itemsize // CACHE_LINE + 1) * CACHE_LINE

    def start_of(self, segment: Segment) -> Place | None:
        """Of a segment that has no gaps."""
        place, shape, box = segment
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        first = sum(start * stride for start, stride in zip(box.starts, strides, strict=True))
        reach = sum((size - 1) * stride for size, stride in zip(box.shape, strides, strict=True))
        return Place(place.buffer, place.offset + first * self.itemsize) if reach + 1 == box.size else None


@dataclass(frozen=True)
class Message:
    kind: Kind
    axes: MeshAxes
    dtype: DType
    sent: Side
    received: Side
    starts: list[int]
    """Of each transfer's piece in the flat result, and last that result's length."""
    scratch: Place

    @property
    def scratch_bytes(self) -> int:
        return self.sent.staging_bytes + self.received.staging_bytes


def message_for(pack: Pack, mesh: Mesh, rank: int, buffers: int) -> Message:
    """The first buffers hold the transfers' inputs, less those of which this rank has nothing."""
    transfers = [node.op for node in pack if isinstance(node.op, Transfer)]
    kind, axes, dtype = transfers[0].kind, transfers[0].axes, pack[0].dtype
    peers = mesh.peers(rank, axes)
    sent: list[list[Segment]] = [[] for _ in (peers if kind in ("reduce_scatter", "all_to_all") else [rank])]
    received: list[list[Segment]] = [[] for _ in (peers if kind in ("all_gather", "all_to_all") else [rank])]
    numbers, starts = itertools.count(1), [0]
    for node, transfer in zip(pack, transfers, strict=True):
        old, new = (mesh.box(node.shape, layout, rank) for layout in (transfer.source, transfer.target))
        source, target = Place(old.size and next(numbers)), Place(buffers + 1, starts[-1] * dtype.itemsize)
        for slot, peer in zip(sent, peers if len(sent) > 1 else [rank], strict=True):
            slot.append(Segment(source, old.shape, old.part(mesh.box(node.shape, transfer.target, peer))))
        for slot, peer in zip(received, peers if len(received) > 1 else [rank], strict=True):
            slot.append(Segment(target, new.shape, new.part(mesh.box(node.shape, transfer.source, peer))))
        starts.append(starts[-1] + new.size)
    sides = Side(sent, dtype.itemsize), Side(received, dtype.itemsize)
    if (largest := max(sum(side.counts) for side in sides)) > _MOST_ELEMENTS:
        raise ShardError(
            f"MPI cannot send {largest:,} elements at once; split this layer", pack[0].scope or None
        )
    return Message(kind, axes, dtype, *sides, starts, Place(buffers + 2))

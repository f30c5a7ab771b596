"""Transfers as collectives: one order that every rank keeps, with small ones packed into one call.

A `Message` is one rank's side of a collective: which boxes of which buffers it sends, and where it receives.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.dtypes import DType, Shape
from lockgrad.ir.graph import Graph, ancestors
from lockgrad.ir.node import Node
from lockgrad.ir.ops.foreign import BufferOffset
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.rows import Scatter
from lockgrad.ir.scan import Scan
from lockgrad.shard.layout import Box, Mesh, MeshAxes
from lockgrad.shard.propagation import Placed
from lockgrad.shard.requests import ShardError
from lockgrad.shard.transfers import Kind, Transfer, communicates, is_view

_PACK_BYTES = 8 << 20  # Beyond this, latency is nothing beside the copying that packing takes.
_MOST_ELEMENTS = 2**31 - 1  # MPI counts in C's `int`

Pack = tuple[Node, ...]
"""One op, or transfers of one kind that go as one collective."""


def packed(placed: Placed) -> list[Pack]:
    """The nodes in the graph's own order, except that scalars and transfers wait until they are needed.

    A transfer then takes along all of its kind whose inputs are only cheap ops away.
    """
    packer = _Packer(placed)
    for node in placed.graph.nodes:
        if node.spec.size > 1 and not communicates(node):
            packer.emit([node])
    packer.emit(placed.graph.nodes)
    return packer.packs


class _Packer:
    def __init__(self, placed: Placed) -> None:
        self.placed = placed
        self.packs: list[Pack] = []
        self._order = {node: position for position, node in enumerate(placed.graph.nodes)}
        self._needs = _with_readers_first(placed.graph)
        self._users = defaultdict(list)
        for node, needs in self._needs.items():
            for source in needs:
                self._users[source].append(node)
        self._done: set[Node] = set()
        self._waits = {node: len(needs) for node, needs in self._needs.items()}
        """For how many of its sources a node still waits on a collective or a product."""
        self._ready: dict[object, dict[Node, None]] = defaultdict(dict)
        self._release([node for node, needs in self._needs.items() if not needs])

    def emit(self, nodes: Iterable[Node]) -> None:
        missing = ancestors(set(nodes) - self._done, lambda node: self._needs[node] - self._done)
        for node in sorted(missing, key=self._order.__getitem__):
            if node in self._done:
                continue
            pack = self._take_ready(node) if communicates(node) else (node,)
            if len(pack) > 1:
                self.emit(source for each in pack for source in self._needs[each])
            self.packs.append(pack)
            self._done.update(pack)
            if _holds_up(node):
                self._release(list(pack))

    def _take_ready(self, first: Node) -> Pack:
        ready = self._ready[_kind(first)]
        del ready[first]
        pack, room = [first], _PACK_BYTES - self._bytes(first)
        for node in list(ready) if room > 0 else ():
            if (size := self._bytes(node)) <= room:
                pack.append(node)
                room -= size
                del ready[node]
        return tuple(pack)

    def _release(self, nodes: list[Node]) -> None:
        while nodes:
            for user in self._users[nodes.pop()]:
                self._waits[user] -= 1
                if self._waits[user] == 0 and communicates(user):
                    self._ready[_kind(user)][user] = None
                elif self._waits[user] == 0 and not _holds_up(user):
                    nodes.append(user)

    def _bytes(self, node: Node) -> int:
        return max(self.placed.box(each).size for each in (node, *node.inputs)) * node.dtype.itemsize


def _holds_up(node: Node) -> bool:
    return communicates(node) or isinstance(node.op, Einsum | Scan)


def _kind(node: Node) -> object:
    assert isinstance(node.op, Transfer)
    return node if node.op.kind == "check" else (node.op.kind, node.op.axes, node.dtype, node.guard)


def _with_readers_first(graph: Graph) -> dict[Node, set[Node]]:
    """What each node needs. One that replaces rows in place also waits for those that read the old ones."""
    needs: dict[Node, set[Node]] = {}
    readers: dict[Node, list[Node]] = defaultdict(list)
    bases: dict[Node, Node] = {}
    for node in graph.nodes:
        needs[node] = set(node.needs)
        bases[node] = bases[node.inputs[0]] if is_view(node) else node
        if node.op == Scatter(in_place=True):
            needs[node].update(readers[bases[node.inputs[0]]])
        for source in node.inputs:
            readers[bases[source]].append(node)
    return needs


class Segment(NamedTuple):
    """A box within a row-major array, which starts at `place`."""

    place: BufferOffset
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
    def run(self) -> BufferOffset | None:
        """Where that run starts, if the segments already lie in a row. If not, they need copying."""
        places = list(map(self.start_of, self.segments))
        for place, segment, following in zip(places, self.segments, places[1:], strict=False):
            if not place or following != (place.buffer, place.offset + segment.box.size * self.itemsize):
                return None
        return places[0] if places else None

    @property
    def staging_bytes(self) -> int:
        return 0 if self.run else (sum(self.counts) * self.itemsize // CACHE_LINE + 1) * CACHE_LINE

    def start_of(self, segment: Segment) -> BufferOffset | None:
        """Where a segment starts, if it has no gaps."""
        place, shape, box = segment
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        first = sum(start * stride for start, stride in zip(box.starts, strides, strict=True))
        reach = sum((size - 1) * stride for size, stride in zip(box.shape, strides, strict=True))
        start = place._replace(offset=place.offset + first * self.itemsize)
        return start if reach + 1 == box.size else None


@dataclass(frozen=True)
class Message:
    kind: Kind
    axes: MeshAxes
    dtype: DType
    sent: Side
    received: Side
    starts: list[int]
    """Where each transfer's piece starts in the flat result, and last that result's length."""
    scratch: BufferOffset

    @property
    def scratch_bytes(self) -> int:
        return self.sent.staging_bytes + self.received.staging_bytes


def message_for(pack: Pack, mesh: Mesh, rank: int, buffers: int) -> Message:
    """One rank's side of a pack. Its first buffers hold the transfers' inputs that are not empty here."""
    transfers = [node.op for node in pack if isinstance(node.op, Transfer)]
    kind, axes, dtype = transfers[0].kind, transfers[0].axes, pack[0].dtype
    peers = mesh.peers(rank, axes)
    sent: list[list[Segment]] = [[] for _ in (peers if kind in ("reduce_scatter", "all_to_all") else [rank])]
    received: list[list[Segment]] = [[] for _ in (peers if kind in ("all_gather", "all_to_all") else [rank])]
    numbers, starts = itertools.count(1), [0]
    for node, transfer in zip(pack, transfers, strict=True):
        old, new = (mesh.box(node.shape, layout, rank) for layout in (transfer.source, transfer.target))
        source = BufferOffset(old.size and next(numbers))
        target = BufferOffset(buffers + 1, starts[-1] * dtype.itemsize)
        for slot, peer in zip(sent, peers if len(sent) > 1 else [rank], strict=True):
            slot.append(Segment(source, old.shape, old.overlap(mesh.box(node.shape, transfer.target, peer))))
        for slot, peer in zip(received, peers if len(received) > 1 else [rank], strict=True):
            slot.append(Segment(target, new.shape, new.overlap(mesh.box(node.shape, transfer.source, peer))))
        starts.append(starts[-1] + new.size)
    sides = Side(sent, dtype.itemsize), Side(received, dtype.itemsize)
    if (largest := max(sum(side.counts) for side in sides)) > _MOST_ELEMENTS:
        problem = f"MPI cannot send {largest:,} elements at once; split this layer"
        raise ShardError(problem, pack[0].scope or None)
    return Message(kind, axes, dtype, *sides, starts, BufferOffset(buffers + 2))

"""From one layout to another: which collectives it takes, how many bytes they send, and in what time."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.views import View
from lockgrad.shard.layout import PARTIAL, WHOLE, Layout, Mesh, MeshAxes

Kind = Literal["slice", "check", "broadcast", "all_reduce", "reduce_scatter", "all_gather", "all_to_all"]

ELEMENT_OPERATIONS = 8
"""The cost of one element of a memory-bound op, in the floating-point operations of a matrix product."""


class Transfer(Op):
    """The same tensor in another layout.

    A `slice` needs nothing from other devices. Nor does a `check`, which only takes its turn among
    the collectives: all ranks then meet a bad id between the same two, and none is left waiting.
    """

    kind: Kind
    axes: MeshAxes
    """The mesh axes along which devices talk to each other."""
    source: Layout
    target: Layout

    def spec(self, x: Spec) -> Spec:
        return x


def communicates(node: Node) -> bool:
    return isinstance(node.op, Transfer) and node.op.kind != "slice"


def is_view(node: Node) -> bool:
    return isinstance(node.op, View | Transfer) and not communicates(node)


@functools.lru_cache(maxsize=1 << 14)
def route(source: Layout, target: Layout) -> tuple[Transfer, ...]:
    """The transfers that lead to `target`, which is a partial sum only where `source` is."""
    if source == target:
        return ()
    first = _summing(source, target) or _moving(source, target)
    return (first, *route(first.target, target))


def _summing(source: Layout, target: Layout) -> Transfer | None:
    summed = tuple(axis for axis in source.along(PARTIAL) if target.places[axis] != PARTIAL)
    if cut := tuple(axis for axis in summed if target.places[axis] != WHOLE):
        scattered = source.changed({axis: target.places[axis] for axis in cut})
        if not _straying(source, scattered):
            return Transfer("reduce_scatter", cut, source, scattered)
    whole = source.changed(dict.fromkeys(summed, WHOLE))
    return Transfer("all_reduce", summed, source, whole) if summed else None


def _moving(source: Layout, target: Layout) -> Transfer:
    axes = _straying(source, target)
    gathers = all(target.places[axis] == WHOLE for axis in axes)
    return Transfer("slice" if not axes else "all_gather" if gathers else "all_to_all", axes, source, target)


def _straying(source: Layout, target: Layout) -> MeshAxes:
    """The mesh axes along which a device must look to find all of its new piece."""
    axes: list[int] = []
    for axis in set(source.places) - {WHOLE, PARTIAL}:
        old, new = source.along(axis), target.along(axis)
        kept = len(old) if source.grain(axis) == target.grain(axis) else 0
        while old[:kept] != new[:kept]:
            kept -= 1
        axes += old[kept:]
    return tuple(sorted(axes))


@functools.lru_cache(maxsize=1 << 12)
def bytes_sent(transfer: Transfer, spec: Spec, mesh: Mesh) -> Array:
    """The least that each rank must send. An all-reduce counts as a reduce-scatter and an all-gather."""
    groups, count = mesh.groups(transfer.axes), mesh.count(transfer.axes)
    old, new = (mesh.bounds(spec.shape, layout, groups) for layout in (transfer.source, transfer.target))
    held = (old[1] - old[0]).prod(axis=-1)
    if transfer.kind == "all_reduce":
        elements = held * 2 * (count - 1) / count
    elif transfer.kind == "broadcast":
        elements = held * (count - 1) * (groups == groups[:, :1])
    elif transfer.kind == "all_gather":
        elements = _overlap(old, new) * (count - 1)
    else:
        senders, receivers = tuple(each[:, :, None] for each in old), tuple(each[:, None] for each in new)
        elements = _overlap(senders, receivers).sum(axis=2) - _overlap(old, new)
    sent = np.zeros(mesh.devices)
    sent[groups] = elements * spec.dtype.itemsize
    return sent


def _overlap(first: tuple[Array, ...], second: tuple[Array, ...]) -> Array:
    sides = np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])
    return np.asarray(sides.clip(min=0).prod(axis=-1))


@dataclass(frozen=True)
class Machine:
    """One device, and its link to the others."""

    memory: float = math.inf
    """The bytes that it can hold."""
    flops: float = 100e9
    """The operations in a second of matrix products."""
    bandwidth: float = 5e9
    """The bytes that it sends in a second."""
    latency: float = 10e-6
    """The seconds that the smallest message takes."""

    def collective_seconds(self, kind: str, devices: int, sent: float) -> float:
        rounds = devices - 1 if kind == "all_to_all" else math.ceil(math.log2(devices))
        return rounds * self.latency + sent / self.bandwidth


@functools.lru_cache(maxsize=1 << 16)
def moving_seconds(machine: Machine, mesh: Mesh, spec: Spec, source: Layout, target: Layout) -> float:
    """A quick estimate of the time that a change of layout takes, from the sizes of rank 0's pieces."""
    seconds = 0.0
    for transfer in route(source, target):
        count = mesh.count(transfer.axes)
        layout = transfer.source if transfer.kind == "reduce_scatter" else transfer.target
        share = (count - 1) / count * (2 if transfer.kind == "all_reduce" else 1)
        sent = share * mesh.box(spec.shape, layout).size * spec.dtype.itemsize
        seconds += machine.collective_seconds(transfer.kind, count, sent)
    return seconds

"""The model of a step's time: arithmetic, plus latency and bytes over bandwidth."""

import functools
import math
from dataclasses import dataclass, replace

from lockgrad.core.dtypes import Spec
from lockgrad.shard.layout import Layout, Mesh
from lockgrad.shard.transfers import route

ELEMENT_OPERATIONS = 8
"""An op outside a matrix product waits for memory. It takes as long for an element as this many in one."""


@dataclass(frozen=True)
class Machine:
    """One device, and its link to the others."""

    memory: float = math.inf
    """In bytes."""
    flops: float = 100e9
    """The operations in a second of matrix products."""
    bandwidth: float = 5e9
    """The bytes that it sends in a second."""
    latency: float = 10e-6
    """The seconds that the smallest message takes."""

    @property
    def without_latency(self) -> "Machine":
        """For collectives that get packed with others, and so share their latency."""
        return replace(self, latency=0)

    def collective_seconds(self, kind: str, devices: int, sent: float) -> float:
        rounds = devices - 1 if kind == "all_to_all" else math.ceil(math.log2(devices))
        return rounds * self.latency + sent / self.bandwidth


@functools.lru_cache(maxsize=1 << 16)
def moving_seconds(machine: Machine, mesh: Mesh, spec: Spec, source: Layout, target: Layout) -> float:
    """A quick estimate, from the sizes of rank 0's pieces."""
    seconds = 0.0
    for transfer in route(source, target):
        count = mesh.count(transfer.axes)
        layout = transfer.source if transfer.kind == "reduce_scatter" else transfer.target
        share = (count - 1) / count * (2 if transfer.kind == "all_reduce" else 1)
        sent = share * mesh.box(spec.shape, layout).size * spec.dtype.itemsize
        seconds += machine.collective_seconds(transfer.kind, count, sent)
    return seconds

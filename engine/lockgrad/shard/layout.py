"""The devices as a mesh, and which piece of a tensor each of them holds."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array, Shape

WHOLE = -1
"""The devices along this mesh axis hold the same numbers."""
PARTIAL = -2
"""The tensor is the sum of what the devices along this mesh axis hold."""

MeshAxes = tuple[int, ...]


class Layout(NamedTuple):
    places: tuple[int, ...]
    """For each mesh axis: the tensor's axis that it cuts, or `WHOLE`, or `PARTIAL`."""
    grains: tuple[tuple[int, int], ...] = ()
    """Each axis that is cut unevenly, with the length at whose multiples alone it may be cut.

    That keeps the cuts of a flattened batch between its rows.
    """

    def along(self, place: int) -> MeshAxes:
        return tuple(mesh_axis for mesh_axis, each in enumerate(self.places) if each == place)

    def grain(self, axis: int) -> int:
        return dict(self.grains).get(axis, 1)

    def cuts_alike(self, other: "Layout", axis: int) -> bool:
        return self.along(axis) == other.along(axis) and self.grain(axis) == other.grain(axis)

    def changed(self, changes: Mapping[int, int]) -> "Layout":
        places = tuple(changes.get(mesh_axis, place) for mesh_axis, place in enumerate(self.places))
        return Layout(places, tuple(pair for pair in self.grains if pair[0] in places))

    @property
    def stacked(self) -> "Layout":
        """The layout of a stack of tensors that have this one."""
        places = tuple(place + (place >= 0) for place in self.places)
        return Layout(places, tuple((axis + 1, grain) for axis, grain in self.grains))

    @property
    def summed(self) -> "Layout":
        return self.changed(dict.fromkeys(self.along(PARTIAL), WHOLE))

    @property
    def is_whole(self) -> bool:
        return all(place == WHOLE for place in self.places)


class Box(NamedTuple):
    starts: Shape
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(*self, strict=True))

    def overlap(self, other: "Box") -> "Box":
        """What this box shares with `other`, counted from its own first element."""
        starts, shape = [], []
        for start, size, other_start, other_size in zip(*self, *other, strict=True):
            first = max(start, other_start)
            starts.append(first - start)
            shape.append(max(min(start + size, other_start + other_size) - first, 0))
        return Box(tuple(starts), tuple(shape))


@dataclass(frozen=True)
class Mesh:
    """An axis for each prime factor of the device count, so that any divisor is a set of axes.

    Ranks count through it as digits do: neighbours differ on the last axis.
    """

    sizes: tuple[int, ...]

    @classmethod
    def of(cls, devices: int) -> "Mesh":
        sizes = []
        for factor in range(2, math.isqrt(devices) + 1):
            while devices % factor == 0:
                sizes.append(factor)
                devices //= factor
        return cls((*sizes, devices) if devices > 1 else tuple(sizes))

    @property
    def devices(self) -> int:
        return math.prod(self.sizes)

    @property
    def axes(self) -> range:
        return range(len(self.sizes))

    @functools.cached_property
    def whole(self) -> Layout:
        return Layout((WHOLE,) * len(self.sizes))

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def cuts(self, shape: Shape, layout: Layout) -> Shape:
        return tuple(self.count(layout.along(axis)) for axis in range(len(shape)))

    def groups(self, axes: MeshAxes) -> Array:
        """A row of ranks, in rising order, for each set of devices that differ only along these axes."""
        others = [axis for axis in self.axes if axis not in axes]
        ranks = np.arange(self.devices).reshape(self.sizes).transpose(*others, *axes)
        return ranks.reshape(-1, self.count(axes))

    def peers(self, rank: int, axes: MeshAxes) -> list[int]:
        groups = self.groups(axes)
        return [int(peer) for peer in groups[(groups == rank).any(axis=1)][0]]

    def bounds(self, shape: Shape, layout: Layout, ranks: Array) -> tuple[Array, Array]:
        """Where the pieces of these ranks start and stop, along a new last axis.

        Rounding up gives rank 0 the largest piece, and keeps each cut when the axis is cut further.
        """
        starts, stops = (np.zeros((*ranks.shape, len(shape)), np.int64) for _ in range(2))
        for axis, size in enumerate(shape):
            position, grain = np.zeros_like(ranks), layout.grain(axis)
            for mesh_axis in layout.along(axis):
                digit = ranks // self.count(self.axes[mesh_axis + 1 :]) % self.sizes[mesh_axis]
                position = position * self.sizes[mesh_axis] + digit
            units, count = size // grain, self.count(layout.along(axis))
            starts[..., axis] = -(-units * position // count) * grain
            stops[..., axis] = -(-units * (position + 1) // count) * grain
        return starts, stops

    @functools.lru_cache(maxsize=1 << 14)  # noqa: B019 (a mesh is a few numbers)
    def box(self, shape: Shape, layout: Layout, rank: int = 0) -> Box:
        """The piece of a tensor that one rank holds."""
        starts, stops = self.bounds(shape, layout, np.array(rank))
        return Box(tuple(starts.tolist()), tuple((stops - starts).tolist()))

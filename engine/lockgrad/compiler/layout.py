"""Where a view's elements lie in the memory of the node behind it."""

import math
from dataclasses import dataclass, replace

from lockgrad.ir.dtypes import Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Arange, Constant
from lockgrad.ir.ops.views import Broadcast, Reshape, Slice, Transpose, View, Windows


@dataclass(frozen=True)
class StridedLayout:
    """Element `index` is element `offset + index · strides` of `base`, which is no view."""

    base: Node
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def stored(self) -> bool:
        """Whether it lies in memory. Kernels compute constants and ranges from their loop indices."""
        return not isinstance(self.base.op, Constant | Arange)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its base, in the base's order."""
        return math.prod(self.shape) == self.base.spec.size and self.strides == row_major(self.shape)

    def broadcast(self, shape: Shape) -> "StridedLayout":
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> "StridedLayout | None":
        """The same elements in another shape, or `None` if no strides can describe them."""
        runs = _evenly_spaced_runs(self.shape, self.strides)
        strides: list[int] = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            if not runs or runs[-1][0] % size:
                return None
            length, stride = runs.pop()
            strides.append(stride)
            if length > size:
                runs.append((length // size, stride * size))
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array. An axis of one element has stride 0, so that it broadcasts."""
    return tuple(0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))


def base_of(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.inputs[0]
    return node


def layout_of(node: Node) -> StridedLayout:
    if not isinstance(node.op, View):
        return StridedLayout(node, node.shape, row_major(node.shape))
    source = layout_of(node.inputs[0])
    strides, offset = source.strides, source.offset
    match node.op:
        case Reshape(shape):
            reshaped = source.reshaped(shape)
            assert reshaped, "`legalize` copies what cannot be reshaped"
            return reshaped
        case Broadcast(shape):
            return source.broadcast(shape)
        case Transpose(order):
            strides = tuple(strides[axis] for axis in order)
        case Slice(starts):
            offset += sum(start * stride for start, stride in zip(starts, strides, strict=True))
        case Windows(_, (down, across), (tall, wide)):
            image, row, column, channel = strides
            strides = (image, row * down, column * across, row * tall, column * wide, channel)
    strides = tuple(0 if size == 1 else stride for size, stride in zip(node.shape, strides, strict=True))
    return StridedLayout(source.base, node.shape, strides, offset)


def _evenly_spaced_runs(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """The length and the stride of each longest run of axes that could be one axis."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        length = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
        runs.append((length * size, stride))
    return runs

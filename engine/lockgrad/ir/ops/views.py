"""Primitives that only rearrange elements, and the two that undo a slice and a set of windows."""

import math

import numpy as np

from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import Array, Shape, Spec
from lockgrad.ir.ops.elementwise import broadcast_shape
from lockgrad.ir.ops.op import Op


class View(Op):
    """An op that computes nothing: compiled code reads its input through other strides."""


class Reshape(View):
    shape: Shape

    def spec(self, x: Spec) -> Spec:
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise ShapeError(f"cannot reshape {list(x.shape)} into {list(self.shape)}")
        return Spec(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)


class Transpose(View):
    order: tuple[int, ...]

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.order.index(axis) for axis in range(len(self.order)))

    def spec(self, x: Spec) -> Spec:
        if sorted(self.order) != list(range(len(x.shape))):
            raise ShapeError(f"{list(self.order)} is not an order of the axes of {list(x.shape)}")
        return Spec(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def compute(self, x: Array) -> Array:
        return x.transpose(self.order)


class Broadcast(View):
    shape: Shape

    def spec(self, x: Spec) -> Spec:
        if broadcast_shape(x.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return Spec(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)


def _box(starts: Shape, shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))


class Slice(View):
    """The box of the given shape whose first element is at `starts`."""

    starts: Shape
    shape: Shape

    def spec(self, x: Spec) -> Spec:
        return Spec(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        return x[_box(self.starts, self.shape)]


class Pad(Op):
    """Zeros of the given shape, with the input placed at `starts`."""

    starts: Shape
    shape: Shape

    def spec(self, x: Spec) -> Spec:
        return Spec(self.shape, x.dtype)

    def compute(self, x: Array) -> Array:
        padded = np.zeros(self.shape, x.dtype)
        padded[_box(self.starts, x.shape)] = x
        return padded


class Windows(View):
    """Sliding windows over pictures: [N, H, W, C] becomes [N, rows, columns, window H, window W, C].

    A convolution is an einsum over this view, and a pool is a reduction over it.
    """

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int] = (1, 1)
    """How far apart a window's elements lie."""

    @property
    def span(self) -> tuple[int, int]:
        """The height and width of the area that one window covers."""
        height, width = ((size - 1) * step + 1 for size, step in zip(self.size, self.dilation, strict=True))
        return height, width

    def spec(self, x: Spec) -> Spec:
        count, *picture, channels = x.shape
        if any(window > side for window, side in zip(self.span, picture, strict=True)):
            raise ShapeError(f"a window of {list(self.span)} does not fit in a picture of {picture}")
        places = ((picture[axis] - self.span[axis]) // self.stride[axis] + 1 for axis in (0, 1))
        return Spec((count, *places, *self.size, channels), x.dtype)

    def compute(self, x: Array) -> Array:
        every = np.lib.stride_tricks.sliding_window_view(x, self.span, axis=(1, 2))
        down, across, tall, wide = (slice(None, None, step) for step in (*self.stride, *self.dilation))
        return every[:, down, across, :, tall, wide].transpose(0, 1, 2, 4, 5, 3)


class Fold(Op):
    """Adds windows back into the pictures that they came from."""

    stride: tuple[int, int]
    picture: tuple[int, int]
    dilation: tuple[int, int] = (1, 1)

    def spec(self, windows: Spec) -> Spec:
        return Spec((windows.shape[0], *self.picture, windows.shape[-1]), windows.dtype)

    def compute(self, windows: Array) -> Array:
        count, rows, columns, height, width, channels = windows.shape
        pictures = np.zeros((count, *self.picture, channels), windows.dtype)
        for down, across in np.ndindex(height, width):
            top, left = down * self.dilation[0], across * self.dilation[1]
            covered = pictures[:, top :: self.stride[0], left :: self.stride[1]][:, :rows, :columns]
            covered += windows[:, :, :, down, across]
        return pictures

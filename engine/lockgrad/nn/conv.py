"""Convolution and pooling.

Callers see [N, C, H, W]. The work is done with the channels last, where they fill the vector
registers, and the compiler cancels the transposes between one layer and the next.
"""

from collections.abc import Sequence

from lockgrad.core.functions import pad
from lockgrad.core.tensor import Tensor, as_tensor, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.ops.views import Windows
from lockgrad.nn.init import Fan, Initializer, Uniform, resolve
from lockgrad.nn.module import Module, Parameter

Sides = int | Sequence[int]


class Conv2d(Module):
    """A 2-D convolution. The weight is [outputs, inputs, kernel height, kernel width]."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Sides,
        stride: Sides = 1,
        padding: Sides = 0,
        bias: bool = True,
        init: Initializer | str | None = None,
    ) -> None:
        height, width = pair("kernel", kernel)
        self.windows = Windows((height, width), pair("stride", stride))
        self.padding = pair("padding", padding, least=0)
        fan = Fan(inputs * height * width, outputs * height * width)
        self.weight = Parameter(resolve(init, Uniform())((outputs, inputs, height, width), fan))
        self.bias = Parameter(Uniform()((outputs,), fan)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        images = _channels_last(as_tensor(x).astype(self.weight.dtype))
        if x.shape[1] != self.weight.shape[1]:
            raise ShapeError(f"this convolution takes {self.weight.shape[1]} channels, not {x.shape[1]}")
        padded = pad(images, [(0, 0), *((width, width) for width in self.padding), (0, 0)])
        result = einsum("nhwijc,ijco->nhwo", padded.apply(self.windows), self.weight.permute(2, 3, 1, 0))
        return _channels_first(result if self.bias is None else result + self.bias)


class _Pool2d(Module):
    def __init__(self, kernel: Sides, stride: Sides | None = None) -> None:
        self.windows = Windows(pair("kernel", kernel), pair("stride", kernel if stride is None else stride))

    def forward(self, x: Tensor) -> Tensor:
        images = _channels_last(x)
        count, rows, columns, height, width, channels = self.windows.spec(images.spec).shape
        if self.windows.size != self.windows.stride:
            return _channels_first(self.reduce(images.apply(self.windows), (3, 4)))
        # Windows that do not overlap are a reshape, whose gradient costs nothing.
        covered = images[:, : rows * height, : columns * width]
        return _channels_first(
            self.reduce(covered.reshape(count, rows, height, columns, width, channels), (2, 4))
        )

    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        raise NotImplementedError


class MaxPool2d(_Pool2d):
    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        return windows.max(axes)


class AvgPool2d(_Pool2d):
    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        return windows.mean(axes)


def pair(key: str, sides: Sides, least: int = 1) -> tuple[int, int]:
    """The height and width that the argument `key` gives as one number or two."""
    values = (sides, sides) if isinstance(sides, int) else tuple(sides)
    if len(values) != 2 or min(values) < least:
        raise ArgumentError(key, f"must be one or two whole numbers of at least {least}, not {sides}")
    return values[0], values[1]


def _channels_last(x: Tensor) -> Tensor:
    if x.ndim != 4:
        raise ShapeError(
            f"this layer needs pictures of [batch, channels, height, width], not {list(x.shape)}"
        )
    return x.permute(0, 2, 3, 1)


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)

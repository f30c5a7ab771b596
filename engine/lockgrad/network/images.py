"""Layers for pictures, which are laid out as [rows, channels, height, width]."""

from dataclasses import dataclass

from lockgrad import nn
from lockgrad.core.component import Count, Natural
from lockgrad.core.errors import ArgumentError
from lockgrad.core.tensor import Tensor
from lockgrad.network.layer import ModuleLayer, Site, require_axes
from lockgrad.nn.init import Initializer

Size = Count | tuple[Count, Count]


@dataclass(frozen=True, kw_only=True)
class Conv2d(ModuleLayer):
    """A convolution, with `weight` [out, in, kernel height, kernel width] and `bias` [out]."""

    out: Count
    """The number of output channels."""
    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size = 1
    """How far the window moves."""
    padding: Natural | tuple[Natural, Natural] = 0
    """The zeros added on each side."""
    bias: bool = True
    """Whether to add a bias."""
    init: Initializer | None = None
    """The weight's first values. Default: uniform in ±1/√(in × kernel area)."""

    def build(self, site: Site) -> nn.Module:
        _check_window(site.input, self.kernel, self.padding)
        return nn.Conv2d(
            site.input.shape[1],
            self.out,
            self.kernel,
            stride=self.stride,
            padding=self.padding,
            bias=self.bias,
            init=self.init,
        )


@dataclass(frozen=True, kw_only=True)
class Pool2d(ModuleLayer, abstract=True):
    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size | None = None
    """How far the window moves. Default: the kernel."""


@dataclass(frozen=True, kw_only=True)
class MaxPool2d(Pool2d):
    """The largest value of each window. Sizes are rounded down."""

    def build(self, site: Site) -> nn.Module:
        _check_window(site.input, self.kernel)
        return nn.MaxPool2d(self.kernel, stride=self.stride)


@dataclass(frozen=True, kw_only=True)
class AvgPool2d(Pool2d):
    """The mean of each window. Sizes are rounded down."""

    def build(self, site: Site) -> nn.Module:
        _check_window(site.input, self.kernel)
        return nn.AvgPool2d(self.kernel, stride=self.stride)


def _check_window(x: Tensor, kernel: Size, padding: Size = 0) -> None:
    require_axes(x, "[rows, channels, height, width]", at_least=4, at_most=4)
    height, width = (size + 2 * margin for size, margin in zip(x.shape[2:], _pair(padding), strict=True))
    tall, wide = _pair(kernel)
    if tall > height or wide > width:
        raise ArgumentError("kernel", f"a {tall}×{wide} window does not fit in a picture of {height}×{width}")


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size

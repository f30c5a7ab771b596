"""The layers of a config that work on pictures and signals: convolutions, pools and upsampling."""

from dataclasses import dataclass
from typing import ClassVar

from lockgrad import nn
from lockgrad.component import Count, Natural
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn.conv import pair
from lockgrad.nn.init import Initializer
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Site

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
        channels = site.input.shape[1]
        return nn.Conv2d(channels, self.out, self.kernel, self.stride, self.padding, self.bias, self.init)


@dataclass(frozen=True, kw_only=True)
class Pool2d(ModuleLayer, abstract=True):
    module: ClassVar[type[nn.MaxPool2d | nn.AvgPool2d]]

    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size | None = None
    """How far the window moves. Default: the kernel."""

    def build(self, site: Site) -> nn.Module:
        _check_window(site.input, self.kernel)
        return self.module(self.kernel, self.stride)


class MaxPool2d(Pool2d):
    """The largest value of each window. Sizes are rounded down."""

    module = nn.MaxPool2d


class AvgPool2d(Pool2d):
    """The mean of each window. Sizes are rounded down."""

    module = nn.AvgPool2d


def _check_window(x: Tensor, kernel: Size, padding: Size = 0) -> None:
    require_axes(x, "[rows, channels, height, width]")
    margins = pair("padding", padding, least=0)
    height, width = (size + 2 * margin for size, margin in zip(x.shape[2:], margins, strict=True))
    tall, wide = pair("kernel", kernel)
    if tall > height or wide > width:
        raise ArgumentError("kernel", f"a {tall}×{wide} window does not fit in a picture of {height}×{width}")

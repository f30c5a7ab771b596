"""The layers of a config that work on pictures and signals: convolutions, pools and upsampling."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Le

from lockgrad import nn
from lockgrad.component import Count, Natural
from lockgrad.core.tensor import Tensor, arange
from lockgrad.errors import ArgumentError
from lockgrad.nn.conv import pair
from lockgrad.nn.init import Initializer
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Forward, Site, Values
from lockgrad.specs.padding import Padding

Size = Count | tuple[Count, Count]
Margin = Natural | tuple[Natural, Natural]
Scale = Annotated[float, Ge(1), Le(1024)]

_PICTURES = "[rows, channels, height, width]"


class WindowLayer(ModuleLayer, abstract=True):
    def mixes(self, x: Tensor, axis: int) -> bool:
        return (x.ndim, axis) != (3, 2)


@dataclass(frozen=True, kw_only=True)
class Convolution(WindowLayer, abstract=True):
    out: Count | Literal["auto"]
    """The number of output channels; `auto` gives the target's classes or channels."""
    groups: Count = 1
    """Cuts the channels into groups that do not mix. As many as the input has make it depthwise."""
    bias: bool = True
    """Whether to add a bias."""
    init: Initializer | None = None
    """The weight's first values. Default: uniform in ±1/√n, with n the size of `weight[0]`."""

    def channels(self, site: Site, layout: str) -> tuple[int, int]:
        """The input's channels and the output's."""
        require_axes(site.input, layout)
        site.built.channels_first = True
        out = site.block.target_channels if self.out == "auto" else self.out
        if out is None:
            raise ArgumentError("out", "`auto` takes its size from the target, and there is no `data.target`")
        return site.input.shape[1], out


@dataclass(frozen=True, kw_only=True)
class Conv1d(Convolution):
    """A convolution of [rows, channels, length], with `weight` [out, in / groups, kernel] and `bias`."""

    kernel: Count
    """The window's size."""
    stride: Count = 1
    """How far the window moves."""
    padding: Natural | Literal["same", "causal"] | None = None
    """The zeros added on each side. `same` keeps the length; so does `causal`, which reads no later place.
    Default: `causal` on `text` data, else 0."""
    dilation: Count = 1
    """How far apart the window's elements lie."""

    def build(self, site: Site) -> nn.Module:
        if not site.built.channels_first:
            site.reads_ahead("it takes the places for channels, so put a `transpose` before and after it")
        if self.padding != "causal" and self.kernel > 1:
            site.reads_ahead("leave this key out, which makes it `causal`", "padding")
        inputs, out = self.channels(site, "[rows, channels, length]")
        if self._shortest > (length := site.input.shape[2]):
            raise ArgumentError("kernel", f"a window of {self._span} does not fit in a length of {length}")
        settings = self.kernel, self.stride, self.padding or 0, self.dilation, self.groups, self.bias
        return nn.Conv1d(inputs, out, *settings, self.init)

    def connect(self, site: Site) -> Forward:
        """A row of a padded batch gets the real outputs that it would get alone."""
        if self.padding is None:
            return replace(self, padding="causal" if site.block.predicts_next else 0).connect(site)
        convolve, before = super().connect(site), site.padding
        if before is None:
            return convolve
        keeps_lengths = (self._shortest, self.stride) == (1, 1)
        after = site.built.padding = before if keeps_lengths else Padding.of(site.built.name, 2)

        def apply(x: Tensor, values: Values) -> Tensor:
            output = convolve(before.filled(x, values, max(x.shape[2], self._shortest)), values)
            if not keeps_lengths:
                real = values[before.key]  # After a `concat` it has gaps, so a count would fall short.
                lengths = (arange(real.shape[1]) + 1).where(real, 0).max(1, keepdims=True)
                values[after.key] = arange(output.shape[2]) * self.stride + self._shortest <= lengths
            return output

        return apply

    @property
    def _span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def _shortest(self) -> int:
        """The least length that gives an output."""
        return 1 if isinstance(self.padding, str) else self._span - 2 * (self.padding or 0)


@dataclass(frozen=True, kw_only=True)
class Conv2d(Convolution):
    """A convolution, with `weight` [out, in / groups, kernel height, kernel width] and `bias` [out]."""

    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size = 1
    """How far the window moves."""
    padding: Margin | Literal["same"] = 0
    """The zeros added on each side; `same` keeps the picture's size."""
    dilation: Size = 1
    """How far apart the window's elements lie."""

    def build(self, site: Site) -> nn.Module:
        inputs, out = self.channels(site, _PICTURES)
        if self.padding != "same":
            _check_window(site.input, self.kernel, self.padding, self.dilation)
        settings = self.kernel, self.stride, self.padding, self.bias, self.init
        return nn.Conv2d(inputs, out, *settings, dilation=self.dilation, groups=self.groups)


@dataclass(frozen=True, kw_only=True)
class ConvTranspose2d(Convolution):
    """A convolution that enlarges, with `weight` [in, out / groups, height, width] and `bias` [out]."""

    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size = 1
    """How far the window moves in the output. With `kernel: 4` and `padding: 1`, 2 doubles the size."""
    padding: Margin = 0
    """The pixels cut off each side of the output."""
    output_padding: Margin = 0
    """The pixels added below and to the right; fewer than the stride."""
    dilation: Size = 1
    """How far apart the window's elements lie."""

    def build(self, site: Site) -> nn.Module:
        inputs, out = self.channels(site, _PICTURES)
        window = self.kernel, self.stride, self.padding, self.output_padding
        return nn.ConvTranspose2d(inputs, out, *window, self.groups, self.bias, self.dilation, self.init)


@dataclass(frozen=True, kw_only=True)
class Pool2d(WindowLayer, abstract=True):
    module: ClassVar[type[nn.MaxPool2d | nn.AvgPool2d]]

    kernel: Size
    """The window's size: one number, or height and width."""
    stride: Size | None = None
    """How far the window moves. Default: the kernel."""
    padding: Margin = 0
    """The pixels added on each side; at most half the kernel."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, _PICTURES)
        _check_window(site.input, self.kernel, self.padding)
        return self.module(self.kernel, self.stride, self.padding)


class MaxPool2d(Pool2d):
    """The largest value of each window, which is never the padding. Sizes are rounded down."""

    module = nn.MaxPool2d


class AvgPool2d(Pool2d):
    """The mean of each window, in which the padding counts as zeros. Sizes are rounded down."""

    module = nn.AvgPool2d


@dataclass(frozen=True, kw_only=True)
class Upsample(WindowLayer):
    """Enlarges pictures. Sizes are rounded down."""

    scale: Scale | tuple[Scale, Scale] = 2.0
    """The factor: one number, or for the height and the width."""
    mode: Literal["nearest", "bilinear"] = "nearest"
    """Whether a new pixel copies the nearest old one or mixes the nearest four."""
    align_corners: bool = False
    """For `bilinear`: whether the centres of the corner pixels stay in place, and not their outer edges."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, _PICTURES)
        return nn.Upsample(None, self.scale, self.mode, self.align_corners)


def _check_window(x: Tensor, kernel: Size, padding: Margin, dilation: Size = 1) -> None:
    margins = pair("padding", padding, least=0)
    height, width = (size + 2 * margin for size, margin in zip(x.shape[2:], margins, strict=True))
    steps = zip(pair("kernel", kernel), pair("dilation", dilation), strict=True)
    tall, wide = ((size - 1) * step + 1 for size, step in steps)
    if tall > height or wide > width:
        raise ArgumentError("kernel", f"a {tall}×{wide} window does not fit in a picture of {height}×{width}")

"""Convolutions: plain, grouped, dilated and transposed, each an einsum over the windows of a picture.

Callers see [N, C, H, W]. The work is done with the channels last, where they fill the vector
registers, and the compiler cancels the transposes between one layer and the next.
"""

import math
from collections.abc import Sequence
from typing import Literal

from lockgrad.core.functions import pad
from lockgrad.core.tensor import Tensor, as_tensor, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.ops.views import Fold, Windows
from lockgrad.nn.init import Fan, Initializer, Uniform, resolve
from lockgrad.nn.module import Module, Parameter

Sides = int | Sequence[int]
Padding = Sides | Literal["same", "causal", "valid"]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution of [N, C, H, W] with a weight of [outputs, C / groups, kernel height, kernel width]."""
    outputs, inputs, height, width = _kernel_shape(weight, 4, groups)
    images = _input(x, weight, inputs * groups)
    view = Windows((height, width), pair("stride", stride), pair("dilation", dilation))
    windows = pad(images, [(0, 0), *margins(padding, view), (0, 0)]).apply(view)
    if groups == 1:
        result = einsum("nhwijc,ijco->nhwo", windows, weight.permute(2, 3, 1, 0))
    else:
        grouped = windows.reshape(*windows.shape[:-1], groups, inputs)
        result = einsum("nhwijgc,ijgco->nhwgo", grouped, _by_group(weight, groups))
        result = result.reshape(*result.shape[:3], outputs)
    return channels_first(result if bias is None else result + bias)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution of [N, C, length] with a weight of [outputs, C / groups, kernel]."""
    _kernel_shape(weight, 3, groups)
    if x.ndim != 3:
        raise ShapeError(f"this layer needs signals of [batch, channels, length], not {list(x.shape)}")
    sides = padding if isinstance(padding, str) else (0, _single("padding", padding, least=0))
    steps, gaps = (1, _single("stride", stride)), (1, _single("dilation", dilation))
    # The axis is added with the channels last, so that the transposes between layers still cancel.
    pictures = channels_first(as_tensor(x).transpose(1, 2).unsqueeze(1))
    result = conv2d(pictures, weight.unsqueeze(2), bias, steps, sides, gaps, groups)
    return channels_last(result).squeeze(1).transpose(1, 2)


def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    output_padding: Sides = 0,
    groups: int = 1,
    dilation: Sides = 1,
) -> Tensor:
    """The input gradient of `conv2d`. The weight is [C, outputs / groups, kernel height, kernel width]."""
    inputs, outputs, height, width = _kernel_shape(weight, 4, groups)
    images = _input(x, weight, inputs)
    view = Windows((height, width), pair("stride", stride), pair("dilation", dilation))
    if groups == 1:
        windows = einsum("nhwo,ijco->nhwijc", images, weight.permute(2, 3, 1, 0))
    else:
        grouped = images.reshape(*images.shape[:3], groups, inputs // groups)
        windows = einsum("nhwgo,ijgco->nhwijgc", grouped, _by_group(weight, groups))
        windows = windows.reshape(*windows.shape[:5], groups * outputs)
    tall, wide = ((images.shape[1 + axis] - 1) * view.stride[axis] + view.span[axis] for axis in (0, 1))
    (top, left), (below, right) = pair("padding", padding, least=0), _output_padding(output_padding, view)
    if tall + below <= 2 * top or wide + right <= 2 * left:
        raise ArgumentError("padding", f"leaves nothing of a picture of {tall + below}×{wide + right}")
    result = windows.apply(Fold(view.stride, (tall, wide), view.dilation))
    result = pad(result, [(0, 0), (-top, below - top), (-left, right - left), (0, 0)])
    return channels_first(result if bias is None else result + bias)


class _Convolution(Module):
    def _make_parameters(
        self,
        inputs: int,
        outputs: int,
        kernel: Shape,
        groups: int,
        bias: bool,
        init: Initializer | str | None,
    ) -> None:
        if bias not in (True, False):  # PyTorch's `Conv2d` has the dilation in this place.
            advice = "give `dilation=` and `groups=` by name"
            raise ArgumentError("bias", f"must be True or False, not {bias}; {advice}")
        if groups < 1 or inputs % groups or outputs % groups:
            problem = f"must divide the {inputs} input channels and the {outputs} output channels"
            raise ArgumentError("groups", f"{problem}, and {groups} does not")
        first, second = (inputs, outputs) if isinstance(self, ConvTranspose2d) else (outputs, inputs)
        # PyTorch reads the fan from the weight's axes, also where a transposed convolution swaps them.
        fan = Fan(second // groups * math.prod(kernel), first * math.prod(kernel))
        self.weight = Parameter(resolve(init, Uniform())((first, second // groups, *kernel), fan))
        self.bias = Parameter(Uniform()((outputs,), fan)) if bias else None
        self.groups = groups


class Conv1d(_Convolution):
    """A convolution of [batch, channels, length]. The weight is [outputs, inputs / groups, kernel]."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Sides,
        stride: Sides = 1,
        padding: Padding = 0,
        dilation: Sides = 1,
        groups: int = 1,
        bias: bool = True,
        init: Initializer | str | None = None,
    ) -> None:
        self.stride, self.dilation = _single("stride", stride), _single("dilation", dilation)
        self.padding = padding
        self._make_parameters(inputs, outputs, (_single("kernel", kernel),), groups, bias, init)

    def forward(self, x: Tensor) -> Tensor:
        return conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv2d(_Convolution):
    """A 2-D convolution. The weight is [outputs, inputs / groups, kernel height, kernel width]."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Sides,
        stride: Sides = 1,
        padding: Padding = 0,
        bias: bool = True,
        init: Initializer | str | None = None,
        *,
        dilation: Sides = 1,
        groups: int = 1,
    ) -> None:
        view = Windows(pair("kernel", kernel), pair("stride", stride), pair("dilation", dilation))
        margins(padding, view)
        self.stride, self.padding, self.dilation = view.stride, padding, view.dilation
        self._make_parameters(inputs, outputs, view.size, groups, bias, init)

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class ConvTranspose2d(_Convolution):
    """A convolution that enlarges. The weight is [inputs, outputs / groups, kernel height, kernel width]."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Sides,
        stride: Sides = 1,
        padding: Sides = 0,
        output_padding: Sides = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sides = 1,
        init: Initializer | str | None = None,
    ) -> None:
        view = Windows(pair("kernel", kernel), pair("stride", stride), pair("dilation", dilation))
        self.stride, self.dilation = view.stride, view.dilation
        self.padding = pair("padding", padding, least=0)
        self.output_padding = _output_padding(output_padding, view)
        self._make_parameters(inputs, outputs, view.size, groups, bias, init)

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose2d(x, self.weight, self.bias, *settings)


def pair(key: str, sides: Sides, least: int = 1) -> tuple[int, int]:
    """The height and width that the argument `key` gives as one number or two."""
    values = tuple(sides) if isinstance(sides, Sequence) else (sides, sides)
    if isinstance(sides, str) or len(values) != 2 or any(each % 1 or each < least for each in values):
        raise ArgumentError(key, f"must be one or two whole numbers of at least {least}, not {sides}")
    return int(values[0]), int(values[1])


def margins(padding: Padding, view: Windows) -> list[tuple[int, int]]:
    """The zeros above and below a picture, and to its left and right.

    `same` keeps the picture's size. So does `causal`, with all zeros in front: no place reads a later one.
    """
    if padding not in ("same", "causal"):
        return [(side, side) for side in pair("padding", 0 if padding == "valid" else padding, least=0)]
    if view.stride != (1, 1):
        raise ArgumentError(
            "padding", f"`{padding}` needs a stride of 1; give the number of zeros on each side"
        )
    return [(span - 1, 0) if padding == "causal" else ((span - 1) // 2, span // 2) for span in view.span]


def channels_last(x: Tensor) -> Tensor:
    if x.ndim != 4:
        raise ShapeError(
            f"this layer needs pictures of [batch, channels, height, width], not {list(x.shape)}"
        )
    return x.permute(0, 2, 3, 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def _single(key: str, sides: Sides, least: int = 1) -> int:
    values = tuple(sides) if isinstance(sides, Sequence) else (sides,)
    if len(values) != 1 or values[0] % 1 or values[0] < least:
        raise ArgumentError(key, f"must be a whole number of at least {least}, not {sides}")
    return int(values[0])


def _output_padding(given: Sides, view: Windows) -> tuple[int, int]:
    sides = pair("output_padding", given, least=0)
    if any(side >= max(steps) for side, *steps in zip(sides, view.stride, view.dilation, strict=True)):
        raise ArgumentError("output_padding", f"must be below the stride or the dilation, not {given}")
    return sides


def _kernel_shape(weight: Tensor, rank: int, groups: int) -> Shape:
    if weight.ndim != rank:
        raise ShapeError(f"this convolution needs a weight of {rank} axes, not {list(weight.shape)}")
    if groups < 1 or len(weight) % groups:
        raise ArgumentError("groups", f"must divide the weight's first size, {len(weight)}, not be {groups}")
    return weight.shape


def _input(x: Tensor, weight: Tensor, channels: int) -> Tensor:
    images = channels_last(as_tensor(x).astype(weight.dtype))
    if x.shape[1] != channels:
        raise ShapeError(f"this convolution takes {channels} channels, not {x.shape[1]}")
    return images


def _by_group(weight: Tensor, groups: int) -> Tensor:
    """A weight of [groups · o, c, i, j] as [i, j, groups, c, o]."""
    return weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).permute(3, 4, 0, 2, 1)

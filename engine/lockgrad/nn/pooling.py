"""Layers that resize: pools over windows, the pool over a whole sequence or picture, and upsampling."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from lockgrad.core.functions import pad
from lockgrad.core.tensor import Tensor, arange, as_float, as_tensor, take
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import BOOL, INT64
from lockgrad.ir.ops.views import Windows
from lockgrad.messages import listed
from lockgrad.nn.conv import Sides, channels_first, channels_last, pair
from lockgrad.nn.module import Module

PoolKind = Literal["mean", "max", "first", "last"]
Interpolation = Literal["nearest", "bilinear"]


class _Pool2d(Module):
    filler: float
    """What the padding holds."""

    def __init__(self, kernel: Sides, stride: Sides | None = None, padding: Sides = 0) -> None:
        self.kernel = pair("kernel", kernel)
        self.stride = pair("stride", kernel if stride is None else stride)
        self.padding = pair("padding", padding, least=0)
        if any(2 * margin > size for margin, size in zip(self.padding, self.kernel, strict=True)):
            raise ArgumentError("padding", f"must be at most half the kernel, not {padding}")

    def forward(self, x: Tensor) -> Tensor:
        images, view = channels_last(as_tensor(x)), Windows(self.kernel, self.stride)
        if any(self.padding):
            widths = [(0, 0), *((margin, margin) for margin in self.padding), (0, 0)]
            images = pad(as_float(images), widths, value=self.filler)
        count, rows, columns, height, width, channels = view.spec(images.spec).shape
        if self.kernel != self.stride:
            return channels_first(self.reduce(images.apply(view), (3, 4)))
        # Windows that do not overlap are a reshape, whose gradient costs nothing.
        covered = images[:, : rows * height, : columns * width]
        return channels_first(
            self.reduce(covered.reshape(count, rows, height, columns, width, channels), (2, 4))
        )

    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        raise NotImplementedError


class MaxPool2d(_Pool2d):
    """The largest value of each window. The padding never wins."""

    filler = -math.inf

    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        return windows.max(axes)


class AvgPool2d(_Pool2d):
    """The mean of each window. The padding counts, as zeros."""

    filler = 0.0

    def reduce(self, windows: Tensor, axes: tuple[int, int]) -> Tensor:
        return windows.mean(axes)


class Pool(Module):
    """One vector for each row: from the tokens of [batch, length, width], or the pixels of [N, C, H, W].

    `mask` [batch, length] is true at the tokens that count. A row with no such token gives zeros.
    """

    def __init__(self, kind: PoolKind = "mean") -> None:
        self.kind = _one_of("kind", kind, get_args(PoolKind))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = as_float(as_tensor(x))
        if x.ndim not in (3, 4):
            raise ShapeError(f"a pool needs [batch, length, width] or pictures, not {list(x.shape)}")
        tokens = x if x.ndim == 3 else channels_last(x).reshape(len(x), math.prod(x.shape[2:]), x.shape[1])
        if mask is None:
            if self.kind in ("first", "last"):
                return tokens[:, 0 if self.kind == "first" else -1]
            return tokens.mean(1) if self.kind == "mean" else tokens.max(1)
        places = x.shape[:2] if x.ndim == 3 else (len(x), *x.shape[2:])
        if mask.shape != places:
            raise ShapeError(f"this pool needs a mask of {list(places)}, not {list(mask.shape)}")
        return self._masked(tokens, as_tensor(mask).astype(BOOL).reshape(*tokens.shape[:2], 1))

    def _masked(self, tokens: Tensor, real: Tensor) -> Tensor:
        if self.kind == "mean":
            return tokens.where(real, 0).sum(1) / real.sum(1).clamp(min=1)
        if self.kind == "max":
            return tokens.where(real, -math.inf).max(1).where(real.any(1), 0)
        length = tokens.shape[1]
        ranks = (arange(length) + 1 if self.kind == "last" else length - arange(length)).unsqueeze(1)
        return tokens.where(ranks == ranks.where(real, 0).max(1, keepdims=True), 0).sum(1)


class Upsample(Module):
    """Resizes pictures to `size` or by `scale`, as `interpolate` does."""

    def __init__(
        self,
        size: Sides | None = None,
        scale: float | Sequence[float] | None = None,
        mode: Interpolation = "nearest",
        align_corners: bool = False,
    ) -> None:
        if (size is None) == (scale is None):
            raise ArgumentError("size", "give either this or `scale`")
        self.size, self.scale = size, None if scale is None else _scales(scale)
        self.mode, self.align_corners = mode, align_corners
        _check_mode(mode, align_corners)

    def forward(self, x: Tensor) -> Tensor:
        return interpolate(x, self.size, self.scale, self.mode, self.align_corners)


def interpolate(
    x: Tensor,
    size: Sides | None = None,
    scale: float | Sequence[float] | None = None,
    mode: Interpolation = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resize pictures of [N, C, H, W] to `size`, or by `scale` with the sizes rounded down."""
    _check_mode(mode, align_corners)
    images = channels_last(as_tensor(x))
    count, height, width, channels = images.shape
    if size is not None and scale is None:
        sizes = pair("size", size)
        steps = height / sizes[0], width / sizes[1]
    elif scale is not None and size is None:
        down, across = _scales(scale)
        sizes, steps = (int(height * down), int(width * across)), (1 / down, 1 / across)
    else:
        raise ArgumentError("size", "give either this or `scale`")
    if mode == "nearest" and all((1 / step).is_integer() for step in steps):
        blocks = (count, height, sizes[0] // height, width, sizes[1] // width, channels)
        repeated = images.reshape(count, height, 1, width, 1, channels).broadcast_to(blocks)
        return channels_first(repeated.reshape(count, *sizes, channels))
    for axis, length, step in zip((1, 2), sizes, steps, strict=True):
        lines = images.transpose(0, axis)
        if mode == "nearest":
            # In float32, as in PyTorch, which decides where a place falls between two pixels.
            places = np.arange(length, dtype=np.float32) * np.float32(step)
            lines = take(lines, np.minimum(places.astype(INT64), len(lines) - 1))
        else:
            lines = _blended(as_float(lines), length, step, align_corners)
        images = lines.transpose(0, axis)
    return channels_first(images)


def _blended(lines: Tensor, length: int, step: float, align_corners: bool) -> Tensor:
    """`length` lines, each a mix of the two nearest of those along the first axis."""
    last = len(lines) - 1
    centres = np.linspace(0, last, length) if align_corners else (np.arange(length) + 0.5) * step - 0.5
    places = centres.clip(0, last)
    before = places.astype(INT64)
    share = Tensor((places - before).reshape(-1, 1, 1, 1), lines.dtype)
    return take(lines, before) * (1 - share) + take(lines, np.minimum(before + 1, last)) * share


def _scales(scale: float | Sequence[float]) -> tuple[float, float]:
    values = tuple(scale) if isinstance(scale, Sequence) else (scale, scale)
    if len(values) != 2 or not all(0 < each < math.inf for each in values):
        raise ArgumentError("scale", f"must be one or two numbers above 0, not {scale}")
    return values[0], values[1]


def _check_mode(mode: str, align_corners: bool) -> None:
    if _one_of("mode", mode, get_args(Interpolation)) == "nearest" and align_corners:
        raise ArgumentError("align_corners", "has no effect in the mode `nearest`")


def _one_of(key: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ArgumentError(key, f"must be one of {listed(choices)}, not {value!r}")
    return value

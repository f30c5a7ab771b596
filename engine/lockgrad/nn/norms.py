"""Normalization."""

import math

import numpy as np

from lockgrad.core.tensor import Tensor, as_float, as_tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn.init import filled
from lockgrad.nn.module import Buffer, Module, Parameter

_KEPT_SHARE = 0.9  # of batch norm's running statistics, at each step


class _Norm(Module):
    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = Parameter(filled((width,), 1)), Parameter(filled((width,), 0))
        self.epsilon = epsilon


class LayerNorm(_Norm):
    """Normalizes the last axis. Like `BatchNorm`, it uses the biased variance."""

    def forward(self, x: Tensor) -> Tensor:
        _check_width(x, self.weight, -1)
        centred = x - x.mean(-1, keepdims=True)
        return _scaled(centred, (centred**2).mean(-1, keepdims=True), self.epsilon) * self.weight + self.bias


class BatchNorm(_Norm):
    """Normalizes each channel, on axis 1: by the batch in training, and by running statistics outside it.

    For [batch, channels, length], the statistics count only the places where `mask` [batch, length] is true.
    With `unbiased`, the running variance follows the batches' unbiased variance, as in PyTorch.
    """

    frozen = False
    """Whether training, too, uses the running statistics and leaves them as they are."""

    def __init__(self, width: int, epsilon: float = 1e-5, *, unbiased: bool = False) -> None:
        super().__init__(width, epsilon)
        self._unbiased = unbiased
        self.running_mean, self.running_var = Buffer(filled((width,), 0)), Buffer(filled((width,), 1))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        _check_width(x, self.weight, 1)
        per_channel = (1, len(self.weight), *(1,) * (x.ndim - 2))
        weight, bias = self.weight.reshape(per_channel), self.bias.reshape(per_channel)
        if self.training and not self.frozen:
            return self._by_batch(x, mask, weight, bias)
        centred = x - self.running_mean.reshape(per_channel)
        return _scaled(centred, self.running_var.reshape(per_channel), self.epsilon) * weight + bias

    def _by_batch(self, x: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor) -> Tensor:
        """`x - mean` is written as `centred - drift`, where `drift` is zero but carries the mean's gradient.

        It then joins the terms of one number a channel, and the backward pass needs one round of sums over
        the batch in place of two. Gradients of every order stay exact.
        """
        axes = (0, *range(2, x.ndim))
        mean = _mean(x, axes, mask)
        centred, drift = x - mean.detach(), mean - mean.detach()
        variance = _mean(centred**2, axes, mask) - drift**2
        estimate = variance * _bessel_factor(x, mask) if self._unbiased else variance
        for running, measured in ((self.running_mean, mean), (self.running_var, estimate)):
            running.assign(_KEPT_SHARE * running + (1 - _KEPT_SHARE) * measured.detach().flatten())
        scale = _scaled(weight, variance, self.epsilon)
        return centred * scale + (bias - drift * scale)


class GroupNorm(_Norm):
    """Normalizes each row's channels (axis 1) in `groups` groups, each over all its pixels.

    It takes a `mask` as `BatchNorm` does.
    """

    def __init__(self, groups: int, channels: int, epsilon: float = 1e-5) -> None:
        if groups < 1 or channels % groups:
            raise ArgumentError("groups", f"must divide the {channels} channels, and {groups} does not")
        super().__init__(channels, epsilon)
        self.groups = groups

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        _check_width(x, self.weight, 1)
        per_channel = (1, len(self.weight), *(1,) * (x.ndim - 2))
        centred = x - self._group_means(x, mask)
        scaled = _scaled(centred, self._group_means(centred**2, mask), self.epsilon)
        return scaled * self.weight.reshape(per_channel) + self.bias.reshape(per_channel)

    def _group_means(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Each channel's group's mean. The pixels are summed first, which suits channels that lie last."""
        by_channel = _mean(x, tuple(range(2, x.ndim)), mask)
        grouped = by_channel.reshape(len(x), self.groups, len(self.weight) // self.groups)
        return grouped.mean(-1, keepdims=True).broadcast_to(grouped.shape).reshape(by_channel.shape)


class RMSNorm(Module):
    """Divides the last axis by its root mean square. `epsilon` defaults to the float type's precision."""

    def __init__(self, width: int, epsilon: float | None = None) -> None:
        self.weight, self.epsilon = Parameter(filled((width,), 1)), epsilon

    def forward(self, x: Tensor) -> Tensor:
        x = as_float(as_tensor(x))
        _check_width(x, self.weight, -1)
        epsilon = float(np.finfo(x.dtype).eps) if self.epsilon is None else self.epsilon
        return _scaled(x, (x**2).mean(-1, keepdims=True), epsilon) * self.weight


def _check_width(x: Tensor, weight: Tensor, axis: int) -> None:
    if x.shape[axis:][:1] != weight.shape:
        raise ShapeError(f"this norm needs size {len(weight)} on axis {axis}, not {list(x.shape)}")


def _mean(x: Tensor, axes: tuple[int, ...], mask: Tensor | None) -> Tensor:
    """The mean over the places where `mask`, which has no axis of channels, is true. Of none it is 0."""
    if mask is None:
        return x.mean(axes, keepdims=True)
    if mask.shape != (wanted := (len(x), *x.shape[2:])):
        raise ShapeError(f"the mask for {list(x.shape)} must be {list(wanted)}, not {list(mask.shape)}")
    real: Tensor = mask.unsqueeze(1) != 0
    return x.where(real, 0).sum(axes, keepdims=True) / real.astype(x.dtype).sum(axes, keepdims=True).clamp(1)


def _bessel_factor(x: Tensor, mask: Tensor | None) -> Tensor | float:
    """n / (n - 1), for the n values that a channel has in the batch."""
    if mask is None:
        values = math.prod(x.shape) // x.shape[1]
        return values / max(values - 1, 1)
    real: Tensor = mask != 0
    count = real.astype(x.dtype).sum()
    return count / (count - 1).clamp(1)


def _scaled(centred: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    return centred * (1 / (variance + epsilon).sqrt())

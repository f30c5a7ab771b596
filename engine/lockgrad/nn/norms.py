"""Normalization."""

from lockgrad.core.tensor import Tensor
from lockgrad.errors import ShapeError
from lockgrad.nn.init import filled
from lockgrad.nn.module import Buffer, Module, Parameter

_KEPT_SHARE = 0.9  # of batch norm's running statistics, at each step


class _Norm(Module):
    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = Parameter(filled((width,), 1)), Parameter(filled((width,), 0))
        self.epsilon = epsilon

    def _check_width(self, x: Tensor, axis: int) -> None:
        if x.shape[axis:][:1] != self.weight.shape:
            raise ShapeError(f"this norm needs size {len(self.weight)} on axis {axis}, not {list(x.shape)}")

    def _scaled(self, centred: Tensor, variance: Tensor) -> Tensor:
        return centred * (1 / (variance + self.epsilon).sqrt())


class LayerNorm(_Norm):
    """Normalizes the last axis. Like `BatchNorm`, it uses the biased variance."""

    def forward(self, x: Tensor) -> Tensor:
        self._check_width(x, -1)
        centred = x - x.mean(-1, keepdims=True)
        return self._scaled(centred, (centred**2).mean(-1, keepdims=True)) * self.weight + self.bias


class BatchNorm(_Norm):
    """Normalizes each channel, on axis 1: by the batch in training, and by running statistics outside it."""

    frozen = False
    """Whether training, too, uses the running statistics and leaves them as they are."""

    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        super().__init__(width, epsilon)
        self.running_mean, self.running_var = Buffer(filled((width,), 0)), Buffer(filled((width,), 1))

    def forward(self, x: Tensor) -> Tensor:
        self._check_width(x, 1)
        per_channel = (1, len(self.weight), *(1,) * (x.ndim - 2))
        if self.training and not self.frozen:
            centred, variance = self._measure(x)
        else:
            centred = x - self.running_mean.reshape(per_channel)
            variance = self.running_var.reshape(per_channel)
        scaled = self._scaled(centred, variance)
        return scaled * self.weight.reshape(per_channel) + self.bias.reshape(per_channel)

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        axes = (0, *range(2, x.ndim))
        mean = x.mean(axes, keepdims=True)
        centred = x - mean
        variance = (centred**2).mean(axes, keepdims=True)
        for running, measured in ((self.running_mean, mean), (self.running_var, variance)):
            running.assign(_KEPT_SHARE * running + (1 - _KEPT_SHARE) * measured.detach().flatten())
        return centred, variance

"""The built-in modules but for convolution and pooling: linear, embedding, attention, norms, activations."""

import math

from lockgrad.core import random
from lockgrad.core.tensor import Tensor, arange, as_tensor, checked_ids, einsum, take
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import functional
from lockgrad.nn.init import Fan, Initializer, Normal, Uniform, filled, resolve
from lockgrad.nn.module import Buffer, Module, Parameter

_KEPT_SHARE = 0.9  # of batch norm's running statistics, at each step


class Linear(Module):
    """`x @ weight + bias` on the last axis. The weight is [inputs, outputs]."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, init: Initializer | str | None = None
    ) -> None:
        fan = Fan(inputs, outputs)
        self.weight = Parameter(resolve(init, Uniform())((inputs, outputs), fan))
        self.bias = Parameter(Uniform()((outputs,), fan)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = as_tensor(x).astype(self.weight.dtype) @ self.weight
        return product if self.bias is None else product + self.bias


class Embedding(Module):
    """A vector for each id. With `sparse`, the gradient holds only the rows in the batch."""

    def __init__(
        self, vocab: int, dim: int, sparse: bool = False, init: Initializer | str | None = None
    ) -> None:
        self.weight = Parameter(resolve(init, Normal())((vocab, dim), Fan(vocab, dim)), sparse)

    def forward(self, ids: Tensor) -> Tensor:
        return take(self.weight, checked_ids(as_tensor(ids), len(self.weight)), self.weight.sparse)


class Positions(Module):
    """Adds a learned vector for each position in a sequence of [batch, length, dim]."""

    def __init__(self, length: int, dim: int, init: Initializer | str | None = None) -> None:
        self.weight = Parameter(resolve(init, Normal())((length, dim), Fan(length, dim)))

    def forward(self, x: Tensor) -> Tensor:
        length, dim = self.weight.shape
        if x.ndim != 3 or x.shape[1] > length or x.shape[2] != dim:
            raise ShapeError(f"positions need [batch, at most {length}, {dim}], not {list(x.shape)}")
        return x + self.weight[: x.shape[1]]


class Attention(Module):
    """Multi-head self-attention over [batch, length, width]. With `causal`, no position sees a later one."""

    def __init__(self, width: int, heads: int = 1, causal: bool = False) -> None:
        if heads < 1 or width % heads:
            raise ArgumentError("heads", f"must divide the width, {width}, and {heads} does not")
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)
        self.heads, self.causal = heads, causal

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ShapeError(f"attention needs sequences of [batch, length, width], not {list(x.shape)}")
        batch, length, width = x.shape
        projected = self.qkv(x).reshape(batch, length, 3, self.heads, width // self.heads)
        queries, keys, values = (projected[:, :, part] for part in range(3))
        scores = einsum("bqhe,bkhe->bhqk", queries, keys) * (width // self.heads) ** -0.5
        if self.causal:
            scores = scores.where(arange(length) <= arange(length).unsqueeze(-1), -math.inf)
        mixed = einsum("bhqk,bkhe->bqhe", scores.softmax(), values)
        result: Tensor = self.out(mixed.reshape(x.shape))
        return result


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


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.relu()


class ELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x)


class GELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x)


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x)


class LeakyReLU(Module):
    def __init__(self, slope: float = 0.01) -> None:
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.slope)


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


class Sigmoid(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()


class Softmax(Module):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return x.softmax(self.axis)


class Flatten(Module):
    """Joins all axes but the batch axis."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the others by 1/(1 - p)."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p < 1:
            raise ArgumentError("p", f"must be at least 0 and below 1, not {p}")
        self.p = p
        self._site = random.new_site()

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.p, self.training, self._site)

"""Modules without parameters: the activations, flatten and dropout."""

from lockgrad.core import random
from lockgrad.core.errors import ArgumentError
from lockgrad.core.tensor import Tensor
from lockgrad.nn import functional
from lockgrad.nn.module import Module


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
        if not self.training or self.p == 0:
            return x
        kept = random.random_bits(x.shape, self._site) >= int(self.p * 2**32)
        return (x * (1 / (1 - self.p))).where(kept, 0)

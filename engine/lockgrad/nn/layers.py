"""The basic modules: linear, embedding, dropout and the activations."""

from lockgrad.core import random
from lockgrad.core.tensor import Tensor, as_tensor, checked_ids, take
from lockgrad.errors import ArgumentError
from lockgrad.nn import functional
from lockgrad.nn.init import Fan, Initializer, Normal, Uniform, resolve
from lockgrad.nn.module import Module, Parameter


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

"""The dense layer, and the two that look vectors up."""

from lockgrad.core.errors import ShapeError
from lockgrad.core.functions import checked_ids, take
from lockgrad.core.tensor import Tensor, as_tensor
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


class Positions(Module):
    """Adds a learned vector for each place in a sequence of [batch, length, dim]."""

    def __init__(self, length: int, dim: int, init: Initializer | str | None = None) -> None:
        self.weight = Parameter(resolve(init, Normal())((length, dim), Fan(length, dim)))

    def forward(self, x: Tensor) -> Tensor:
        length, dim = self.weight.shape
        if x.ndim != 3 or x.shape[1] > length or x.shape[2] != dim:
            raise ShapeError(f"positions need [batch, at most {length}, {dim}], not {list(x.shape)}")
        return x + self.weight[: x.shape[1]]

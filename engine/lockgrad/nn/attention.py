"""Attention, and the positions that tell it where each token lies."""

import math

from lockgrad.core.tensor import Tensor, arange, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn.init import Fan, Initializer, Normal, resolve
from lockgrad.nn.layers import Linear
from lockgrad.nn.module import Module, Parameter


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

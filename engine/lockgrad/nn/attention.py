"""Multi-head self-attention."""

import math

from lockgrad.core.errors import ArgumentError, ShapeError
from lockgrad.core.functions import arange, einsum
from lockgrad.core.tensor import Tensor
from lockgrad.nn.linear import Linear
from lockgrad.nn.module import Module


class Attention(Module):
    """Over [batch, length, width]. With `causal`, a place sees only itself and those before it."""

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

"""Activations and losses as plain functions."""

from lockgrad.core.functions import pad
from lockgrad.core.random import random_bits
from lockgrad.core.tensor import (
    Tensor,
    elementwise,
)
from lockgrad.errors import ArgumentError
from lockgrad.ir.ops.elementwise import ELU, GELU, LOGISTIC_LOSS, SILU
from lockgrad.nn.loss_functions import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    one_hot,
)

__all__ = [
    "binary_cross_entropy_with_logits", "cross_entropy", "dropout", "elu", "gelu", "huber_loss", "l1_loss",
    "leaky_relu", "log_softmax", "mse_loss", "one_hot", "pad", "relu", "sigmoid", "silu", "softmax",
    "softplus", "tanh",
]  # fmt: skip

relu = Tensor.relu
tanh = Tensor.tanh
sigmoid = Tensor.sigmoid
softmax = Tensor.softmax
log_softmax = Tensor.log_softmax


def elu(x: Tensor) -> Tensor:
    return elementwise(ELU, x)


def gelu(x: Tensor) -> Tensor:
    """The exact GELU, computed with erf."""
    return elementwise(GELU, x)


def silu(x: Tensor) -> Tensor:
    return elementwise(SILU, x)


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return x.where(x > 0, slope * x)


def softplus(x: Tensor) -> Tensor:
    return elementwise(LOGISTIC_LOSS, x, 0)


def dropout(x: Tensor, p: float = 0.5, training: bool = True, site: int = 0) -> Tensor:
    """In training, zeroes each element with probability `p` and scales the others by 1/(1 - p)."""
    if not 0 <= p <= 1:
        raise ArgumentError("p", f"must be from 0 to 1, not {p}")
    if not training or p == 0:
        return x
    kept = random_bits(x.shape, site) >= int(p * 2**32)
    return (x * (1 / (1 - p) if p < 1 else 0.0)).where(kept, 0)

"""Activations and losses as plain functions."""

import math

from lockgrad.core.context import context
from lockgrad.core.functions import pad
from lockgrad.core.random import random_bits
from lockgrad.core.tensor import (
    Operand,
    Tensor,
    arange,
    as_float,
    as_tensor,
    below_largest,
    checked_ids,
    elementwise,
)
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import FLOAT64
from lockgrad.ir.ops.elementwise import ELU, GELU, LOGISTIC_LOSS, SILU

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


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """The labels as booleans along a new last axis of size `classes`."""
    result: Tensor = checked_ids(labels, classes, "labels").unsqueeze(-1) == arange(classes)
    return result


def mse_loss(output: Tensor, target: Operand) -> Tensor:
    return (_error(output, target) ** 2).mean()


def l1_loss(output: Tensor, target: Operand) -> Tensor:
    return _error(output, target).abs().mean()


def huber_loss(output: Tensor, target: Operand, delta: float = 1.0) -> Tensor:
    distance = _error(output, target).abs()
    near = distance.clamp(max=delta)
    return (near * (distance - 0.5 * near)).mean()


def binary_cross_entropy_with_logits(logits: Tensor, target: Operand) -> Tensor:
    """The target holds probabilities, or is one number for all."""
    logits = as_float(logits)
    return elementwise(LOGISTIC_LOSS, logits, _like(logits, target)).mean()


def cross_entropy(logits: Tensor, target: Operand) -> Tensor:
    """The classes lie along the last axis. The target holds class numbers, or a weight per class."""
    target = as_tensor(target)
    if not logits.shape:
        raise ShapeError("cross entropy needs an output with a score for each class, not a single number")
    *rows, classes = logits.shape
    if target.shape == logits.shape and (classes > 1 or target.dtype.kind == "f"):
        logs = logits.log_softmax()
        counts = (target != 0) | (logs != -math.inf)  # A class that is masked out, with no weight, adds 0.
        return -(logs.where(counts, 0) * target.astype(logs.dtype)).sum(-1).mean()
    if list(target.shape) not in (rows, [*rows, 1]):
        raise ShapeError(
            f"cross entropy on an output of {list(logits.shape)} needs a target of {rows} (class numbers) "
            f"or of {list(logits.shape)} (a weight per class), not {list(target.shape)}"
        )
    if target.dtype.kind == "f":
        raise ShapeError(f"the class numbers in `{target.name or 'the target'}` must be integers, not floats")
    shifted = below_largest(logits, -1)
    chosen = shifted.where(one_hot(target.reshape(rows), classes), 0).sum(-1, keepdims=True)
    return (shifted.exp().sum(-1, keepdims=True).log() - chosen).mean()


def _error(output: Tensor, target: Operand) -> Tensor:
    """`output - target` as floats. Integers are subtracted in float64: they neither wrap nor round early."""
    if output.dtype.kind != "f":
        return _error(output.astype(FLOAT64), target).astype(context.default_float)
    return output - _like(output, target)


def _like(output: Tensor, target: Operand) -> Tensor | float:
    """The target in the float output's type and shape: [N] meets [N, 1], but nothing broadcasts."""
    if isinstance(target, int | float):
        return float(target)
    target = as_tensor(target)
    if output.shape not in (target.shape, (*target.shape, 1)) and target.shape != (*output.shape, 1):
        raise ShapeError(f"the output is {list(output.shape)}, but the target is {list(target.shape)}")
    return target.reshape(output.shape).astype(output.dtype)

"""Reductions that are composed of `sum` and `max`."""

import math

from lockgrad.core.context import context, no_grad
from lockgrad.core.tensor import Axes, Tensor, as_float, as_tensor
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import FLOAT64


def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`x.exp().sum(axis).log()`, without overflow."""
    x = as_float(x)
    with no_grad():
        largest = x.max(axis, keepdims=True)
        shift = largest.where(largest.abs() < math.inf, 0)
    logs = (x - shift).exp().sum(axis, keepdims).log()
    return logs + shift.reshape(logs.shape)


def var(x: Tensor, axis: Axes = None, keepdims: bool = False, *, correction: float = 0) -> Tensor:
    """The sum of squared deviations, over their count minus `correction`. PyTorch's default is 1."""
    if x.dtype.kind != "f":  # Float32 would round large integers before they are subtracted.
        return var(x.astype(FLOAT64), axis, keepdims, correction=correction).astype(context.default_float)
    squares = ((x - x.mean(axis, keepdims=True)) ** 2).sum(axis, keepdims)
    return squares / max(x.size // max(squares.size, 1) - correction, 0)


def std(x: Tensor, axis: Axes = None, keepdims: bool = False, *, correction: float = 0) -> Tensor:
    """The square root of `var`. Where it is zero, so is its gradient."""
    return _root(var(x, axis, keepdims, correction=correction), 2)


def norm(x: Tensor, p: float | str = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The p-norm of the elements along `axis`, as one vector. Where it is zero, so is its gradient."""
    x, p = as_float(x), 2 if p == "fro" else p
    if isinstance(p, str):
        raise ArgumentError("p", f"must be a number, an infinity or `fro`, not `{p}`")
    if p == 0:
        return as_tensor(x != 0).astype(x.dtype).sum(axis, keepdims)
    if p == 2:
        return _root((x * x).sum(axis, keepdims), 2)
    if math.isinf(p):
        return _largest(x.abs(), axis, keepdims) if p > 0 else -_largest(-x.abs(), axis, keepdims)
    return x.abs().sum(axis, keepdims) if p == 1 else _root((x.abs() ** p).sum(axis, keepdims), p)


def _root(x: Tensor, degree: float) -> Tensor:
    """A root whose slope at zero is zero, at every order, and not infinite."""
    is_zero = x == 0
    return (x.where(~is_zero, 1) ** (1 / degree)).where(~is_zero, 0 if degree > 0 else math.inf)


def _largest(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """A maximum whose gradient is shared evenly among equal elements."""
    largest = x.detach().max(axis, keepdims=True)
    ties: Tensor = (x == largest) & (largest.abs() < math.inf)
    zero = (x - largest).where(ties, 0).sum(axis, keepdims) / ties.sum(axis, keepdims).clamp(min=1)
    return largest.reshape(zero.shape) + zero

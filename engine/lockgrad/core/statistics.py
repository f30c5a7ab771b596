"""Reductions that are composed of `sum` and `max`."""

import math

from lockgrad.core.context import no_grad
from lockgrad.core.tensor import Axes, Tensor, as_float


def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`x.exp().sum(axis).log()`, without overflow."""
    x = as_float(x)
    with no_grad():
        largest = x.max(axis, keepdims=True)
        shift = largest.where(largest.abs() < math.inf, 0)
    logs = (x - shift).exp().sum(axis, keepdims).log()
    return logs + shift.reshape(logs.shape)

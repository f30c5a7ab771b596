"""Layers and losses as plain functions."""

import math

import numpy as np

from lockgrad.core.functions import concat, pad
from lockgrad.core.random import random_bits
from lockgrad.core.tensor import (
    Tensor,
    arange,
    as_float,
    as_tensor,
    einsum,
    elementwise,
)
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import BOOL
from lockgrad.ir.ops.elementwise import ELU, GELU, LOGISTIC_LOSS, SILU
from lockgrad.nn.conv import conv1d, conv2d, conv_transpose2d
from lockgrad.nn.loss_functions import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    one_hot,
)
from lockgrad.nn.pooling import interpolate

__all__ = [
    "attention", "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose2d", "cross_entropy",
    "dropout", "elu", "gelu", "huber_loss", "interpolate", "l1_loss", "leaky_relu", "log_softmax", "mse_loss",
    "one_hot", "pad", "relu", "rotary", "sigmoid", "silu", "softmax", "softplus", "tanh",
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


def rotary(x: Tensor, base: float = 10000.0, axis: int = -2) -> Tensor:
    """Rotary positions along `axis`. As in Llama, feature i turns together with feature i + width / 2."""
    x = as_float(as_tensor(x))
    axis, half = x.checked_axis(axis), x.shape[-1] // 2
    if x.shape[-1] % 2 or axis == x.ndim - 1:
        raise ShapeError(f"rotary positions need [..., length, ..., an even width], not {list(x.shape)}")
    angles = np.arange(x.shape[axis]).reshape(-1, *(1,) * (x.ndim - 1 - axis)) * base ** -(
        np.arange(half) / half
    )
    cos, sin = Tensor(np.cos(angles), x.dtype), Tensor(np.sin(angles), x.dtype)
    first, second = x[..., :half], x[..., half:]
    return concat([first * cos - second * sin, second * cos + first * sin], -1)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    *,
    dropout: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """Scaled dot-product attention on [N, heads, T, d]. `k` and `v` may have fewer heads, which groups share.

    `mask` broadcasts to [N, heads, queries, keys]. True in it means seen, and floats are added to the scores.
    A query that sees no key gives zeros.
    """
    q, k, v = (as_float(as_tensor(each)) for each in (q, k, v))
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3] and q.shape[::3] == k.shape[::3]
    if not fits or q.shape[1] % k.shape[1]:
        raise ShapeError(
            "attention needs queries, keys and values of [batch, heads, length, width] that fit each other, "
            f"not {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    return attend(q, k, v, mask, causal, dropout, scale).transpose(1, 2)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    causal: bool,
    rate: float,
    scale: float | None,
    site: int = 0,
) -> Tensor:
    """`attention` on [N, T, heads, d], which is how projections lie in memory.

    `compiler/attention.py` recognizes these very ops and their gradients, and computes them in blocks.
    """
    (batch, length, heads, width), (_, count, groups, _) = queries.shape, keys.shape
    if groups == heads:
        scores = einsum("bqhe,bkhe->bhqk", queries, keys)
    else:
        grouped = queries.reshape(batch, length, groups, heads // groups, width)
        scores = einsum("bqgre,bkge->bgrqk", grouped, keys).reshape(batch, heads, length, count)
    scores = scores * (width**-0.5 if scale is None else scale)
    earlier = arange(count) <= arange(length).unsqueeze(-1) if causal else None
    if mask is None:
        weights = (scores if earlier is None else scores.where(earlier, -math.inf)).softmax()
    else:
        weights = _masked_softmax(scores, as_tensor(mask), earlier)
    weights = dropout(weights, rate, site=site)
    if groups == heads:
        return einsum("bhqk,bkhe->bqhe", weights, values)
    grouped = weights.reshape(batch, groups, heads // groups, length, count)
    return einsum("bgrqk,bkge->bqgre", grouped, values).reshape(batch, length, heads, values.shape[-1])


def _masked_softmax(scores: Tensor, mask: Tensor, earlier: Tensor | None) -> Tensor:
    """The softmax over the keys that are seen. A query that sees none gets zeros, and a gradient of zero."""
    sizes = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    if not 0 < mask.ndim <= scores.ndim or any(size not in (1, full) for size, full in sizes):
        raise ShapeError(
            f"a mask of {list(mask.shape)} does not fit attention scores of {list(scores.shape)}"
        )
    if mask.dtype.kind == "f":
        bias = mask.astype(scores.dtype)
        scores, seen = scores + bias, bias != -math.inf
    else:
        seen = mask.astype(BOOL)
    scores = scores.where(seen, -math.inf)
    scores = scores if earlier is None else scores.where(earlier, -math.inf)
    largest = scores.detach().max(-1, keepdims=True).clamp(min=float(np.finfo(scores.dtype).min))
    powers = (scores - largest).exp()
    # The largest score adds exactly 1 to the total, so the clamp acts only where no key is seen.
    return powers * (1 / powers.sum(-1, keepdims=True).clamp(min=1))

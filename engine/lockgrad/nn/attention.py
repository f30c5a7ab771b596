"""Attention, and the positions that tell it where each token lies."""

from lockgrad.core import random
from lockgrad.core.tensor import Tensor, as_tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import functional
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
    """Multi-head attention over [batch, length, width]. With `causal`, no position sees a later one.

    `kv_heads` heads of keys and values are each shared by a group of the `heads`. `dropout` applies to the
    attention weights. `qkv` makes the queries, keys and values, unless a `context_width` other than `width`
    calls for `q` and `kv`.
    """

    def __init__(
        self,
        width: int,
        heads: int = 1,
        causal: bool = False,
        *,
        kv_heads: int | None = None,
        dropout: float = 0.0,
        rotary: bool = False,
        context_width: int | None = None,
    ) -> None:
        if heads < 1 or width % heads:
            raise ArgumentError("heads", f"must divide the width, {width}, and {heads} does not")
        self.width, self.heads, self.kv_heads = width, heads, heads if kv_heads is None else kv_heads
        if self.kv_heads < 1 or heads % self.kv_heads:
            raise ArgumentError("kv_heads", f"must divide the {heads} heads, and {kv_heads} does not")
        if rotary and width // heads % 2:
            raise ArgumentError("rotary", f"needs heads of an even width, and these have {width // heads}")
        if not 0 <= dropout < 1:
            raise ArgumentError("dropout", f"must be at least 0 and below 1, not {dropout}")
        self.causal, self.dropout, self.rotary = causal, dropout, rotary
        self.context_width, kv_width = context_width or width, 2 * self.kv_heads * (width // heads)
        if self.context_width == width:
            self.qkv = Linear(width, width + kv_width)
        else:
            self.q, self.kv = Linear(width, width), Linear(self.context_width, kv_width)
        self.out = Linear(width, width)
        self._site = random.new_site() if dropout else 0

    def forward(self, x: Tensor, context: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """The keys and values come from `context`, if there is one.

        `mask` is true at the keys that are seen: [batch, keys], [batch, queries, keys], or with heads too.
        """
        if x.ndim != 3:
            raise ShapeError(f"attention needs sequences of [batch, length, width], not {list(x.shape)}")
        queries, keys, values = self._project(x, context)
        if self.rotary:
            queries, keys = functional.rotary(queries, axis=1), functional.rotary(keys, axis=1)
        if mask is not None and mask.ndim in (2, 3):
            mask = as_tensor(mask).reshape(len(mask), *(1,) * (4 - mask.ndim), *mask.shape[1:])
        rate = self.dropout if self.training else 0.0
        mixed = functional.attend(queries, keys, values, mask, self.causal, rate, None, self._site)
        result: Tensor = self.out(mixed.reshape(x.shape))
        return result

    def _project(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The queries, keys and values, each as [batch, length, heads, head width]."""
        source, head_width = x if context is None else context, self.width // self.heads
        if source.ndim != 3 or (len(source), source.shape[2]) != (len(x), self.context_width):
            wanted = f"[{len(x)}, length, {self.context_width}]"
            raise ShapeError(f"this attention takes its keys from {wanted}, not {list(source.shape)}")
        if self.context_width != self.width:
            queries, pairs = self.q(x), self.kv(source)
        elif context is not None:
            weight, bias, cut = self.qkv.weight, self.qkv.bias, self.width
            assert bias is not None
            queries, pairs = x @ weight[:, :cut] + bias[:cut], context @ weight[:, cut:] + bias[cut:]
        elif self.kv_heads != self.heads:
            projected = self.qkv(x)
            queries, pairs = projected[..., : self.width], projected[..., self.width :]
        else:
            projected = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, head_width)
            return projected[:, :, 0], projected[:, :, 1], projected[:, :, 2]
        pairs = pairs.reshape(*source.shape[:2], 2, self.kv_heads, head_width)
        return queries.reshape(*x.shape[:2], self.heads, head_width), pairs[:, :, 0], pairs[:, :, 1]

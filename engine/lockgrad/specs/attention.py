"""The layers of a config that work on sequences: positions, attention, and the pool over a whole sequence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lockgrad import nn
from lockgrad.component import Count, Fraction
from lockgrad.core.tensor import Tensor, as_float
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import BOOL, Shape
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Forward, Layer, Site, Values, Wire


class Positions(ModuleLayer):
    """Adds a learned row of `weight` [length, features] to each place in the sequence."""

    reads_last_axis = True

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, length, features]")
        _, length, width = site.input.shape
        return nn.Positions(length, width)


@dataclass(frozen=True, kw_only=True)
class Attention(Layer):
    """Multi-head attention, with the linear layers `qkv` [d, 3d] and `out` [d, d]. It never sees padding."""

    reads_last_axis = True

    heads: Count = 1
    """The number of heads, which must divide the features."""
    kv_heads: Count | None = None
    """The heads of keys and values, each shared by a group of `heads`; `qkv` narrows. Default: `heads`."""
    causal: bool | None = None
    """Whether each place sees only itself and those before it. Default: true on `text` data, else false."""
    mask: str | None = None
    """A field or earlier layer of [rows, keys] or [rows, queries, keys] that is 0 where a key is hidden."""
    dropout: Fraction = 0.0
    """In training, the chance that an attention weight is zeroed."""
    rotary: bool = False
    """Whether to turn queries and keys by their positions, in place of a `positions` layer."""
    with_: str | None = None
    """The field or layer to take keys and values from. If its width differs, `q` and `kv` replace `qkv`."""

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, length, features]")
        rows, length, width = site.input.shape
        if width % self.heads:
            raise ArgumentError(
                "heads", f"must divide the input's {width} features, and {self.heads} does not"
            )
        other = site.find(self.with_, "with") if self.with_ else None
        source = other.tensor if other else site.input
        if source.ndim != 3 or len(source) != rows:
            problem = f"`{self.with_}` has shape {list(source.shape)}, not [{rows}, length, features]"
            raise ArgumentError("with", problem)
        _, keys, context_width = source.shape
        seen = _mask(site, self.mask, other or site, (rows, keys), (rows, length, keys))
        module = nn.Attention(
            width,
            self.heads,
            bool(self.causal),
            kv_heads=self.kv_heads,
            dropout=self.dropout,
            rotary=self.rotary,
            context_width=context_width,
        )
        site.own(module)
        site.built.channels_first = False
        if self.mask and not other:
            site.built.key_mask = site.find(self.mask).name
        return lambda x, values: module(as_float(x), other and as_float(values[other.name]), seen(values))


@dataclass(frozen=True, kw_only=True)
class Pool(Layer):
    """One vector for each row: from a sequence's real tokens, or from the pixels of a picture."""

    kind: Literal["mean", "max", "first", "last"] = "mean"
    """How they are combined. A row with no real token gives zeros."""
    mask: str | None = None
    """A field or layer of [rows, length] that is 0 at places to skip. Default: an earlier attention's."""

    def mixes(self, x: Tensor, axis: int) -> bool:
        return x.ndim == 4

    def connect(self, site: Site) -> Forward:
        site.reads_ahead("each place needs an output of its own, so remove this layer")
        site.built.padding = None
        if site.input.ndim != 4:
            require_axes(site.input, "[rows, length, features]")
        shape, pool = site.input.shape, nn.Pool(self.kind)
        is_signal = site.padding.axis == 2 if site.padding else len(shape) == 3 and site.built.channels_first
        places = (shape[0], *shape[2:]) if is_signal or len(shape) == 4 else shape[:2]
        inherited = site.block.visible.get(site.built.key_mask or "")
        name = self.mask or (inherited.name if inherited and inherited.tensor.shape == places else None)
        seen = _mask(site, name, site, places)
        return lambda x, values: pool(x.transpose(1, 2) if is_signal else x, seen(values))


def _mask(
    site: Site, name: str | None, padded: Site | Wire, *shapes: Shape
) -> Callable[[Values], Tensor | None]:
    """A function for what a layer sees: the real tokens of `padded`, less those that `name` hides."""
    if name is None:
        return padded.mask
    wire = site.find(name, "mask")
    if wire.tensor.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise ArgumentError("mask", f"`{name}` has shape {list(wire.tensor.shape)}, not {wanted}")

    def seen(values: Values) -> Tensor:
        given, real = values[wire.name].astype(BOOL), padded.mask(values)
        if real is None:
            return given
        length = real.shape[1]  # The batch may be shorter than a mask that is no sequence itself.
        return given[:, :length] & real if given.ndim == 2 else given[:, :length, :length] & real.unsqueeze(1)

    return seen

"""Layers for ids and for sequences, which are laid out as [rows, length, features]."""

from dataclasses import dataclass
from typing import Literal

from lockgrad import nn
from lockgrad.core.component import Count
from lockgrad.core.errors import ArgumentError, ShapeError
from lockgrad.network.layer import Apply, Layer, ModuleLayer, Shard, Site, check_shard, require_axes
from lockgrad.nn.init import Initializer

SEQUENCE = "[rows, length, features]"


@dataclass(frozen=True, kw_only=True)
class Embedding(Layer):
    """Looks each id up in the table `weight` [vocab, dim]."""

    vocab: Count | None = None
    """The number of ids. Default: as a `table` or `text` source counted them."""
    dim: Count
    """The width of a row."""
    sparse: bool = False
    """Keep the gradient as the batch's rows only, which suits large tables."""
    target: Literal["device", "cpu"] = "device"
    """Where the table lives: with the other parameters, or on the host."""
    init: Initializer | None = None
    """The table's first values. Default: normal with σ = 0.02."""
    shard: Shard | None = None
    """The cuts along each axis of the ids and of the table, such as `[[1], [8, 1]]`."""

    def check(self) -> None:
        super().check()
        check_shard(self.shard, ids=None, table=2)

    def connect(self, site: Site) -> Apply:
        if site.input.dtype.kind not in "iu":
            raise ShapeError(
                f"needs whole-number ids, and its input holds {site.input.dtype}; "
                "name a field of ids in `input` (a table's are the columns in `data.ids`)"
            )
        module = nn.Embedding(self._rows(site.vocab), self.dim, sparse=self.sparse, init=self.init)
        module.weight.on_host = self.target == "cpu"
        site.own(module)
        return lambda ids, values: module(ids)

    def _rows(self, counted: int | None) -> int:
        rows = self.vocab or counted
        if rows is None:
            raise ArgumentError("vocab", "is required, as only `table` and `text` data count their ids")
        if counted is not None and rows < counted:
            raise ArgumentError("vocab", f"is {rows:,}, but the data has {counted:,} ids; leave it out")
        return rows


@dataclass(frozen=True, kw_only=True)
class Positions(ModuleLayer):
    """Adds a learned row of `weight` [length, features] to each place in the sequence."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, SEQUENCE, at_least=3, at_most=3)
        _, length, width = site.input.shape
        return nn.Positions(length, width)


@dataclass(frozen=True, kw_only=True)
class Attention(ModuleLayer):
    """Multi-head self-attention, with the linear layers `qkv` [d, 3d] and `out` [d, d]."""

    heads: Count = 1
    """The number of heads, which must divide the features."""
    causal: bool | None = None
    """Whether each place sees only itself and those before it. Default: true on `text` data, else false."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, SEQUENCE, at_least=3, at_most=3)
        width = site.input.shape[-1]
        if width % self.heads:
            raise ArgumentError(
                "heads", f"must divide the input's {width} features, and {self.heads} does not"
            )
        return nn.Attention(width, self.heads, causal=bool(self.causal))

"""The basic layers of a config. Each class is a `type`, and its fields are its keys.

A new layer is a `ModuleLayer` whose `build` returns its module, such as `nn.Linear`.
It needs `@dataclass` if it adds a field.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from lockgrad import nn
from lockgrad.component import Count, Fraction
from lockgrad.core.tensor import Tensor, as_float
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import functional
from lockgrad.nn.init import Initializer
from lockgrad.specs.network import Forward, Layer, Site

MAX_AXES = 8

Shard = tuple[tuple[Count, ...], ...]


class ModuleLayer(Layer, abstract=True):
    """A layer that passes its input, as floats, through one module."""

    def build(self, site: Site) -> nn.Module:
        raise NotImplementedError

    def connect(self, site: Site) -> Forward:
        module = self.build(site)
        site.own(module)
        return lambda x, values: module(as_float(x))


def require_axes(x: Tensor, layout: str) -> None:
    """Refuse an input whose number of axes does not match `layout`, where `...` stands for any number."""
    named = layout.count(",") + 1 - layout.count("...")
    if x.ndim < named or (x.ndim > named and "..." not in layout):
        advice = "a `reshape` layer can change that"
        raise ShapeError(f"needs an input of shape {layout}, not {list(x.shape)}; {advice}")


def check_shard(shard: Shard | None, **ranks: int | None) -> None:
    """Check that `shard` has a list of cuts for each operand named in `ranks`, of that length if given."""
    if shard is None:
        return
    if len(shard) != len(ranks):
        raise ArgumentError("shard", f"needs a list of cuts for the {' and one for the '.join(ranks)}")
    for cuts, (operand, rank) in zip(shard, ranks.items(), strict=True):
        if not cuts or min(cuts) < 1 or rank not in (None, len(cuts)):
            raise ArgumentError(
                "shard", f"needs a count of at least 1 for each axis of the {operand}, not {list(cuts)}"
            )


@dataclass(frozen=True, kw_only=True)
class Linear(ModuleLayer):
    """A dense layer on the last axis, with `weight` [in, out] and `bias` [out]."""

    reads_last_axis = True

    out: Count | Literal["auto"]
    """The number of outputs; `auto` gives as many as the target needs, such as its class count."""
    bias: bool = True
    """Whether to add a bias."""
    init: Initializer | None = None
    """The weight's first values. Default: uniform in ±1/√in."""
    shard: Shard | None = None
    """The cuts along each axis of the input and of the weight, such as `[[2, 4], [4, 1]]`."""

    def check(self) -> None:
        super().check()
        check_shard(self.shard, input=None, weight=2)

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]")
        out = site.block.target_width if self.out == "auto" else self.out
        if out is None:
            raise ArgumentError("out", "`auto` takes its size from the target, and there is no `data.target`")
        site.built.channels_first = False
        return nn.Linear(site.input.shape[-1], out, bias=self.bias, init=self.init)


@dataclass(frozen=True, kw_only=True)
class Dropout(ModuleLayer):
    """In training, zeroes values at random and scales the others by 1/(1 − p)."""

    p: Fraction = 0.5
    """The chance that a value is zeroed."""

    def build(self, site: Site) -> nn.Module:
        return nn.Dropout(self.p)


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

    def connect(self, site: Site) -> Forward:
        if site.input.dtype.kind not in "iu":
            raise ShapeError(
                f"needs whole-number ids, and its input holds {site.input.dtype}; "
                "name a field of ids in `input` (a table's are the columns in `data.ids`)"
            )
        module = nn.Embedding(self._rows(site.vocab), self.dim, sparse=self.sparse, init=self.init)
        module.weight.on_host = self.target == "cpu"
        site.own(module)
        site.built.channels_first = False
        return lambda ids, values: module(ids)

    def _rows(self, counted: int | None) -> int:
        rows = self.vocab or counted
        if rows is None:
            raise ArgumentError("vocab", "is required, as only `table` and `text` data count their ids")
        if counted is not None and rows < counted:
            raise ArgumentError("vocab", f"is {rows:,}, but the data has {counted:,} ids; leave it out")
        return rows


@dataclass(frozen=True, kw_only=True)
class Activation(Layer, abstract=True):
    """A layer that calls the function of `nn.functional` that has its type's name."""

    shard: Shard | None = None
    """The cuts along each axis of the input, such as `[[8, 1]]`."""

    def check(self) -> None:
        super().check()
        check_shard(self.shard, input=None)

    def connect(self, site: Site) -> Forward:
        return lambda x, values: getattr(functional, self.type_name)(as_float(x))


class Relu(Activation):
    """max(x, 0)."""


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Activation):
    """x above zero, and a small multiple of x below."""

    negative_slope: float = 0.01
    """The slope below zero."""

    def connect(self, site: Site) -> Forward:
        return lambda x, values: functional.leaky_relu(as_float(x), self.negative_slope)


class Elu(Activation):
    """x above zero, and eˣ − 1 below."""


class Gelu(Activation):
    """x times the normal distribution function of x, computed with erf."""


class Silu(Activation):
    """x times sigmoid(x)."""


class Tanh(Activation):
    """The hyperbolic tangent."""


class Sigmoid(Activation):
    """1/(1 + e⁻ˣ)."""


class Abs(Activation):
    """The absolute value."""

    def connect(self, site: Site) -> Forward:
        return lambda x, values: as_float(x).abs()


class Softmax(Activation):
    """Turns the last axis into probabilities. The cross entropies take logits, and need none."""

    reads_last_axis = True

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, ..., classes]")
        return super().connect(site)


class Flatten(Layer):
    """Joins all axes but the first into one; pictures keep their C, H, W order."""

    def mixes(self, x: Tensor, axis: int) -> bool:
        return True

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, ...]")
        width = math.prod(site.input.shape[1:])
        return lambda x, values: x.reshape((x.shape[0], width))


@dataclass(frozen=True, kw_only=True)
class Reshape(Layer):
    """Gives each row a new shape."""

    shape: tuple[int, ...]
    """A row's shape, without the batch axis. One size may be -1, for whatever is left."""

    def check(self) -> None:
        super().check()
        if len(self.shape) > MAX_AXES:
            raise ArgumentError("shape", f"may have at most {MAX_AXES} axes, not {len(self.shape)}")
        if self.shape.count(-1) > 1 or any(size < 1 and size != -1 for size in self.shape):
            raise ArgumentError(
                "shape", f"takes sizes of at least 1 and at most one -1, not {list(self.shape)}"
            )

    def mixes(self, x: Tensor, axis: int) -> bool:
        """The length of sequences lives on only as the -1, with as many values before and after it."""
        if -1 not in self.shape:
            return True
        free = self.shape.index(-1)
        around = self.shape[:free], self.shape[free + 1 :]
        return list(map(math.prod, around)) != [math.prod(x.shape[1:axis]), math.prod(x.shape[axis + 1 :])]

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, ...]")
        row = site.input.shape[1:]
        left = math.prod(row) // abs(math.prod(self.shape))
        shape = tuple(left if size == -1 else size for size in self.shape)
        if math.prod(shape) != math.prod(row):
            raise ArgumentError(
                "shape",
                f"a row of shape {list(row)} holds {math.prod(row):,} values, "
                f"which do not fill {list(self.shape)}; leave out the batch axis",
            )
        site.built.channels_first = False
        if site.padding:
            site.built.padding, shape = replace(site.padding, axis=1 + self.shape.index(-1)), self.shape
        return lambda x, values: x.reshape((x.shape[0], *shape))


class Transpose(Layer):
    """Swaps the last two axes: [rows, length, features] becomes what `conv1d` reads, and back."""

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, ..., length, features]")
        if site.input.ndim == 3:
            site.built.channels_first = not site.built.channels_first
        if site.padding and site.padding.axis >= (last := site.input.ndim - 1) - 1:
            site.built.padding = replace(site.padding, axis=2 * last - 1 - site.padding.axis)
        return lambda x, values: x.transpose(-2, -1)

"""The layers of a config that make a network more than a chain: joins, and layers that hold layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from lockgrad.component import Count
from lockgrad.core.functions import concat, ones, pad
from lockgrad.core.tensor import Tensor, as_float
from lockgrad.core.tracing import switch
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.expression import Expression
from lockgrad.ir.dtypes import BOOL
from lockgrad.nn.conv import channels_first, channels_last
from lockgrad.specs.network import Forward, KeyPath, Layer, Site, Values, Wire
from lockgrad.specs.padding import Padding


@dataclass(frozen=True, kw_only=True)
class Join(Layer, abstract=True):
    """A function of two tensors. One value per row, of shape [N], meets the other side row by row."""

    with_: str
    """The field or earlier layer to combine the input with."""

    min_rank: ClassVar[int] = 0
    """It is 2 for a join along the last axis, so that this is never the batch axis."""

    def connect(self, site: Site) -> Forward:
        wire = site.find(self.with_, "with")
        name, other = wire.name, wire.tensor
        rank = max(site.input.ndim, other.ndim, self.min_rank)
        widen_input, widen_other = _widener(site.input, other, rank), _widener(other, site.input, rank)
        first, second = widen_input(site.input), widen_other(other)
        if not (first.ndim == second.ndim and self.fits(first.shape, second.shape)):
            raise ArgumentError(
                "with",
                f"`{self.with_}` has shape {list(other.shape)}, "
                f"which `{self.type_name}` cannot combine with the input's {list(site.input.shape)}"
                + self.advice(first.shape, second.shape),
            )
        own = site.built.wire("", site.input, None)
        padding = own.padding or wire.padding
        kept = site.built.padding = None if padding and self.combines(padding.axis, rank) else padding

        def fitted(side: Wire, x: Tensor, values: Values) -> Tensor:
            """A side cut to the length of the sequences; or if places are combined, filled to their most."""
            if kept:
                is_along = x.ndim == rank and x.shape[kept.axis] > 1
                return x[(*[slice(None)] * kept.axis, slice(values[kept.key].shape[1]))] if is_along else x
            return side.padding.filled(x, values, side.tensor.shape[side.padding.axis]) if side.padding else x

        return lambda x, values: self.join(
            widen_input(as_float(fitted(own, x, values))),
            widen_other(as_float(fitted(wire, values[name], values))),
        )

    def combines(self, axis: int, rank: int) -> bool:
        """Whether places along this axis of the two sides do not stay apart."""
        return False

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))

    def advice(self, first: tuple[int, ...], second: tuple[int, ...]) -> str:
        """The end of the message for shapes that do not fit."""
        return ""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError


class Add(Join):
    """The sum of two tensors; axes of size 1 are repeated."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class Subtract(Join):
    """The input minus the other tensor; axes of size 1 are repeated."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return first - second


class Multiply(Join):
    """The product of two tensors, value by value; axes of size 1 are repeated."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return first * second


class Dot(Join):
    """Multiplies two tensors and sums over the last axis, which is dropped."""

    min_rank = 2

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[-1] == second[-1] and super().fits(first, second)

    def combines(self, axis: int, rank: int) -> bool:
        return axis == rank - 1

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Concat(Join):
    """Puts the other tensor after the input."""

    min_rank = 2

    axis: int | None = None
    """The axis to join along; 1 joins the channels of pictures. Default: the last."""

    def connect(self, site: Site) -> Forward:
        rank = max(site.input.ndim, self.min_rank)
        if self.axis is not None and not 0 < abs(self.axis) < rank:
            problem = f"must be an axis of {list(site.input.shape)} other than that of the rows"
            raise ArgumentError("axis", f"{problem}, not {self.axis}")
        sides = site.built.wire("", site.input, None), site.find(self.with_, "with")
        join, axis = super().connect(site), (self.axis or -1) % rank
        if rank < 3 or not any(side.padding and side.padding.axis == axis for side in sides):
            return join
        joined = site.built.padding = Padding.of(site.built.name, axis)

        def real(side: Wire, values: Values, rows: int) -> Tensor:
            length = side.tensor.shape[axis] if side.tensor.ndim == rank else 1
            if side.padding and side.padding.axis == axis:
                mask = values[side.padding.key]
                return pad(mask, (0, length - mask.shape[1]))
            return ones((rows, length), BOOL)

        def apply(x: Tensor, values: Values) -> Tensor:
            """Each sequence keeps the places that it was built with, and the padding between stays masked."""
            output = join(x, values)
            values[joined.key] = concat([real(side, values, len(x)) for side in sides], axis=1)
            return output

        return apply

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        joined = (self.axis or -1) % len(first)
        return all(a == b or axis == joined for axis, (a, b) in enumerate(zip(first, second, strict=True)))

    def combines(self, axis: int, rank: int) -> bool:
        return axis == (self.axis or -1) % rank

    def advice(self, first: tuple[int, ...], second: tuple[int, ...]) -> str:
        differ_in_channels = len(first) > 2 and (first[0], *first[2:]) == (second[0], *second[2:])
        return "; to join channels, add `axis: 1`" if differ_in_channels else ""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        if (self.axis, first.ndim) != (1, 4):
            return concat([first, second], axis=self.axis or -1)
        # Convolutions keep the channels last in memory, and this way they stay there.
        return channels_first(concat([channels_last(first), channels_last(second)], axis=-1))


def _widener(x: Tensor, other: Tensor, rank: int) -> Callable[[Tensor], Tensor]:
    """The function that brings a tensor shaped like `x` to `rank` axes, to be combined with `other`."""
    ones = (1,) * (rank - x.ndim)
    if x.shape[:1] != other.shape[:1]:
        # It has no batch axis, as a field of prebatched data may not, so all the rows share it.
        return lambda shared: shared.reshape((*ones, *shared.shape))
    if x.ndim == 1:
        # NumPy's leading axes would turn [N] and [N, 1] into [N, N].
        return lambda per_row: per_row.reshape((*per_row.shape, *ones))
    return lambda unchanged: unchanged


@dataclass(frozen=True, kw_only=True)
class Residual(Layer):
    """The input plus what `layers` make of it."""

    layers: tuple[Layer, ...]
    """Layers whose output has the input's shape."""

    def connect(self, site: Site) -> Forward:
        body, output = site.nest(self.layers, "layers")
        if output.shape != site.input.shape:
            raise ArgumentError(
                "layers",
                f"these give shape {list(output.shape)}, "
                f"which cannot be added to the input's {list(site.input.shape)}",
            )
        return lambda x, values: as_float(x) + as_float(body(x, values))

    def size(self) -> int:
        return 1 + _size(self.layers)


@dataclass(frozen=True, kw_only=True)
class Sequential(Layer):
    """`layers` in a row, under one name, such as a tower for `reuse` to apply again."""

    layers: tuple[Layer, ...]
    """The layers."""

    def connect(self, site: Site) -> Forward:
        return site.nest(self.layers, "layers")[0]

    def size(self) -> int:
        return 1 + _size(self.layers)


@dataclass(frozen=True, kw_only=True)
class Reuse(Layer):
    """Applies an earlier layer again, with the same weights, as in a siamese network."""

    layer: str
    """The earlier layer's name. It may hold layers, as `sequential` does."""

    def connect(self, site: Site) -> Forward:
        first, apply = site.reuse(self.layer, "layer")
        if problem := _misfit(first, site):
            raise ArgumentError("layer", f"`{self.layer}` {problem}")
        site.built.inherit(first.built)
        if made := first.built.padding:
            site.built.padding = Padding.of(site.built.name, made.axis)

        def again(x: Tensor, values: Values) -> Tensor:
            own = dict(values)  # Later layers still read the first outputs of the layers within.
            if first.padding:
                real = site.mask(values)
                shape = (len(x), x.shape[first.padding.axis])
                own[first.padding.key] = ones(shape, BOOL) if real is None else real
            output = apply(x, own)
            if made and site.built.padding:
                values[site.built.padding.key] = own[made.key]
            return output

        return again


def _misfit(first: Site, site: Site) -> str | None:
    """Why the layer that was built at `first` cannot serve at `site` too, if it cannot."""
    x, earlier = site.input, first.input
    if x.ndim != earlier.ndim or (x.dtype.kind == "f") != (earlier.dtype.kind == "f"):
        return f"reads {earlier.dtype} {list(earlier.shape)}, not {x.dtype} {list(x.shape)}"
    if site.vocab and first.vocab and x is not earlier:
        return "reads ids that the data numbers apart from this input's, so one table cannot serve both"
    if site.padding and not first.padding:
        return "reads rows with no padding, and this input has some"
    own, *inner = (
        each for each in site.block.built if each.path[: len(first.built.path)] == first.built.path
    )
    if inner and inner[0].layer.input:
        return f"would read `{inner[0].layer.input}` again; move that `input` from its first layer up to it"
    if site.built.layer.input:
        for layer in (each.layer for each in (own, *inner)):
            if mask := getattr(layer, "mask", None):
                return f"would apply the mask `{mask}` to this other input too"
            reads = (getattr(layer, "with_", None), None if layer is own.layer else layer.input)
            if own.layer.input and own.layer.input in reads:
                return f"names its input `{own.layer.input}` within, and would mix it with this one"
    return None


@dataclass(frozen=True, kw_only=True)
class Repeat(Layer):
    """Copies of `layers` in a row, each with its own parameters; a name gets the copy's number (`up_2`)."""

    times: Count
    """The number of copies."""
    layers: tuple[Layer, ...]
    """The layers of one copy."""

    def check(self) -> None:
        super().check()
        if not self.layers:
            raise ArgumentError("layers", "needs at least one layer")

    def connect(self, site: Site) -> Forward:
        return site.nest(self.layers, "layers", times=self.times)[0]

    def size(self) -> int:
        return 1 + self.times * _size(self.layers)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One branch of a `switch`."""

    when: Expression
    """A condition on fields and earlier layers that holds for the whole batch, such as `sum(y) == 1`."""
    layers: tuple[Layer, ...]
    """What runs if it holds."""


@dataclass(frozen=True, kw_only=True)
class Switch(Layer):
    """Runs the first case that holds, chosen anew at each step; the others get a zero gradient."""

    cases: tuple[Case, ...]
    """The branches, which must all give one shape."""
    default: tuple[Layer, ...] = ()
    """What runs if no case holds. Default: the input is passed on."""

    def check(self) -> None:
        super().check()
        if not self.cases:
            raise ArgumentError("cases", "needs at least one case")

    def connect(self, site: Site) -> Forward:
        conditions = [_condition(case.when, site, index) for index, case in enumerate(self.cases)]
        branches = [(("cases", index, "layers"), case.layers) for index, case in enumerate(self.cases)]
        *bodies, default = _branches(site, [*branches, (("default",), self.default)])

        def apply(x: Tensor, values: Values) -> Tensor:
            cases = [
                (partial(condition, values), partial(body, x, values))
                for condition, body in zip(conditions, bodies, strict=True)
            ]
            return switch(cases, partial(default, x, values))

        return apply

    def size(self) -> int:
        return 1 + sum(_size(case.layers) for case in self.cases) + _size(self.default)


def _condition(when: Expression, site: Site, index: int) -> Callable[[Values], Tensor]:
    key = ("cases", index, "when")
    found = {name: site.find(name, *key) for name in when.names}
    try:
        example = when.holds({name: wire.tensor for name, wire in found.items()})
    except ShapeError as error:
        raise site.error(str(error), *key) from None
    if example.size != 1:
        raise site.error(
            f"must give one answer for the batch, not one of shape {list(example.shape)}; "
            "reduce it with `sum`, `mean`, `min` or `max`",
            *key,
        )
    return lambda values: when.holds({name: values[wire.name] for name, wire in found.items()})


def _branches(site: Site, branches: Sequence[tuple[KeyPath, Sequence[Layer]]]) -> list[Forward]:
    built = [site.nest(layers, *key, branch=True) for key, layers in branches]
    first = built[0][1]
    for (key, layers), (_, output) in zip(branches, built, strict=True):
        if output.shape != first.shape:
            gives = "these layers give" if layers else "with no layers here the input is passed on, with"
            raise site.error(
                f"{gives} shape {list(output.shape)}, but the first case gives {list(first.shape)}", *key
            )
    same_type = all(output.dtype == first.dtype for _, output in built)
    return [partial(_run_branch, body, same_type) for body, _ in built]


def _run_branch(body: Forward, keep_type: bool, x: Tensor, values: Values) -> Tensor:
    # A copy, so that a layer named like a field hides that field inside its own branch only.
    output = body(x, dict(values))
    return output if keep_type else as_float(output)


def _size(layers: Sequence[Layer]) -> int:
    return sum(layer.size() for layer in layers)
